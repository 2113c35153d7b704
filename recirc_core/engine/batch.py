"""Many settings on one text share the plain pass, and step through their bands together.

A setting's *band* is the blocks above its destination, up to its source. The exact band goes
through them token by token. For one setting that is bound by memory bandwidth, since each weight is
read for only two rows. With many settings side by side it is bound by arithmetic instead, and then
its two passes cost less than the parallel band's rounds.
"""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.band import BandOutput, exact_band
from recirc_core.engine.mixing import Mixer
from recirc_core.engine.prefill import plain_pass
from recirc_core.engine.stack import Rows, Stack
from recirc_core.jobs import Steps, finish


def plain_outputs(
    stack: Stack, ids: Tensor, layers: Collection[int], cache: KVCache | None = None
) -> Steps[dict[int, Tensor]]:
    """Return the plain model's states [batch, tokens, width] at these layers, lowest first."""
    outputs = {}
    hidden = stack.embed(ids)
    next_block = 0
    for layer in sorted(set(layers)):
        hidden = yield from plain_pass(stack, range(next_block, layer + 1), hidden, cache)
        outputs[layer] = hidden
        next_block = layer + 1
    return outputs


def exact_bands(
    stack: Stack, bands: Sequence[range], mix: Mixer, z_d: Tensor, cache: KVCache | None = None
) -> Steps[BandOutput]:
    """Run the exact band for a batch of settings, each with one loop and one second pass.

    `z_d` [settings, tokens, width] holds each setting's states at its destination. Item i of it
    goes through the blocks `bands[i]`, and `mix` holds a strength for each item. For each block,
    the `cache` gets the keys and values of only those items that go through it.
    """
    items = items_by_block(bands, z_d.device)
    band_cache = cache or KVCache(z_d.shape[1])

    def step(z_d_rows: Tensor, sources: Tensor, start: int) -> tuple[Tensor, Tensor]:
        rows = stack.rows(start, z_d_rows.shape[1])
        mixed_rows = sources.shape[2]  # The leading rows, which have sources, are second passes.
        hidden = z_d_rows.clone()
        positions = rows.positions[0, :mixed_rows]
        hidden[:, :mixed_rows] = mix(hidden[:, :mixed_rows], sources[0], positions)
        finish(run_own_blocks(stack, items, hidden, rows, band_cache))
        # Each item has stopped at its own source, so its output is its next source too.
        return hidden, stack.residual(hidden)[None]

    blocks = sum(len(band) for band in bands)
    return (yield from exact_band(step, z_d, passes=1, work_per_token=blocks))


def run_own_blocks(
    stack: Stack, items: Mapping[int, Tensor], hidden: Tensor, rows: Rows, cache: KVCache
) -> Steps[None]:
    """Take each item of `hidden` [items, rows, width] through its own blocks, in place."""
    for block, numbers in items.items():
        output = stack.block(block, hidden.index_select(0, numbers), rows, cache)
        hidden.index_copy_(0, numbers, output)
        yield 0


def items_by_block(blocks: Sequence[range], device: torch.device) -> dict[int, Tensor]:
    """Map each block, from the lowest up, to the items `i` whose `blocks[i]` it is among."""
    items = {}
    for block in sorted(set().union(*blocks)):
        numbers = [number for number, own_blocks in enumerate(blocks) if block in own_blocks]
        items[block] = torch.tensor(numbers, device=device)
    return items
