"""One prompt on both sides: the answers, their timing, and the score."""

import itertools
import json
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

from recirc_core import Loops, Recirculation
from recirc_core.engine import as_intervention
from recirc_core.engine.sampling import Sampler
from recirc_core.experiments.answers import answering
from recirc_core.experiments.answers.compare import compare, run_request
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish, relay
from recirc_core.present import sentences
from recirc_core.results.answers import Answer
from recirc_core.results.messages import Message
from recirc_core.results.requests import Request
from recirc_core.results.runs import Run
from recirc_core.sampling import Sampling
from recirc_core.storage.cache import DiskCache
from recirc_core.storage.links import from_link, to_link
from tests.experiments.helpers import reports_and_result

SETTING = Recirculation(5, 0, 0.9)
REQUEST = Request(prompt="The 🦀 river", setting=SETTING, max_new_tokens=3, temperature=0.3)


def run(context, **changes):
    return finish(run_request(context, REQUEST.model_copy(update=changes)))


def test_the_answers_are_the_engines_and_stream_together(context, monkeypatch):
    monkeypatch.setattr(answering, "TIMED_TOKENS", 2)
    model = context.model
    request = REQUEST.model_copy(update={"max_new_tokens": 6})
    reports, result = reports_and_result(run_request(context, request))
    ids = model.tokenizer.plain_prompt(request.prompt).ids
    assert result.answers.plain.ids == model.generate(ids, None, 6, Sampling(0.3))
    assert result.answers.recirculated.ids == model.generate(ids, SETTING, 6, Sampling(0.3))
    streamed = [report.so_far for report in reports if report.so_far]
    lengths = {(len(answers.plain.ids), len(answers.recirculated.ids)) for answers in streamed}
    assert lengths == {(count, count) for count in range(1, 7)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["one loop", "several loops", "mixer"])
def test_one_step_for_both_sides_writes_what_each_does_alone(context, mixer, monkeypatch, kind):
    setting = {
        "one loop": Recirculation(4, 1, 0.9),
        "several loops": Loops([Recirculation(4, 1, 0.6), Recirculation(5, 3, 0.4)]),
        "mixer": mixer,
    }[kind]
    model = context.model
    timed = 6
    length = 20
    monkeypatch.setattr(answering, "TIMED_TOKENS", timed)
    monkeypatch.setattr(model, "stop_ids", frozenset())
    prompt = model.tokenizer.plain_prompt("The river").ids
    plain = model.generate(prompt, None, length, Sampling(0.2))
    recirculated = model.generate(prompt, setting, length, Sampling(0.2))
    assert kind == "mixer" or plain[: timed + 1] != recirculated[: timed + 1]

    def late_token(ids):
        """Pick a token that neither side writes before they go together."""
        early = plain[: timed + 2] + recirculated[: timed + 2]
        return next(token for token in ids[timed + 4 :] if token not in early)

    for stop in (None, late_token(plain), late_token(recirculated)):
        monkeypatch.setattr(model, "stop_ids", frozenset({stop} - {None}))
        options = {"setting": setting, "max_new_tokens": length, "temperature": 0.2}
        answers = run(context, prompt="The river", **options).answers
        for answer, alone in ((answers.plain, plain), (answers.recirculated, recirculated)):
            end = alone.index(stop) + 1 if stop in alone else length
            assert answer.ids == alone[:end]
            assert answer.timing.timed_tokens == timed


def test_the_parting_token_shows_each_sides_choice(context):
    result = run(context, temperature=0, max_new_tokens=8)
    answers = result.answers
    piece = context.model.tokenizer.piece
    assert result.fork.plain_likeliest[0][0] == piece(answers.plain.ids[answers.parting])
    chosen = piece(answers.recirculated.ids[answers.parting])
    assert result.fork.recirculated_likeliest[0][0] == chosen


def test_identical_answers_show_their_narrowest_lead(context):
    result = run(context, setting=Recirculation(4, 1, 1e-5), temperature=0, max_new_tokens=10)
    likeliest = [token.plain_likeliest for token in result.score.tokens if token.role == "answer"]
    leads = [best / runner_up for (_, best), (_, runner_up), *_ in likeliest]
    assert result.answers.parting is None
    assert result.fork.index == leads.index(min(leads))


