"""The prefill reads a known text: through the blocks below the band, the band, and those above."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.band import BandOutput, band_pass, exact_band
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.parallel_band import Schedule, parallel_band
from recirc_core.engine.stack import Stack
from recirc_core.jobs import Steps, finish

# Outside the band, one call of a block takes about so many rows.
CPU_CHUNK = 256
ACCELERATOR_CHUNK = 2048
# On fewer tokens than this, rounds save next to nothing.
SHORTEST_PARALLEL = 16


class Pending(NamedTuple):
    """The last tokens of a text, which take their next pass beside the token that follows."""

    z_d: Tensor  # [batch, last tokens, width]
    sources: Tensor  # [loops, batch, last tokens, width]


@dataclass(frozen=True)
class PrefillOutput:
    """What a prefill gives for the last tokens of a text. The plain model gives only `hidden`."""

    # [batch, wanted, width]: their first passes, out of the last block, ready for the LM head
    hidden: Tensor
    # Decoding goes on from these.
    pending: Pending | None = None
    # The parallel band took so many rounds for each chunk. The exact band leaves this empty.
    rounds: tuple[int, ...] = ()
    # [batch, wanted, width]: their first passes at the source; None with several extra passes
    z_s: Tensor | None = None


def default_schedule(stack: Stack) -> Schedule:
    """Return the schedule of the parallel band that suits this model's device."""
    # A CPU is bound by the number of rounds, which grows with the chunk. An accelerator is bound by
    # the number of calls.
    if stack.device.type == "cpu":
        return Schedule()
    return Schedule(chunk=ACCELERATOR_CHUNK)


def slots_needed(tokens: int) -> int:
    """Count a cache's slots: one for each token, and spares for the largest chunk's paired rows."""
    return tokens + min(tokens, ACCELERATOR_CHUNK)


def prefill(
    stack: Stack,
    ids: Tensor,
    intervention: Intervention | None,
    schedule: Schedule | None,
    wanted: int,
    cache: KVCache | None,
) -> Steps[PrefillOutput]:
    """Read `ids` [batch, tokens], and return the final states of the last `wanted` tokens.

    `wanted` is at least 1. With no intervention this is the plain model. With no schedule the
    result is exact. Pass a cache to go on from the text that it holds, or to decode from it later.
    """
    if intervention is None:
        unwanted = max(ids.shape[1] - wanted, 0)
        hidden = yield from plain_pass(stack, range(stack.depth), stack.embed(ids), cache, unwanted)
        return PrefillOutput(hidden)
    below = range(intervention.destination + 1)
    z_d = yield from plain_pass(stack, below, stack.embed(ids), cache)
    return (yield from recirculate(stack, z_d, intervention, schedule, wanted, cache))


def recirculate(
    stack: Stack,
    z_d: Tensor,
    intervention: Intervention,
    schedule: Schedule | None,
    wanted: int,
    cache: KVCache | None,
) -> Steps[PrefillOutput]:
    """Do the rest of a prefill from `z_d` [batch, tokens, width]: the band and the blocks above."""
    band = yield from _solve_band(stack, z_d, intervention, schedule, wanted, cache)
    pending = Pending(z_d[:, -intervention.passes :].clone(), band.sources.clone())
    if intervention.passes > 1:
        # The blocks above the band have run already, in step with it.
        return PrefillOutput(band.first[:, -wanted:], pending)

    first = band.first[:, -wanted:]
    above = range(intervention.source + 1, stack.depth)
    # Nothing is read out from the second passes, so all of them are skipped in the last block.
    _, hidden = yield from paired_pass(stack, above, band.second, first, cache, skip=z_d.shape[1])
    return PrefillOutput(hidden, pending, band.rounds, z_s=stack.residual(first))


