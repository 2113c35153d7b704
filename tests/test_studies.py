import json
import math
from collections import Counter

import numpy as np
import pytest
import torch

from recirc_core import Recirculation
from recirc_core.data import texts
from recirc_core.engine.steps import finish
from recirc_core.experiments.windows import Windows, cut
from recirc_core.studies import asking, corpora
from recirc_core.studies.accuracy import Reply, Trial, accuracies, sign_flip_test
from recirc_core.studies.games import items_of
from recirc_core.studies.hub_corpora import from_hub
from recirc_core.studies.influence import one_token, token_study
from recirc_core.studies.looping import looped_losses
from recirc_core.studies.selective import losses_with_only
from recirc_core.studies.tasks import run_task
from recirc_core.studies.word_classes import token_classes
from tests import definition, tiny
from tests.definition import largest_error

SETTING, IDS, TEXT = Recirculation(4, 1, 0.6), tiny.random_ids(30), texts.passages("held-out")
MILD = Recirculation(4, 1, 0.1)
PAIR = ["--source", 4, "--destination", 1, "--alpha", 0.6]


def losses_of(logits):
    return torch.nn.functional.cross_entropy(logits.detach(), torch.tensor(IDS[1:]), reduction="none")


def test_looping_is_the_stock_model_with_its_band_listed_twice(model):
    stock = tiny.build("gemma3")
    order, decoder = [0, 1, 2, 3, 4, 2, 3, 4, 5], stock.model
    decoder.layers = torch.nn.ModuleList(decoder.layers[index] for index in order)
    decoder.config.layer_types = [decoder.config.layer_types[index] for index in order]
    decoder.config.num_hidden_layers = len(order)
    expected = losses_of(stock(torch.tensor([IDS[:-1]]), use_cache=False).logits[0])
    assert largest_error(finish(looped_losses(model, IDS, SETTING, {}))["losses"], expected) < 1e-4


def test_recirculating_only_some_tokens_follows_the_definition(lab, stock):
    def expected(chosen):
        return losses_of(definition.logits_with(stock, IDS[:-1], 4, 1, lambda t, *_: (0.6 * (t in chosen), 1)))

    choices = [[5], [2, 3, 17], []]
    found = finish(losses_with_only(lab.model, IDS, SETTING, choices))["losses"]
    assert largest_error(found, torch.stack(list(map(expected, choices)))) < 1e-4
    deltas = torch.tensor(finish(one_token(lab, Windows.of([IDS], [0], "noise", 1, True), SETTING, 5)).deltas[1:])
    assert largest_error(deltas, expected([5]) - expected([])) < 1e-4 < abs(deltas[6])


def test_the_token_study_reaches_every_lag_and_class(lab):
    result = finish(token_study(lab, cut(lab.model, TEXT, 300), SETTING, 24))
    assert (next(iter(result.by_lag)), list(result.by_lag)[-1]) == ("1", "129 to 256")
    assert list(result.by_position) == ["1 to 15", "16 to 63", "64 to 255", "256 to 266"]
    verbs = result.by_word_class["verbs"]
    assert 1 + verbs.difference.change_percent / 100 == pytest.approx(
        (100 + verbs.words.change_percent) / (100 + verbs.random.change_percent)
    )


def test_tokens_get_their_words_class():
    pieces = ["The", " three", " dog", "s", " ran", " quick", "ly", "."]
    classes = ["determiners", "numerals", "plural nouns", "plural nouns", "verbs", "adverbs", "adverbs", None]
    assert token_classes(pieces) == classes


