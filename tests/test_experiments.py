import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from recirc_core import Recirculation, load, wording
from recirc_core.data import texts
from recirc_core.data.texts import Corpus
from recirc_core.engine.steps import finish, relay
from recirc_core.experiments import losses
from recirc_core.experiments.compare import compare
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.score import score
from recirc_core.experiments.sweep import sweep
from recirc_core.experiments.tune import Plan, split, tune
from recirc_core.experiments.windows import cut
from recirc_core.models.many import batches, every_pair
from recirc_core.records import Request
from recirc_core.store import Store
from tests import definition, tiny

SETTING, CORPUS = Recirculation(4, 1, 0.2), texts.passages("tuning")
PAIRS = every_pair(tiny.LAYERS, SETTING)


@pytest.fixture
def computed(monkeypatch):
    """The settings that reach the engine."""
    settings, real = [], losses.read_each
    monkeypatch.setattr(losses, "read_each", lambda *args: settings.extend(args[2]) or real(*args))
    return settings


def reports_and_result(job):
    reports = []
    return reports, finish(relay(job, reports.append))


class TestWindows:
    def test_they_run_from_the_start_and_count_bos(self, model):
        windows, ids = cut(model, CORPUS, max_tokens=250, window=100), model.text.encode(CORPUS.documents[0])
        assert windows.ids == [[tiny.BOS, *ids[start:end]] for start, end in ((0, 99), (99, 198), (198, 247))]
        assert windows.use.tokens == 250
        assert windows.use.share == len(model.text.decode(ids[:247])) / sum(map(len, CORPUS.documents))

    def test_they_stay_within_documents(self, model):
        windows = cut(model, Corpus("two", ["One text.", "x", "Another."]), 1000, bos=False)
        assert [model.text.decode(ids) for ids in windows.ids] == ["One text.", "Another."]
        assert windows.use.share == 1

    def test_spreading_meets_many_documents(self, model):
        assert cut(model, CORPUS, 300, 100, spread=True).documents == [0, 1, 2]
        assert cut(model, CORPUS, 256, spread=True).documents == [0, 1]

    def test_a_huge_text_is_not_tokenised_whole(self, model):
        with mock.patch.object(model.text, "encode", wraps=model.text.encode) as encode:
            cut(model, Corpus("huge", ["word " * 2_000_000]), 100)
        assert max(len(call.args[0]) for call in encode.call_args_list) < 10_000


class TestScore:
    def test_figures_come_from_the_definition(self, lab, stock):
        windows = cut(lab.model, CORPUS, 60, window=30)
        result = finish(score(lab, windows, SETTING, "exact"))
        plain, after = (
            float(torch.cat([definition.losses(stock, ids, side) for ids in windows.ids]).mean().exp())
            for side in (None, SETTING)
        )
        assert result.change.tokens == 58
        assert result.change.plain_perplexity == pytest.approx(plain, rel=1e-5)
        assert result.change.change_percent == pytest.approx(100 * (after / plain - 1), abs=1e-3)

    def test_the_temperature_control_matches_a_direct_search(self, lab, stock):
        ids = [tiny.BOS, *lab.model.generate([tiny.BOS], None, 300, temperature=1.25, seed=3)]
        windows = replace(cut(lab.model, CORPUS, 10), ids=[ids])
        control = finish(score(lab, windows, SETTING)).temperature
        logits, targets = stock(torch.tensor([ids[:-1]])).logits[0].detach(), torch.tensor(ids[1:])
        loss = {t / 100: float(torch.nn.functional.cross_entropy(logits * 100 / t, targets)) for t in range(80, 180)}
        assert control.temperature == pytest.approx(min(loss, key=loss.get), abs=0.01)
        assert control.alone_percent == pytest.approx(100 * np.expm1(min(loss.values()) - loss[1]), abs=0.01)

    def test_the_cache_answers_only_the_same_question(self, lab, checkpoint, computed, monkeypatch):
        windows = cut(lab.model, CORPUS, 30)
        assert finish(score(lab, windows, SETTING)) == finish(score(lab, windows, SETTING))
        assert computed == [None, SETTING]
        others = [
            (lab, windows, replace(SETTING, ramp=3)),
            (lab, cut(lab.model, CORPUS, 31), SETTING),
            (Lab(load(checkpoint(), "cpu", "bfloat16"), lab.store), windows, SETTING),
            (Lab(load(checkpoint("llama"), "cpu"), lab.store), windows, SETTING),
        ]
        for question in others:
            computed.clear()
            finish(score(*question))
            assert question[2] in computed
        computed.clear()
        monkeypatch.setattr("recirc_core.experiments.lab.ENGINE_VERSION", -1)
        finish(score(lab, windows, SETTING))
        assert computed == [None, SETTING]


