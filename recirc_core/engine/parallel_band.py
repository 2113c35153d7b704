"""The parallel band solves the recurrence for a chunk of tokens at once, in rounds.

If every token's `z_s` were known, both passes of all tokens could run in one call. So a plain pass
guesses them. Each round then mixes with the guess, runs both passes, and takes a better guess from
the first passes. A round makes at least one more token exact, and with weak feedback it shrinks the
error of all the others many times over. Where rounds can't be trusted, the functions here return
None, and the caller runs the exact band.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.band import BandOutput, band_pass, no_sources
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.mixing import STRONGEST_PARALLEL, at_least_float32
from recirc_core.engine.stack import Stack
from recirc_core.jobs import Steps, uncounted

# The sources' movement never falls below rounding, which is about so many of the dtype's epsilon.
_ROUNDING_IN_EPSILONS = 5
# A setting that needs many rounds also turns a given error into a larger change in the losses. So
# each round beyond the usual number multiplies the tolerance by this factor.
_USUAL_ROUNDS = 3
_TIGHTENING = 0.6
_TINY = 1e-30


@dataclass(frozen=True)
class Schedule:
    """How the parallel band proceeds. docs/performance.md measures the trade-off."""

    # So many tokens are solved at once.
    chunk: int = 128
    # Rounds stop when no token's estimated error, relative to the size of its state, is above this.
    tolerance: float = 2e-4
    # Rounds give up if one leaves more than this share of the sources' movement. Beyond it, the
    # recurrence amplifies the error that the tolerance lets through.
    slowest_contraction: float = 0.35
    most_rounds: int = 12
    # The benchmark sets this, to run exactly so many rounds and measure the error that is left.
    fixed_rounds: int | None = None


def parallel_band(
    stack: Stack,
    intervention: Intervention,
    z_d: Tensor,
    wanted: int,
    cache: KVCache,
    schedule: Schedule,
) -> Steps[BandOutput | None]:
    """Solve the band for `z_d` [batch, tokens, width], chunk by chunk.

    Only the last `wanted` tokens are sure to get first passes. Return None if any chunk fails.
    """
    if _is_too_strong(sum(mixer.fixed_share for mixer in intervention.mixers)):
        return None
    tokens = z_d.shape[1]
    seconds = []
    firsts = []
    rounds: tuple[int, ...] = ()
    for start in range(0, tokens, schedule.chunk):
        end = min(start + schedule.chunk, tokens)
        chunk = _Chunk(
            stack,
            intervention,
            cache,
            z_d=z_d[:, start:end],
            start=cache.prefix + start,
            wanted=max(0, wanted - (tokens - end)),
        )
        solved = yield from uncounted(_solve(chunk, schedule))
        if solved is None:
            # The exact band will start from the first token, so the progress is taken back.
            yield -start * len(intervention.band)
            return None
        seconds.append(solved.second)
        firsts.append(solved.first)
        rounds += solved.rounds
        last_sources = solved.sources[:, :, -1:].clone()
        yield chunk.tokens * len(intervention.band)
    return BandOutput(torch.cat(seconds, dim=1), torch.cat(firsts, dim=1), last_sources, rounds)


def _solve(chunk: "_Chunk", schedule: Schedule) -> Steps[BandOutput | None]:
    """Guess one chunk's sources, and improve them in rounds."""
    if not chunk.intervention.feeds_back:
        # The no-feedback control ignores the values of its sources, so one round is exact.
        ignored = chunk.stack.residual(chunk.z_d).expand(len(chunk.intervention.loops), -1, -1, -1)
        only_round = yield from chunk.run_round(ignored, expect_last=True)
        return chunk.output(only_round, rounds=1)

    sources = yield from chunk.guess_sources()
    share = chunk.source_share(sources)
    if _is_too_strong(share):
        return None
    if schedule.fixed_rounds:
        return (yield from _run_fixed_rounds(chunk, sources, schedule.fixed_rounds))
    return (yield from _run_until_settled(chunk, sources, share, schedule))


def _run_until_settled(
    chunk: "_Chunk", sources: Tensor, share: float, schedule: Schedule
) -> Steps[BandOutput | None]:
    """Run rounds until the error is within the tolerance, or give up if it shrinks too slowly."""
    convergence = _Convergence(schedule.tolerance, share, chunk.z_d.dtype)
    for number in range(1, schedule.most_rounds + 1):
        expect_last = convergence.is_settled(after_more_rounds=1)
        latest = yield from chunk.run_round(sources, expect_last)
        if expect_last and chunk.wanted < chunk.tokens:
            # This round left first passes out, so its movement can't be measured. It is accepted
            # because `is_settled` foresaw that it would be enough.
            return chunk.output(latest, rounds=number)

        convergence.observe(before=sources, after=latest.sources)
        if convergence.is_settled():
            return chunk.output(latest, rounds=number)

        # It takes two rounds to measure a contraction. One that is NaN is not fast enough.
        is_fast_enough = convergence.contraction <= schedule.slowest_contraction
        if number > 1 and not is_fast_enough:
            return None
        sources = latest.sources
    return None


def _run_fixed_rounds(chunk: "_Chunk", sources: Tensor, rounds: int) -> Steps[BandOutput]:
    """Run so many rounds, whatever error they leave."""
    for _ in range(rounds):
        latest = yield from chunk.run_round(sources, expect_last=False)
        sources = latest.sources
    return chunk.output(latest, rounds)


