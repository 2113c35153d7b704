"""The part that times the writing of an answer, token by token."""

import itertools
import statistics
from collections import defaultdict

import torch
from torch import Tensor

from recirc_core.bench.baselines import serial_step
from recirc_core.bench.testbed import Candidate, Figures, Testbed
from recirc_core.models.decoding_group import DecodingGroup, can_share_steps
from recirc_core.models.generation import DecoderReady, Events
from recirc_core.settings import FixedSetting, Loops

_TIMED_TOKENS = 32
# An answer's first token comes from the prefill, and is not timed.
_ANSWER_TOKENS = _TIMED_TOKENS + 1


def decoding(testbed: Testbed) -> Figures:
    """Measure the median seconds for a token, after the prompt."""
    laps: dict[str, list[float]] = defaultdict(list)
    for _ in range(testbed.repeats):
        laps["stock"] += _stock_step_seconds(testbed)
        if testbed.llama_cpp:
            figures = testbed.llama_cpp.decoding(after=len(testbed.ids), tokens=_TIMED_TOKENS)
            for name, seconds in figures.items():
                laps[name].append(seconds)
        # Our candidates take turns at every token, so that a busy machine slows them alike.
        steps = _our_steps(testbed)
        for _ in range(_TIMED_TOKENS):
            for name, step in steps.items():
                laps[name].append(testbed.seconds(step))
    return {name: statistics.median(seconds) for name, seconds in laps.items()}


def _our_steps(testbed: Testbed) -> dict[str, Candidate]:
    """Read the prompt for each of our candidates, and return functions that each write a token."""
    steps = {
        "plain": _step_of_one_side(testbed, None),
        "recirculated": _step_of_one_side(testbed, testbed.setting),
    }
    both_sides = _step_of_both_sides(testbed)
    if both_sides:
        steps["both sides at once"] = both_sides
    if isinstance(testbed.setting, Loops):
        steps["one loop"] = _step_of_one_side(testbed, testbed.first_loop)
    if testbed.serial:
        steps["token by token"] = _step_token_by_token(testbed)
    return steps


def _run_until_ready(events: Events) -> DecoderReady:
    """Advance a stream past its prefill and its set-up."""
    return next(event for event in events if isinstance(event, DecoderReady))


def _step_of_one_side(testbed: Testbed, setting: FixedSetting | None) -> Candidate:
    events = testbed.stream(setting, _ANSWER_TOKENS)
    _run_until_ready(events)
    return lambda: next(events)


def _step_of_both_sides(testbed: Testbed) -> Candidate | None:
    """Return a plain and a recirculated step as one batch, if the app would run them so."""
    if testbed.model.graphs.capture:
        return None
    plain = _run_until_ready(testbed.stream(None, _ANSWER_TOKENS))
    recirculated = _run_until_ready(testbed.stream(testbed.setting, _ANSWER_TOKENS))
    if not can_share_steps(plain, recirculated):
        return None
    steps = DecodingGroup().write([plain, recirculated])
    return lambda: next(steps)


def _step_token_by_token(testbed: Testbed) -> Candidate:
    # A step takes as long whatever the cache holds, so the prompt is not read at all.
    model = testbed.model
    prompt_length = len(testbed.ids)
    positions = itertools.count(prompt_length)
    token = model.tensor(testbed.ids[:1])
    run_both_passes = serial_step(model, testbed.first_loop, prompt_length + _TIMED_TOKENS)

    def step() -> int:
        hidden = run_both_passes(token, next(positions))
        return int(model.stack.lm_head.logits(hidden).argmax())

    return step


def _stock_step_seconds(testbed: Testbed) -> list[float]:
    """Run transformers' `generate`, and return the seconds between its tokens."""
    times = []

    def note_the_time(ids: Tensor, scores: Tensor) -> Tensor:
        times.append(testbed.now())
        return scores

    tokens = testbed.model.tensor(testbed.ids)
    testbed.stock.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        logits_processor=[note_the_time],
        max_new_tokens=_ANSWER_TOKENS,
        min_new_tokens=_ANSWER_TOKENS,
        do_sample=False,
        pad_token_id=0,
    )
    return [later - earlier for earlier, later in itertools.pairwise(times)]