def _solve_band(
    stack: Stack,
    z_d: Tensor,
    intervention: Intervention,
    schedule: Schedule | None,
    wanted: int,
    cache: KVCache | None,
) -> Steps[BandOutput]:
    """Run the parallel band where it applies and settles, and the exact band otherwise."""
    tokens = z_d.shape[1]
    cache = cache or KVCache(slots_needed(tokens))
    if not intervention.feeds_back:
        # With no recurrence one round is exact, so the control may use it for an exact result too.
        schedule = default_schedule(stack)
    if schedule and intervention.passes == 1 and tokens >= SHORTEST_PARALLEL:
        settled = yield from parallel_band(stack, intervention, z_d, wanted, cache, schedule)
        if settled is not None:
            return settled
    # This starts from the first token even if some chunks did settle. Feedback that is too strong
    # for rounds would amplify the small errors of those chunks.
    return (yield from _token_by_token(stack, z_d, intervention, cache))


def _token_by_token(
    stack: Stack, z_d: Tensor, intervention: Intervention, cache: KVCache
) -> Steps[BandOutput]:
    """Run the exact band. With several extra passes, its output is that of the last block."""
    # With two extra passes, token t attends to the second pass of token t - 1, whose keys its third
    # pass then overwrites. So the blocks above the band can't wait, and must keep step with it.
    keeps_step = intervention.passes > 1
    above = range(intervention.source + 1, stack.depth) if keeps_step else range(0)

    def step(z_d_rows: Tensor, sources: Tensor, start: int) -> tuple[Tensor, Tensor]:
        rows = stack.rows(start, z_d_rows.shape[1])
        hidden, sources = finish(band_pass(stack, intervention, z_d_rows, sources, rows, cache))
        return stack.run(above, hidden, rows, cache), sources

    blocks = len(intervention.band) + len(above)
    return exact_band(step, z_d, intervention.passes, work_per_token=blocks, start=cache.prefix)


def plain_pass(
    stack: Stack, blocks: range, hidden: Tensor, cache: KVCache | None = None, skip: int = 0
) -> Steps[Tensor]:
    """Take a text's states [batch, tokens, width] through these blocks, as the plain model does.

    The first `skip` tokens only leave their keys and values, and are missing from the output.
    """
    no_first_passes = hidden[:, :0]
    output, _ = yield from paired_pass(stack, blocks, hidden, no_first_passes, cache, skip)
    return output


def paired_pass(
    stack: Stack,
    blocks: range,
    second: Tensor,
    first: Tensor,
    cache: KVCache | None = None,
    skip: int = 0,
) -> Steps[tuple[Tensor, Tensor]]:
    """Take both passes through blocks that feed nothing back, and return them in the same order.

    `second` [batch, tokens, width] is the second passes of a whole text, which are an ordinary
    causal pass. `first` is the first passes of its last tokens, which are paired beside them. The
    first `skip` second passes only leave their keys and values, and are missing from the output.
    """
    tokens = second.shape[1]
    cache = cache or KVCache(slots_needed(tokens))
    chunk = CPU_CHUNK if stack.device.type == "cpu" else ACCELERATOR_CHUNK
    if first.shape[1] > chunk // 2:
        chunk //= 2  # A paired token takes two rows.
    unpaired = tokens - first.shape[1]

    seconds = []
    firsts = []
    for start in range(0, tokens, chunk):
        end = min(start + chunk, tokens)
        second_output, first_output = yield from _paired_chunk(
            stack,
            blocks,
            second=second[:, start:end],
            first=first[:, max(0, start - unpaired) : max(0, end - unpaired)],
            start=cache.prefix + start,
            cache=cache,
            skip=min(max(skip - start, 0), end - start),
        )
        seconds.append(second_output)
        firsts.append(first_output)
    return torch.cat(seconds, dim=1), torch.cat(firsts, dim=1)


def _paired_chunk(
    stack: Stack,
    blocks: range,
    *,
    second: Tensor,
    first: Tensor,
    start: int,
    cache: KVCache,
    skip: int,
) -> Steps[tuple[Tensor, Tensor]]:
    """Do what `paired_pass` does for one chunk, which begins at position `start`."""
    if not blocks:
        return second[:, skip:], first
    tokens = second.shape[1]
    rows = stack.rows(start, tokens, paired=first.shape[1])
    hidden = torch.cat([second, first], dim=1)
    for index in blocks:
        # Every block but the last needs all its rows, for the keys and values of the next.
        skipped = skip if index == blocks[-1] else 0
        hidden = stack.block(index, hidden, rows, cache, skipped)
        yield tokens
    return hidden[:, : tokens - skip], hidden[:, tokens - skip :]
