"""Measuring a margin and writing an answer under many settings at once.

A *side* is a fixed loop, its no-feedback control, or None for the plain model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine import Intervention
from recirc_core.engine.setting_batch import SettingBatch
from recirc_core.experiments.context import Context
from recirc_core.experiments.evaluator import check_finite
from recirc_core.jobs import Steps
from recirc_core.models import GenerationRequest, Model
from recirc_core.models.batching import Ids
from recirc_core.models.generation import Continuation
from recirc_core.models.multi_setting import memory_budget
from recirc_core.models.tokenizer import TextStream
from recirc_core.sentence_ends import SENTENCE_END, first_sentence

Side = Intervention | None

# Beyond this many sides a batch is no faster on a CPU, and its results only come later.
_LARGEST_CPU_BATCH = 64
# While the cache is put together, each key is in memory twice. The states are those at the
# destination, of both passes, and a working copy.
_CACHE_COPIES = 2
_STATES_PER_TOKEN = 4
_LOGIT_COPIES = 3
# Finished answers leave a batch once they are this share of it, since that copies the cache.
_FINISHED_SHARE = 0.25


class Probe(NamedTuple):
    """What to measure under each side: a margin, an answer, or both."""

    # Its `max_new_tokens` is 0 where no answer is wanted.
    writing: GenerationRequest
    # Whether an answer ends with its first sentence.
    one_sentence: bool = False
    # Each of these two goes on from the prompt. They are empty where no margin is wanted.
    toward: Ids = ()
    against: Ids = ()

    @property
    def capacity(self) -> int:
        """The most tokens that a side will hold."""
        longest = max(self.writing.max_new_tokens, len(self.toward), len(self.against))
        return len(self.writing.prompt) + longest


class Reading(NamedTuple):
    """One side's margin, and its answer with any stop token."""

    margin: float
    ids: list[int]


def largest_batch(model: Model, probe: Probe) -> int:
    """Return how many sides can be read at once within the memory budget. That is at least one."""
    stack = model.stack
    per_token = _CACHE_COPIES * stack.slot_width + _STATES_PER_TOKEN * stack.state_width
    numbers = probe.capacity * per_token + _LOGIT_COPIES * model.config.vocab_size
    fitting = max(memory_budget(model) // int(numbers * stack.dtype.itemsize), 1)
    return min(fitting, _LARGEST_CPU_BATCH) if stack.device.type == "cpu" else fitting


def read_sides(context: Context, probe: Probe, sides: Sequence[Side]) -> Steps[list[Reading]]:
    """Return a reading for each side. Each is cached, and the work reported is sides finished."""
    # The pattern decides where an answer is cut, so another pattern gives another reading.
    what = ("reading", probe, SENTENCE_END.pattern)
    keys = {side: context.key(side, "exact", *what) for side in sides}
    entries = {side: context.cache.get(key) for side, key in keys.items()}
    readings = {
        side: Reading(float(entry["margin"]), entry["ids"].tolist())
        for side, entry in entries.items()
        if entry
    }
    yield len(readings)

    missing = [side for side in keys if side not in readings]
    while missing:
        # This is the first use of the device, which ZeroGPU lends only if it comes to that.
        text = context.model.tensor(probe.writing.prompt + probe.toward[: _shared_tokens(probe)])
        size = largest_batch(context.model, probe)
        batch = missing[:size]
        missing = missing[size:]
        computed = yield from _read_batch(context.model, probe, text, batch)
        for side, reading in zip(batch, computed, strict=True):
            margin = torch.tensor(reading.margin)
            check_finite(margin, side)
            ids = torch.tensor(reading.ids, dtype=torch.int32)
            context.cache.put(keys[side], {"margin": margin, "ids": ids})
            readings[side] = reading
        yield len(batch)
    return [readings[side] for side in sides]


def answer_text(model: Model, probe: Probe, ids: Sequence[int]) -> str:
    """Return an answer as `compare` spells it, or only its first sentence if the probe says so."""
    text = _whole_text(model, probe, ids)
    return first_sentence(text) if probe.one_sentence else text


def _whole_text(model: Model, probe: Probe, ids: Sequence[int]) -> str:
    stream = TextStream(model.tokenizer, probe.writing.prompt)
    pieces = [stream.add(token) for token in ids if token not in model.stop_ids]
    return "".join(pieces) + stream.flush().rstrip("\ufffd")


def _shared_tokens(probe: Probe) -> int:
    """Count the first tokens that both continuations have. They add nothing to the margin."""
    shared = 0
    for toward, against in zip(probe.toward, probe.against, strict=False):
        if toward != against:
            break
        shared += 1
    return shared


@torch.inference_mode()
def _read_batch(
    model: Model, probe: Probe, text: Tensor, sides: Sequence[Side]
) -> Steps[list[Reading]]:
    """Measure on `text` [1, tokens], which is the prompt and what both continuations share."""
    batch = SettingBatch(model.stack, sides, probe.capacity)
    yield from batch.read(text)

    # The margin comes first, since it is measured later in the text than the answer begins.
    margins = torch.zeros(len(sides))
    if probe.toward:
        margins = yield from _margins(batch, probe, text, len(sides))
    answers = yield from _write(model, batch, probe, text, len(sides))
    return [Reading(margin, ids) for margin, ids in zip(margins.tolist(), answers, strict=True)]


def _margins(batch: SettingBatch, probe: Probe, text: Tensor, sides: int) -> Steps[Tensor]:
    shared = _shared_tokens(probe)
    # One step may serve both continuations, so the one that needs more steps goes last.
    continuations = [(1, probe.toward[shared:]), (-1, probe.against[shared:])]
    continuations.sort(key=lambda continuation: len(continuation[1]))

    margins = torch.zeros(sides, device=text.device)
    logits = None
    for sign, ids in continuations:
        if logits is None:
            batch.go_back_to(text.shape[1] - 1)
            logits = yield from batch.step(text[0, -1].expand(sides))
        for number, token in enumerate(ids):
            if number > 0:
                logits = yield from batch.step(text.new_full((sides,), ids[number - 1]))
            margins += sign * logits.log_softmax(-1)[:, token]
        if len(ids) > 1:
            logits = None
    return margins


def _write(
    model: Model, batch: SettingBatch, probe: Probe, text: Tensor, sides: int
) -> Steps[list[list[int]]]:
    """Return each side's answer to the prompt."""

    def stops(_: GenerationRequest, ids: list[int]) -> bool:
        if ids[-1] in model.stop_ids:
            return True
        return probe.one_sentence and bool(SENTENCE_END.search(model.tokenizer.decode(ids)))

    answers = [Continuation(probe.writing, stops, text.device) for _ in range(sides)]
    in_batch = answers
    prompt = probe.writing.prompt
    batch.go_back_to(len(prompt) - 1)
    while writing := [number for number, answer in enumerate(in_batch) if not answer.finished]:
        if len(writing) <= (1 - _FINISHED_SHARE) * len(in_batch):
            batch.keep(writing)
            in_batch = [in_batch[number] for number in writing]
        tokens = [(answer.ids or prompt)[-1] for answer in in_batch]
        logits = yield from batch.step(text.new_tensor(tokens))
        for answer, its_logits in zip(in_batch, logits, strict=True):
            if not answer.finished:
                answer.choose_token(its_logits)
    return [answer.ids for answer in answers]