class TestSweep:
    def test_a_cell_is_what_score_gives(self, lab):
        windows = cut(lab.model, CORPUS, 200, window=80)
        reports, result = reports_and_result(sweep(lab, windows, PAIRS, stop_early=False))
        assert {(cell.source, cell.destination) for cell in result.cells} == {
            (s, d) for s in range(6) for d in range(s)
        }
        for cell in result.cells[::4]:
            alone = finish(score(lab, windows, Recirculation(cell.source, cell.destination, 0.2), "exact")).change
            assert (cell.change_percent, *cell.interval_percent) == pytest.approx(
                (alone.change_percent, *alone.interval_percent), abs=1e-3
            )
        fractions = [report.fraction for report in reports]
        assert fractions == sorted(fractions)
        assert fractions[-1] == 1
        assert {len(report.so_far.cells) for report in reports if report.so_far} >= set(range(1, 15))

    def test_it_resumes_from_the_cache(self, lab, computed):
        windows = cut(lab.model, CORPUS, 40)
        stopped = next(r.so_far for r in sweep(lab, windows, PAIRS) if r.so_far and len(r.so_far.cells) == 5)
        computed.clear()
        assert finish(sweep(lab, windows, PAIRS)).cells[:5] == stopped.cells
        assert computed == PAIRS[5:]

    def test_only_clear_harm_stops_early_and_it_is_marked(self, lab):
        ids = [tiny.BOS, *lab.model.generate([tiny.BOS], None, 200, temperature=0.2)]
        windows = replace(cut(lab.model, CORPUS, 10), ids=[ids, ids[:50]], documents=[0, 0])
        ruinous, harmless = finish(
            sweep(lab, windows, [Recirculation(5, 0, alpha, "convex") for alpha in (1, 0.001)])
        ).cells
        assert (ruinous.approximate, ruinous.tokens) == (True, len(ids) - 1)
        assert (harmless.approximate, harmless.tokens) == (False, len(ids) + 48)

    def test_the_map_fills_coarse_to_fine(self):
        pairs = [(setting.source, setting.destination) for setting in every_pair(9, SETTING)]
        assert set(pairs[:3]) == {(4, 0), (8, 0), (8, 4)}
        assert all(source % 2 == destination % 2 == 0 for source, destination in pairs[:10])

    def test_batches_keep_to_the_memory_budget(self, model):
        per_token = {setting: 4 * 32 * (setting.source - setting.destination + 3) for setting in PAIRS}
        made = list(batches(model, PAIRS, tokens=100, budget=250_000))
        assert list(itertools.chain(*made)) == PAIRS
        assert all(100 * sum(map(per_token.get, batch)) <= 250_000 for batch in made)
        assert len(made) < len(PAIRS) / 2


class TestTune:
    def test_the_winner_is_judged_on_other_text(self, lab):
        held_out = texts.passages("held-out")
        result = finish(tune(lab, CORPUS, held_out, Plan(SETTING, tokens=40, window=40)))
        best = min(result.curve.cells, key=lambda cell: cell.change_percent)
        assert result.setting == Recirculation(best.source, best.destination, best.alpha)
        assert result.shortlist.text.tokens == 4 * result.heatmap.text.tokens
        assert (
            result.held_out == finish(score(lab, cut(lab.model, held_out, 640, 40, spread=True), result.setting)).change
        )

        for interval, words in (((-2, 0.1), "Nothing reliably helps"), ((-2, -0.1), "helps: it changed")):
            judged = result.held_out.model_copy(update={"change_percent": -1, "interval_percent": interval})
            assert words in wording.tuning_verdict(result.model_copy(update={"held_out": judged}))

    @pytest.mark.parametrize(
        ("held_out", "cause"),
        [(CORPUS, "repeats the tuning text"), (Corpus("", ["Too short."]), "judging a winner takes")],
    )
    def test_an_unfair_judge_is_refused_at_once(self, lab, held_out, cause):
        with pytest.raises(ValueError, match=cause):
            next(tune(lab, CORPUS, held_out, Plan(SETTING)))

    @pytest.mark.parametrize(
        ("documents", "parts"),
        [
            (["a", "a", "b", "c"], [["a", "c"], ["b"]]),
            (["one two"], [["one"], [" two"]]),
            (["一 二三四五六七八九"], [["一 二三四"], ["五六七八九"]]),
        ],
    )
    def test_the_parts_share_no_text(self, documents, parts):
        assert [part.documents for part in split(Corpus("", documents))] == parts