def test_both_sides_can_go_on_from_a_given_start(context):
    tokenizer = context.model.tokenizer
    result = run(context, prompt="The river", answer_start=" was", temperature=0, max_new_tokens=6)
    ids = tokenizer.plain_prompt("The river").ids + tokenizer.encode(" was")
    assert result.answers.plain.ids == context.model.generate(ids, None, 6)


@pytest.mark.slow
def test_only_the_users_own_text_counts(chat_model):
    score = run(Context(chat_model, DiskCache(None))).score
    users_tokens = [token for token in score.tokens if token.role == "own"]
    assert "".join(token.text for token in users_tokens) == REQUEST.prompt
    assert {token.role for token in score.tokens} == {"own", "template", "answer"}
    mean_loss = np.mean([token.plain for token in users_tokens])
    assert score.change.plain_perplexity == pytest.approx(np.exp(mean_loss))


def test_without_bos_the_first_token_is_shown_but_not_scored(context):
    score = run(context, bos=False).score
    shown = "".join(token.before + token.text for token in score.tokens if token.role == "own")
    assert shown == REQUEST.prompt
    assert sentences.warnings(score.provenance, score.text.bos) == [sentences.NO_BOS_WARNING]


def test_one_token_without_bos_has_nothing_to_score(context):
    assert run(context, prompt="a", bos=False).score.change is None


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [(" \n", "empty"), ("🦀" * 600, "2,401 tokens"), ("a" * 120_001, "120,001 characters")],
    ids=["empty", "tokens", "characters"],
)
def test_a_bad_prompt_names_its_cause(context, prompt, cause):
    with pytest.raises(ValueError, match=cause):
        next(compare(context, prompt, intervention=as_intervention(SETTING)))


class Clock:
    """A clock that moves by `tick` when it is read, and by `pause` when the job reports."""

    def __init__(self, tick, pause):
        self.now = 0.0
        self.tick = tick
        self.pause = pause

    def perf_counter(self):
        self.now += self.tick
        return self.now

    def wait(self, _progress):
        self.now += self.pause


@pytest.mark.slow
def test_a_side_is_timed_on_its_own_steps_alone_and_never_from_the_cache(context):
    def timed(clock):
        job = run_request(context, REQUEST.model_copy(update={"time_exact": True}))
        with mock.patch.object(answering, "time", clock):
            return finish(relay(job, clock.wait))

    quick = timed(Clock(tick=1, pause=0))
    slow = timed(Clock(tick=2, pause=1000))
    assert quick.answers.plain.timing.tokens_per_second == 1
    assert slow.answers.plain.timing.tokens_per_second == 0.5
    prefill_seconds = quick.answers.recirculated.timing.prefill_seconds
    assert slow.answers.recirculated.timing.prefill_seconds == 2 * prefill_seconds
    assert quick.exact_prefill_seconds == prefill_seconds


@pytest.mark.slow
def test_neither_side_always_takes_the_first_step_after_a_pause(context, monkeypatch):
    log = []  # It holds the label of each report, and the side of each step.
    stream = context.model.stream

    def logged_stream(requests, prefixes, shared):
        endless = [request._replace(ignore_stop_tokens=True) for request in requests]
        for event in stream(endless, prefixes):
            log.append("recirculated" if prefixes.intervention else "plain")
            yield event

    monkeypatch.setattr(context.model, "stream", logged_stream)
    monkeypatch.setattr(answering, "TIMED_TOKENS", 64)
    request = Request(prompt="Hi", setting=Recirculation(4, 3, 0.1), max_new_tokens=64)
    finish(relay(run_request(context, request), lambda progress: log.append(progress.label)))
    after_pauses = [step for label, step in itertools.pairwise(log) if label == "Writing"]
    assert after_pauses.count("plain") == pytest.approx(32, abs=10)