def _is_too_strong(share: float) -> bool:
    # The share is rounded because 0.1 + 0.2 is a little more than 0.3 in floating point.
    return round(share, 9) > STRONGEST_PARALLEL


class _Round(NamedTuple):
    """What one round makes of a chunk."""

    second: Tensor  # [batch, tokens, width]
    first: Tensor  # [batch, last tokens, width]
    sources: Tensor  # [loops, batch, last tokens, width]: the better guess, from the first passes
    is_top_deferred: bool  # whether `second` has still to go through the band's top block


class _Chunk:
    """Consecutive tokens from position `start`. The cache holds all earlier ones, solved.

    Its output needs first passes for the last `wanted` of them.
    """

    def __init__(
        self,
        stack: Stack,
        intervention: Intervention,
        cache: KVCache,
        *,
        z_d: Tensor,
        start: int,
        wanted: int,
    ) -> None:
        self.stack = stack
        self.intervention = intervention
        self.cache = cache
        self.z_d = z_d
        self.start = start
        self.tokens = z_d.shape[1]
        self.wanted = min(wanted, self.tokens)
        self._unpaired_rows = stack.rows(start, self.tokens)

    def guess_sources(self) -> Steps[Tensor]:
        """Return the sources [loops, batch, tokens, width] of a pass with nothing mixed in."""
        unmixed = no_sources(self.z_d)
        _, sources = yield from band_pass(
            self.stack, self.intervention, self.z_d, unmixed, self._unpaired_rows, self.cache
        )
        return sources

    def source_share(self, sources: Tensor) -> float:
        """Return how much of the mix comes from these sources, summed over the loops."""
        positions = self._unpaired_rows.positions[0]
        return sum(
            mixer.share(self.stack.residual(self.z_d), z_s, positions)
            for mixer, z_s in zip(self.intervention.mixers, sources, strict=True)
        )

    def run_round(self, sources: Tensor, expect_last: bool) -> Steps[_Round]:
        """Run the second passes from these sources, with the first passes paired beside them.

        With `expect_last`, only the wanted tokens get first passes and new sources. Without it,
        fused blocks put off the top block of the second passes.
        """
        tokens = self.tokens
        # First passes that are not wanted serve only to give the next round its sources.
        paired = self.wanted if expect_last else tokens
        # What the second passes make of the top block is read only after the last round.
        is_top_deferred = self.stack.fused and not expect_last

        output, next_sources = yield from band_pass(
            self.stack,
            self.intervention,
            z_d=torch.cat([self.z_d, self.z_d[:, tokens - paired :]], dim=1),
            sources=sources,
            rows=self.stack.rows(self.start, tokens, paired),
            cache=self.cache,
            deferred=tokens if is_top_deferred else 0,
        )
        return _Round(
            second=output[:, :tokens],
            first=output[:, tokens:],
            sources=next_sources[:, :, tokens:],
            is_top_deferred=is_top_deferred,
        )

    def output(self, last_round: _Round, rounds: int) -> BandOutput:
        """Finish what the last round deferred, and return the chunk's output."""
        second = last_round.second
        if last_round.is_top_deferred:
            top = self.intervention.source
            second = self.stack.block(top, second, self._unpaired_rows, self.cache)
        return BandOutput(second, last_round.first, last_round.sources, (rounds,))


class _Convergence:
    """Estimates the error from how far a round moved the sources, and how fast that shrinks."""

    def __init__(self, tolerance: float, share: float, dtype: torch.dtype) -> None:
        self._tolerance = tolerance
        self._share = share
        # In bfloat16 this is far above the tolerance.
        self._rounding = _ROUNDING_IN_EPSILONS * torch.finfo(dtype).eps
        self._rounds = 0
        self._largest_movement = torch.inf
        self._mean_movement = torch.inf
        # This is the mean movement in the latest round, as a share of that in the round before.
        self.contraction = 1.0

    def observe(self, before: Tensor, after: Tensor) -> None:
        """Take note of the sources that went into a round, and of those that came out."""
        before = at_least_float32(before)
        after = at_least_float32(after)
        movement = (after - before).norm(dim=-1) / after.norm(dim=-1).clamp_min(_TINY)
        # Both numbers come to the host together, so that it waits for the device only once.
        largest, mean = torch.stack([movement.max(), movement.mean()]).tolist()

        if self._mean_movement < torch.inf:
            self.contraction = mean / self._mean_movement
        self._largest_movement = largest
        self._mean_movement = mean
        self._rounds += 1

    def is_settled(self, after_more_rounds: int = 0) -> bool:
        """Return whether the error is within the tolerance, or will be after more rounds."""
        if self._largest_movement <= self._rounding:
            return True
        rate = self.contraction
        if not rate < 1:
            return False
        movement = self._largest_movement * rate**after_more_rounds
        # The first passes lack all later movements, which make a geometric series. The second
        # passes were mixed from the older sources, which are off by one movement, and that error
        # enters the mix scaled by the sources' share.
        error = movement * (rate / (1 - rate) + self._share)
        unusual_rounds = max(0, self._rounds + after_more_rounds - _USUAL_ROUNDS)
        return error <= self._tolerance * _TIGHTENING**unusual_rounds