class TestCompare:
    REQUEST = Request(
        prompt="The bank 🦀 of the river", setting=Recirculation(5, 0, 0.9), max_new_tokens=16, temperature=0.3
    )

    def test_the_answers_are_the_engines_and_stream_together(self, lab):
        reports, run = reports_and_result(compare(lab, self.REQUEST))
        ids = lab.model.text.plain_prompt(self.REQUEST.prompt).ids
        assert run.answers.plain.ids == lab.model.generate(ids, None, 16, 0.3)
        assert run.answers.recirculated.ids == lab.model.generate(ids, self.REQUEST.setting, 16, 0.3)
        streamed = [(len(r.so_far.plain.ids), len(r.so_far.recirculated.ids)) for r in reports if r.so_far]
        assert set(streamed) == {(count, count) for count in range(1, 17)}

    def test_the_parting_token_shows_each_sides_choice(self, lab):
        run = finish(compare(lab, self.REQUEST.model_copy(update={"temperature": 0})))
        chosen = [lab.model.text.piece(answer.ids[run.answers.parting]) for _, answer in run.answers]
        assert [run.parting_token.plain_likeliest[0][0], run.parting_token.recirculated_likeliest[0][0]] == chosen

    def test_only_the_users_own_text_counts(self, chat_model):
        run = finish(compare(Lab(chat_model, Store(None)), self.REQUEST))
        own = [token for token in run.score.tokens if token.role == "own"]
        assert "".join(token.text for token in own) == self.REQUEST.prompt
        assert {token.role for token in run.score.tokens} == {"own", "template", "answer"}
        assert run.score.change.plain_perplexity == pytest.approx(np.exp(np.mean([token.plain for token in own])))

    def test_a_side_is_timed_on_its_own_steps_alone_and_never_from_the_cache(self, lab):
        def timed(tick, pause):
            now = [0.0]

            def clock():
                now[0] += tick
                return now[0]

            with mock.patch("recirc_core.experiments.compare.time", perf_counter=clock):
                job = compare(lab, self.REQUEST.model_copy(update={"time_exact": True}))
                return finish(relay(job, lambda _: now.append(now.pop() + pause)))

        quick, slow = timed(1, pause=0), timed(2, pause=1000)
        assert (quick.answers.plain.timing.tokens_per_second, slow.answers.plain.timing.tokens_per_second) == (1, 0.5)
        assert slow.answers.recirculated.timing.prefill_seconds == 2 * quick.answers.recirculated.timing.prefill_seconds
        assert quick.exact_prefill_seconds == quick.answers.recirculated.timing.prefill_seconds

    def test_neither_side_always_takes_the_first_step_after_a_pause(self, lab):
        log, stream = [], lab.model.stream

        def logged(ids, setting, *options):
            return relay(stream(ids, setting, *options[:-1], frozenset()), lambda event: log.append(setting) or event)

        with mock.patch.object(lab.model, "stream", logged):
            job = compare(lab, self.REQUEST.model_copy(update={"max_new_tokens": 64}))
            finish(relay(job, lambda progress: log.append(progress.label)))
        firsts = [step for pause, step in itertools.pairwise(log) if pause == "Writing" and not isinstance(step, str)]
        assert firsts.count(None) == pytest.approx(32, abs=10)

    def test_a_few_slow_steps_leave_the_decoding_speed_as_it_is(self, lab):
        readings = itertools.accumulate(1000 if number % 14 == 13 else 1 for number in itertools.count())
        with mock.patch("recirc_core.experiments.compare.time", perf_counter=readings.__next__):
            run = finish(compare(lab, self.REQUEST.model_copy(update={"max_new_tokens": 20})))
        assert [answer.timing.tokens_per_second for _, answer in run.answers] == [1, 1]

    def test_without_bos_the_first_token_is_shown_but_not_scored(self, lab):
        result = finish(compare(lab, self.REQUEST.model_copy(update={"bos": False}))).score
        assert "".join(t.before + t.text for t in result.tokens if t.role == "own") == self.REQUEST.prompt
        assert wording.warnings(result.provenance, result.text.bos) == [wording.NO_BOS_WARNING]

    def test_one_token_without_bos_has_nothing_to_score(self, lab):
        run = finish(compare(lab, self.REQUEST.model_copy(update={"prompt": "a", "bos": False})))
        assert run.score.change is None

    @pytest.mark.parametrize(
        ("prompt", "cause"),
        [(" \n", "empty"), ("🦀" * 600, "2,401 tokens"), ("a" * 120_001, "120,001 characters")],
        ids=range(3),
    )
    def test_a_bad_prompt_names_its_cause(self, lab, prompt, cause):
        with pytest.raises(ValueError, match=cause):
            next(compare(lab, self.REQUEST.model_copy(update={"prompt": prompt})))
