"""Warming a model up, which also tells how long a sweep would take on it."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from recirc_core.engine.prefill import plain_pass
from recirc_core.engine.steps import Result, Steps, finish, relay
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.models import hardware
from recirc_core.models.many import work
from recirc_core.models.model import Model
from recirc_core.settings import PAPER_ALPHA, Recirculation

_SAMPLE_TOKENS = 128
_WARMING = Progress("Warming up")
# Two passes, and a batched band runs somewhat slower for each row than a plain pass does.
_PASSES_IN_A_SWEEP = 2.4


@dataclass(frozen=True)
class Pace:
    """Seconds for one token."""

    block: float
    readout: float

    def seconds(self, depth: int, settings: Sequence[Recirculation], tokens: int) -> float:
        return tokens * (_PASSES_IN_A_SWEEP * work(depth, settings) * self.block + len(settings) * self.readout)


def exercise(model: Model) -> Job[None]:
    """The least that takes both sides through every kernel that a timed run uses."""
    for setting in (None, Recirculation(model.stack.depth - 1, model.stack.depth - 2, PAPER_ALPHA)):
        yield from relay(model.stream(_sample(model)[:32], setting, 2, 0, 0, "auto", frozenset()), lambda _: _WARMING)


@torch.inference_mode()
def warm_up(model: Model) -> Job[Pace]:
    stack, ids = model.stack, _sample(model)
    yield from exercise(model)

    def timed(steps: Steps[Result]) -> tuple[Result, float]:
        started = time.perf_counter()
        result = finish(steps)
        hardware.synchronize(stack.device)
        return result, (time.perf_counter() - started) / len(ids)

    tokens, blocks, readouts = model.tensor(ids), [], []
    hidden = stack.embed(tokens)
    for block in range(min(stack.depth, 8)):
        hidden, seconds = timed(plain_pass(stack, range(block, block + 1), hidden))
        blocks.append(seconds)
        yield _WARMING
    for _ in range(2):
        readouts.append(timed(stack.readout.predict(hidden[0], tokens[0]))[1])
        yield _WARMING
    return Pace(statistics.median(blocks), min(readouts))


def _sample(model: Model) -> list[int]:
    return [token % model.config.vocab_size for token in range(min(_SAMPLE_TOKENS, model.context - 2))]