@pytest.mark.slow
def test_a_few_slow_steps_leave_the_decoding_speed_as_it_is(context):
    ticks = itertools.cycle([1] * 13 + [1000])
    with mock.patch.object(answering, "time", perf_counter=itertools.accumulate(ticks).__next__):
        answers = run(context, max_new_tokens=16).answers
    for answer in (answers.plain, answers.recirculated):
        assert answer.timing.timed_tokens == 12
        assert answer.timing.tokens_per_second == 1


@pytest.mark.slow
def test_the_penalty_is_that_of_transformers(context, stock):
    ids = context.model.tokenizer.plain_prompt("The river").ids
    options = {"max_new_tokens": 16, "repetition_penalty": 1.4}
    generated = stock.generate(torch.tensor([ids]), do_sample=False, **options)
    expected = generated[0, len(ids) :].tolist()
    assert run(context, prompt="The river", temperature=0, **options).answers.plain.ids == expected
    assert context.model.generate(ids, None, 16) != expected


@pytest.mark.parametrize("top_p", [0.01, 0.5, 0.9])
def test_top_p_keeps_the_tokens_that_transformers_does(top_p):
    draws = 20_000
    logits = torch.randn(1, 12, generator=torch.Generator().manual_seed(0))
    expected = transformers.TopPLogitsWarper(top_p)(None, logits / 0.7).softmax(-1)[0]
    sampler = Sampler(Sampling(0.7, top_p=top_p), torch.device("cpu"))
    shares = sampler(logits.expand(draws, -1))[:, 0].bincount(minlength=12) / draws
    assert torch.equal(shares > 0, expected > 0)
    assert (shares - expected).abs().max() < 0.015


@pytest.mark.parametrize(
    ("ids", "loops"), [([*range(40)], False), ([1, 2, 3] * 5, True), ([*range(8)] * 2, False)]
)
def test_an_answer_that_repeats_itself_is_marked(ids, loops):
    assert Answer(ids=ids, pieces=[]).repeats_itself == loops


@pytest.mark.slow
def test_the_command_takes_a_conversation_choices_and_a_penalty(
    recirc, checkpoint, chat_model, tmp_path
):
    earlier = [("system", "Be brief."), ("user", "One"), ("assistant", "Two")]
    messages = [{"role": role, "content": text} for role, text in [*earlier, ("user", "Three")]]
    path = tmp_path / "turns.json"
    path.write_text(json.dumps(messages))
    command = ["compare", "--model", checkpoint(chats=True), "--messages", path]
    command += ["--source", 4, "--destination", 3, "--alpha", 0.6, "--max-new-tokens", 2]

    choices = ["--choice", "Yes", "--choice", "No way"]
    result = Run.model_validate(recirc(*command, *choices, "--repetition-penalty", 1.2, "--json"))
    assert [choice.text for choice in result.choices] == ["Yes", "No way"]
    for choice in result.choices:
        assert 0 < choice.plain_probability != choice.recirculated_probability > 0
    assert (result.version, result.request.earlier, result.request.prompt) == (2, earlier, "Three")
    assert result.prompt_tokens == len(chat_model.tokenizer.prompt("Three", earlier=earlier).ids)

    with pytest.raises(SystemExit, match="give no other"):
        recirc(*command, "--system", "Other")
    with pytest.raises(SystemExit, match="none of them empty"):
        recirc(*command, "--choice", " ")


@pytest.mark.parametrize(
    "option",
    [{"system": "Be & do"}, {"top_p": 0.5}, {"repetition_penalty": 2}, {"answer_start": " a"}],
)
def test_what_an_older_release_would_pass_over_needs_a_link_of_version_2(option):
    request = Request(prompt="Hi", setting=SETTING, **option)
    link = to_link("a/b", request)
    assert link.startswith("?v=2&")
    assert from_link(link, None) == ("a/b", request)


def test_earlier_turns_fit_in_no_link():
    request = Request(prompt="Hi", setting=SETTING, messages=[Message(role="user", content="a")])
    with pytest.raises(ValueError, match="earlier turns"):
        to_link("a/b", request)
