"""Prefill of a known text: the blocks below the band, the band, then the blocks above it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.band import BandOutput, Schedule, exact_band, parallel_band
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.stack import Stack
from recirc_core.jobs import Steps

CPU_CHUNK, ACCELERATOR_CHUNK = 256, 2048
# On fewer tokens than this, rounds save next to nothing.
SHORTEST_PARALLEL = 16


@dataclass(frozen=True)
class PrefillOutput:
    hidden: Tensor  # [batch, wanted, width]: first passes of the last tokens, out of the last block
    mixed: Tensor | None = None  # [batch, 1, width]: the last token's z'
    rounds: tuple[int, ...] = ()
    z_s: Tensor | None = None  # [batch, wanted, width]


def default_schedule(stack: Stack) -> Schedule:
    # An accelerator is bound by the number of calls, and a CPU by the number of rounds, which grows with the chunk.
    return Schedule() if stack.device.type == "cpu" else Schedule(chunk=ACCELERATOR_CHUNK)


def slots_needed(tokens: int) -> int:
    """A slot for each token, and spare ones for the probes of one chunk."""
    return tokens + min(tokens, ACCELERATOR_CHUNK)


def prefill(
    stack: Stack,
    ids: Tensor,
    intervention: Intervention | None,
    schedule: Schedule | None,
    wanted: int,
    cache: KVCache | None,
) -> Steps[PrefillOutput]:
    """Of ids [batch, tokens], by the exact band if there is no schedule. Pass a cache to go on decoding from it."""
    if intervention is None:
        hidden = yield from plain_pass(stack, range(stack.depth), stack.embed(ids), cache)
        return PrefillOutput(hidden[:, -wanted:])
    z_d = yield from plain_pass(stack, range(intervention.destination + 1), stack.embed(ids), cache)
    return (yield from recirculate(stack, z_d, intervention, schedule, wanted, cache))


def recirculate(
    stack: Stack, z_d: Tensor, intervention: Intervention, schedule: Schedule | None, wanted: int, cache: KVCache | None
) -> Steps[PrefillOutput]:
    """Everything above the destination."""
    band = yield from _band(stack, z_d, intervention, schedule, wanted, cache)
    above = range(intervention.source + 1, stack.depth)
    z_s = band.first[:, -wanted:]
    _, hidden = yield from paired_pass(stack, above, band.second, z_s, cache)
    end = z_d.shape[1] + (cache.prefix if cache else 0)
    last = torch.arange(end - 1, end, device=z_d.device)
    return PrefillOutput(hidden, intervention.mixer(z_d[:, -1:], z_s[:, -1:], last), band.rounds, z_s)


def plain_pass(stack: Stack, blocks: range, hidden: Tensor, cache: KVCache | None = None) -> Steps[Tensor]:
    output, _ = yield from paired_pass(stack, blocks, hidden, hidden[:, :0], cache)
    return output


def paired_pass(
    stack: Stack, blocks: range, second: Tensor, first: Tensor, cache: KVCache | None = None
) -> Steps[tuple[Tensor, Tensor]]:
    """Second passes of a whole text and first passes of its last tokens, through blocks that feed nothing back."""
    count = second.shape[1]
    cache = cache or KVCache(slots_needed(count))
    size = CPU_CHUNK if stack.device.type == "cpu" else ACCELERATOR_CHUNK
    if first.shape[1] > size // 2:
        size //= 2
    unprobed = count - first.shape[1]
    seconds, firsts = [], []
    for start in range(0, count, size):
        probes = first[:, max(0, start - unprobed) : max(0, start + size - unprobed)]
        rows = second[:, start : start + size]
        kept, probed = yield from stack.chunk(blocks, rows, probes, cache.prefix + start, cache)
        seconds.append(kept)
        firsts.append(probed)
    return torch.cat(seconds, dim=1), torch.cat(firsts, dim=1)


def _band(
    stack: Stack, z_d: Tensor, intervention: Intervention, schedule: Schedule | None, wanted: int, cache: KVCache | None
) -> Steps[BandOutput]:
    cache = cache or KVCache(slots_needed(z_d.shape[1]))
    if schedule and z_d.shape[1] >= SHORTEST_PARALLEL:
        settled = yield from parallel_band(stack, intervention, z_d, wanted, cache, schedule)
        if settled:
            return settled

    # From the first token even if some chunks did settle: feedback this strong would amplify their small errors.
    def run(hidden: Tensor, start: int) -> Tensor:
        return stack.run(intervention.band, hidden, stack.rows(start, hidden.shape[1]), cache)

    return (yield from exact_band(run, intervention.mixer, z_d, len(intervention.band), cache.prefix))
