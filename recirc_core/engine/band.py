"""The band, from just above the destination to the source, is the only recurrent part. Two ways to solve it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.mixing import STRONGEST_PARALLEL, Mixer, at_least_float32
from recirc_core.engine.stack import Stack
from recirc_core.jobs import Steps, uncounted


class BandOutput(NamedTuple):
    second: Tensor  # [batch, tokens, width]: every token's second pass
    first: Tensor  # the first pass, z_s, of at least as many of the last tokens as were asked for
    rounds: tuple[int, ...] = ()  # for each chunk; empty if the exact band ran


@dataclass(frozen=True)
class Schedule:
    """How the parallel band proceeds. docs/performance.md measures the trade-off."""

    chunk: int = 128
    tolerance: float = 2e-4  # on the error estimated for any token, relative to the size of its state
    slowest_contraction: float = 0.35  # beyond this the recurrence amplifies what the tolerance lets through
    most_rounds: int = 12
    fixed_rounds: int | None = None  # for measuring only: this many rounds, whatever the error


def exact_band(
    run: Callable[[Tensor, int], Tensor], mix: Mixer, z_d: Tensor, work: int, start: int = 0
) -> Steps[BandOutput]:
    """A token at a time. `run` takes consecutive rows, from a given position, through the band.

    Each step is an ordinary causal call on two rows: the second pass of one token, then the first pass of the next.
    """
    positions = torch.arange(start, start + z_d.shape[1], device=z_d.device)
    second, z_s = torch.empty_like(z_d), torch.empty_like(z_d)
    z_s[:, :1] = run(z_d[:, :1], start)
    for t in range(z_d.shape[1]):
        this, following = slice(t, t + 1), slice(t + 1, t + 2)
        mixed = mix(z_d[:, this], z_s[:, this], positions[this])
        output = run(torch.cat([mixed, z_d[:, following]], dim=1), start + t)
        second[:, this], z_s[:, following] = output[:, :1], output[:, 1:]
        yield work
    return BandOutput(second, z_s)


def parallel_band(
    stack: Stack, intervention: Intervention, z_d: Tensor, wanted: int, cache: KVCache, schedule: Schedule
) -> Steps[BandOutput | None]:
    """A chunk at a time, with first passes for the last `wanted` tokens. None if rounds can't be trusted."""
    if intervention.mixer.fixed_share > STRONGEST_PARALLEL:
        return None
    count = z_d.shape[1]
    chunks: list[BandOutput] = []
    for start in range(0, count, schedule.chunk):
        states = z_d[:, start : start + schedule.chunk]
        wanted_here = max(0, wanted - (count - start - states.shape[1]))
        settling = _settle(stack, intervention, states, cache.prefix + start, wanted_here, cache, schedule)
        if (chunk := (yield from uncounted(settling))) is None:
            yield -start * len(intervention.band)
            return None
        chunks.append(chunk)
        yield states.shape[1] * len(intervention.band)
    seconds, firsts, rounds = zip(*chunks, strict=True)
    return BandOutput(torch.cat(seconds, dim=1), torch.cat(firsts, dim=1), sum(rounds, ()))


def _settle(
    stack: Stack, intervention: Intervention, z_d: Tensor, start: int, wanted: int, cache: KVCache, schedule: Schedule
) -> Steps[BandOutput | None]:
    """Iterate z_s to its fixed point, from the guess of a plain pass."""
    count = z_d.shape[1]
    positions = torch.arange(start, start + count, device=z_d.device)
    z_s, _ = yield from stack.chunk(intervention.band, z_d, z_d[:, :0], start, cache)
    if (share := intervention.mixer.share(z_d, z_s, positions)) > STRONGEST_PARALLEL:
        return None
    convergence = _Convergence(schedule.tolerance, share, z_d.dtype)
    for round_number in range(1, (schedule.fixed_rounds or schedule.most_rounds) + 1):
        # Unwanted first passes serve only the next round, so a round that is foreseen to be the last drops them.
        probes = z_d[:, max(0, count - wanted) :] if convergence.settles_within(1) else z_d
        mixed = intervention.mixer(z_d, z_s, positions)
        second, first = yield from stack.chunk(intervention.band, mixed, probes, start, cache)
        if first.shape[1] < count or round_number == schedule.fixed_rounds:
            return BandOutput(second, first, (round_number,))
        if schedule.fixed_rounds is None:
            convergence.observe(z_s, first)
            if convergence.settles_within(0):
                return BandOutput(second, first, (round_number,))
            if round_number > 1 and not convergence.contraction <= schedule.slowest_contraction:
                break
        z_s = first
    return None


class _Convergence:
    """Estimates the error left after a round from how far z_s moved, and how fast that movement shrinks."""

    def __init__(self, tolerance: float, share: float, dtype: torch.dtype) -> None:
        self.tolerance, self.share, self.rounds = tolerance, share, 0
        # Movement never falls below rounding, which in bfloat16 is far above the tolerance.
        self.rounding = 5 * torch.finfo(dtype).eps
        self.largest = self.mean = torch.inf
        self.contraction = 1.0

    def observe(self, before: Tensor, after: Tensor) -> None:
        before, after = at_least_float32(before), at_least_float32(after)
        movement = (after - before).norm(dim=-1) / after.norm(dim=-1).clamp_min(1e-30)
        self.largest, mean = torch.stack([movement.max(), movement.mean()]).tolist()
        if self.mean < torch.inf:
            self.contraction = mean / self.mean
        self.mean, self.rounds = mean, self.rounds + 1

    def settles_within(self, rounds: int) -> bool:
        if self.largest <= self.rounding:
            return True
        rate = self.contraction
        if not rate < 1:
            return False
        # The first passes lack the rest of a geometric series, and the second passes were mixed from the older z_s.
        error = self.largest * rate**rounds * (rate / (1 - rate) + self.share)
        # A setting that needs many rounds also turns a given error into a larger change in the losses.
        return error <= self.tolerance * 0.6 ** max(0, self.rounds + rounds - 3)
