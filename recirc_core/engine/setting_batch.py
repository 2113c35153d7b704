"""Many settings read one text as a batch, and then each goes on with tokens of its own.

Every *item* of the batch has one fixed loop and one second pass. The no-feedback control is a loop
whose source is its destination, so that its band is empty.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.batch import exact_bands, items_by_block, plain_outputs, run_own_blocks
from recirc_core.engine.intervention import Intervention, Loop
from recirc_core.engine.mixing import FixedMixer
from recirc_core.engine.stack import Stack
from recirc_core.jobs import Steps, uncounted
from recirc_core.settings import Strength

# Above the bands, one call of a block takes about so many rows over all items.
_CPU_ROWS = 1024
_ACCELERATOR_ROWS = 16_384


class SettingBatch:
    """Call `read` once. Then call `go_back_to` a token of that text, and `step` from there on.

    Steps overwrite the cache from their position on. So going back again is possible to the same
    token or an earlier one, and costs nothing.
    """

    def __init__(
        self, stack: Stack, interventions: Sequence[Intervention | None], capacity: int
    ) -> None:
        """Each intervention is a `Recirculation`'s, its control, or None for the plain model."""
        self._stack = stack
        self._cache = KVCache(capacity)
        self._set_items([_loop_and_strength(item, stack.depth) for item in interventions])

    def _set_items(self, items: list[tuple[Loop, Strength]]) -> None:
        device = self._stack.device
        self._items = items
        self._loops = [loop for loop, _ in items]
        self._mixer = FixedMixer([strength for _, strength in items]).to(device)
        # Each of these two is [items, 1, 1], so that it broadcasts over the states.
        layers = torch.tensor(self._loops, device=device)[:, :, None, None]
        self._sources, self._destinations = layers.unbind(1)

    def read(self, ids: Tensor) -> Steps[None]:
        """Read a text [1, tokens] of at least two tokens, all but its last.

        Only second passes are kept, so the first passes stop at the top of their bands.
        """
        stack = self._stack
        batch = len(self._loops)
        self._text = ids[0]
        tokens = ids.shape[1] - 1

        plain_cache = KVCache(tokens)
        destinations = [loop.destination for loop in self._loops]
        reading = plain_outputs(stack, ids[:, :tokens], destinations, plain_cache)
        plain = yield from uncounted(reading)
        z_d = torch.cat([plain[destination] for destination in destinations])
        self._cache = plain_cache.fork(tokens, batch, self._cache.capacity)

        bands = [range(loop.destination + 1, loop.source + 1) for loop in self._loops]
        band_cache = KVCache(tokens)
        output = yield from uncounted(exact_bands(stack, bands, self._mixer, z_d, band_cache))
        self._cache.move_in_items(band_cache, items_by_block(bands, stack.device), batch)
        self._text_z_s = stack.residual(output.first)

        yield from self._read_above_the_bands(output.second)

    def _read_above_the_bands(self, second: Tensor) -> Steps[None]:
        """Take the second passes [items, tokens, width] on from each item's source."""
        stack = self._stack
        batch, tokens, _ = second.shape
        above = [range(loop.source + 1, stack.depth) for loop in self._loops]
        items = items_by_block(above, stack.device)
        cache = KVCache(tokens)
        rows_at_once = _CPU_ROWS if stack.device.type == "cpu" else _ACCELERATOR_ROWS
        chunk = max(rows_at_once // batch, 1)
        for start in range(0, tokens, chunk):
            hidden = second[:, start : start + chunk].contiguous()
            rows = stack.rows(start, hidden.shape[1])
            yield from run_own_blocks(stack, items, hidden, rows, cache)
        self._cache.move_in_items(cache, items, batch)

    def go_back_to(self, position: int) -> None:
        """Have the next step read a token at this position, which is 1 or more, of the text."""
        self._position = position
        self._last_tokens = self._text[position - 1].expand(len(self._loops))
        self._last_z_s = self._text_z_s[:, position - 1 : position]

    def step(self, tokens: Tensor) -> Steps[Tensor]:
        """Read one token for each item, and return the next logits [items, vocabulary].

        A step has two rows: the last token's second pass, and the new token's first. Up to an
        item's destination the second pass only repeats the first. That is a little extra work, but
        it lets all items go through every block together.
        """
        stack = self._stack
        rows = stack.rows(self._position - 1, 2)
        last_position = rows.positions[0, :1]
        sources, destinations = zip(*self._loops, strict=True)

        hidden = stack.embed(torch.stack([self._last_tokens, tokens], dim=1))
        z_s = torch.empty_like(self._last_z_s)
        for layer in range(stack.depth):
            hidden = stack.block(layer, hidden, rows, self._cache)
            second, first = hidden.split(1, dim=1)
            if layer in sources:
                z_s = torch.where(self._sources == layer, stack.residual(first), z_s)
            if layer in destinations:
                mixed = self._mixer(second, self._last_z_s, last_position)
                second = torch.where(self._destinations == layer, mixed, second)
                hidden = torch.cat([second, first], dim=1)
            yield 0

        self._position += 1
        self._last_tokens = tokens
        self._last_z_s = z_s
        return stack.lm_head.logits(hidden[:, 1])

    def keep(self, items: list[int]) -> None:
        """Go on with only these items, which are numbered from zero again."""
        self._set_items([self._items[item] for item in items])
        self._cache.keep(items)
        self._text_z_s = self._text_z_s[items]
        self._last_tokens = self._last_tokens[items]
        self._last_z_s = self._last_z_s[items]


def _loop_and_strength(intervention: Intervention | None, depth: int) -> tuple[Loop, Strength]:
    if intervention is None:
        # A loop after the last block changes nothing, and costs nothing beyond the plain pass.
        return Loop(depth - 1, depth - 1), Strength(alpha=0)
    source = intervention.source if intervention.feeds_back else intervention.destination
    return Loop(source, intervention.destination), intervention.setting.strength