def test_long_ppl_counts_the_tokens_that_need_long_context(lab, monkeypatch):
    monkeypatch.setattr(corpora, "KEY_NATS", 0.3)
    ids, model = cut(lab.model, TEXT, 128, 128).ids[0], lab.model
    long = model.token_losses(ids, None)
    near = [float(model.token_losses(ids[:1] + ids[t // 8 * 8 - 8 : t + 1], None)[-1]) for t in range(16, 128)]
    meter = corpora.Meter("", 1)
    found = finish(corpora._with_short_context(lab, [ids], long.numpy(), 8, meter))
    assert found == pytest.approx([*long[:15].tolist(), *near], abs=1e-4)
    key = corpora.key_tokens(np.array([0.1, 0.1, 0.5]), np.array([0.2, 0.6, 3]))
    assert key.tolist() == [False, True, False]


def test_corpora_come_from_files_and_data_sets(recirc, tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "test.jsonl").write_text("\n".join(json.dumps({"body": text}) for text in TEXT.documents))
    options = ["--max-tokens", 300, "--window", 128, "--column", "body", "--json"]
    rows = recirc("corpora", tmp_path / "set" / "test.jsonl", "--dataset", f"{tmp_path}/set:::body", *PAIR, *options)[
        "rows"
    ]
    assert rows[0]["with_bos"] == rows[1]["with_bos"] != rows[0]["without_bos"]
    with pytest.raises(ValueError, match="Name the text column"):
        from_hub(f"{tmp_path}/set", 3)


def test_a_data_set_that_cannot_load_says_how_to_get_it(tmp_path):
    with pytest.raises(ValueError, match=r"Ask for it at https://\S+, unpack test\.jsonl\.gz"):
        from_hub("Newsroom", 3)
    (tmp_path / f"{tmp_path.name}.py").touch()
    with pytest.raises(ValueError, match="Name a copy in Parquet"):
        from_hub(str(tmp_path), 3)


def test_the_instruction_game_has_800_balanced_trials():
    items = items_of("instruction")
    assert len({item.questions for item in items}) == 800
    for some in (items, items[:40]):
        assert set(Counter(item.groups for item in some).values()) == {len(some) // 4}
    fruit_first = Counter(item.story.split()[1] for item in items)
    assert (fruit_first["apple"], fruit_first["zebra"]) == (20, 20)
    (apple,) = (item for item in items if item.story == "fruit: apple bear")
    assert apple.questions[0].right == "first"


def test_contextualization_has_40_stories_of_each_type_at_every_distance():
    items = items_of("context")
    assert set(Counter(item.groups[2] for item in items).values()) == {40}
    assert len(set(items)) == 3 * 40 * 6
    assert len({item.story for item in items[:120]}) == 120
    assert all([question.right for question in item.questions] == ["yes", "no"] for item in items)


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (5, 0), (3, 9), (40, 22)])
def test_the_paired_test_is_mcnemars_for_separate_items(gained, lost):
    tail = sum(math.comb(gained + lost, k) for k in range(min(gained, lost) + 1)) / 2 ** (gained + lost)
    assert sign_flip_test([1] * gained + [-1] * lost + [0] * 7) == pytest.approx(min(1, 2 * tail))


def test_the_interval_claims_no_more_than_the_exact_test():
    result = accuracies([(Trial("", "", 0.5, n), Reply(n >= 4, ""), Reply(True, "")) for n in range(9)])
    assert (result.p_value, result.interval[0]) == (0.125, 0)


def test_variants_of_one_story_count_once():
    assert sign_flip_test([6, 6]) == 0.5


@pytest.mark.parametrize("variants", [1, 6])
def test_the_accuracy_interval_covers_the_truth(variants):
    draw, covered = np.random.default_rng(0), []
    for _ in range(400):
        outcomes = np.repeat(draw.choice(3, 60, p=[0.1, 0.05, 0.85]), variants)
        rows = [
            (Trial("", "", 0.5, n // variants), Reply(kind != 0, ""), Reply(kind != 1, ""))
            for n, kind in enumerate(outcomes)
        ]
        low, high = accuracies(rows).interval
        covered.append(low <= 0.05 <= high)
    assert np.mean(covered) >= 0.92


def test_a_task_scores_the_likeliest_spelling(lab):
    model, items = lab.model, items_of("instruction")[:3]

    def margin(question, setting):
        prompt = model.text.prompt(question.text + "\nAnswer:").ids

        def likeliest(word):
            spellings = map(model.text.encode, (word, word.title(), f" {word}", f" {word.title()}"))
            return max(-model.token_losses(prompt + ids, setting)[-len(ids) :].sum() for ids in spellings)

        return float(likeliest(question.right) - likeliest(question.wrong))

    plain, after = (np.array([margin(item.questions[0], side) for item in items]) for side in (None, MILD))
    result = finish(run_task(lab, "instruction", MILD, 3))
    assert result.margin_change == pytest.approx((after - plain).mean(), abs=1e-4)
    assert (result.plain_accuracy, result.recirculated_accuracy) == ((plain > 0).mean(), (after > 0).mean())


def test_a_stopped_task_redoes_no_finished_batch(lab, monkeypatch):
    done, compute = [], asking.likelihoods

    def noting(reader, batch):
        rows = yield from compute(reader, batch)
        done.append((tuple(batch), reader.setting))
        return rows

    monkeypatch.setattr(asking, "likelihoods", noting)
    job = run_task(lab, "context", MILD, 3)
    next(progress for progress in job if progress.fraction > 0.6)
    job.close()
    before = len(done)
    finish(run_task(lab, "context", MILD, 3))
    assert before < len(done) == len(set(done))


def test_results_in_words(recirc, tmp_path):
    said = recirc("task", "instruction", *PAIR, "--limit", 8)
    assert "The paper's result" in said
    assert "model-written" in said
    assert "no better than chance" in recirc.errors
    assert "best of 3 pairs" in recirc("task", "context", "--sweep", "--stride", 2, "--limit", 3)
    assert "Upper bound" in recirc.errors
    assert "with looping" in recirc("looping", "--max-tokens", 40)
    assert "Recirculating only" in recirc("tokens", "--position", 4, "--max-tokens", 40)
    assert "Word classes" in recirc("tokens", "--max-tokens", 40, "--samples", 4)
    assert "LongPPL" in recirc("corpora", "--max-tokens", 200)


def test_two_processes_give_the_result_of_one(recirc, two_processes):
    options = ["context", "--sweep", "--stride", 2, "--alpha", 0.2, "--limit", 3, "--json"]
    alone, together = recirc("task", *options)["best"], two_processes("task", *options)["best"]
    assert together["margin_change"] == pytest.approx(alone["margin_change"], abs=1e-5)
    assert (together["setting"], together["flipped"]) == (alone["setting"], alone["flipped"])

    options = ["--max-tokens", 60, "--json"]
    alone, together = recirc("looping", *options), two_processes("looping", *options)
    for kind in ("recirculation", "looping"):
        first, second = ([cell["change_percent"] for cell in each[kind]["cells"]] for each in (alone, together))
        assert second == pytest.approx(first, abs=1e-3)
