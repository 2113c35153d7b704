"""One rule serves every pass: a row attends to itself and to the cached keys of earlier positions.

The cache has a *slot* for each position. A row writes its key and value to the slot of its
position, so a second pass replaces a first simply by coming later.

One call may also carry both passes of a token. Its second pass then takes the slot. Its first pass
is a *paired* row, which writes to a spare slot past the last position, where no other row looks:

                 second passes    paired first passes
    position     0   1   2        0   1   2
    slot         0   1   2        3   4   5

Here the first pass at position 2 attends to slots 0 and 1, which are second passes, and to slot 5.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from recirc_core.engine.mixing import at_least_float32
from recirc_core.errors import InputError

# `attend` may ignore these options. The mask has the window, the blocks have applied the positions,
# and a frozen model has no dropout.
_HANDLED_ELSEWHERE = {
    "sliding_window",
    "position_ids",
    "position_embeddings",
    "dropout",
    "use_cache",
}
# torch prefers cuDNN on an H100. That builds a plan for each new shape, and here the shape changes
# with every token.
_ALL_BUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# A fused kernel copies a mask whose rows are not a multiple of this long.
_MASK_ALIGNMENT = 16

# A kernel takes queries [batch, key heads, rows, head width], keys, values, an additive mask
# [rows, keys] and the scale of the scores.
AttentionKernel = Callable[[Tensor, Tensor, Tensor, Tensor, float], Tensor]

# A span is the slots that a call reads: a slice, or a tensor of their numbers.
Span = slice | Tensor


def visibility(
    positions: Tensor, slots: Tensor, span: Span, window: int | None, padding: Tensor | None = None
) -> Tensor:
    """Apply the rule: return whether each row attends to each slot of the span, as [rows, span].

    `positions` and `slots` are [rows]. `window` is the block's sliding window, if it has one.
    With `padding` [batch, 1], each text's first so many slots are hidden, and the result is
    [batch, 1, rows, span].
    """
    if isinstance(span, slice):
        span = torch.arange(span.start, span.stop, device=positions.device)
    is_earlier = span < positions[:, None]
    if window is not None:
        is_earlier &= span > positions[:, None] - window
    if padding is not None:
        is_earlier = is_earlier & (span >= padding)[:, None, None]
    is_itself = span == slots[:, None]
    return is_earlier | is_itself


def span_to_read(
    positions: Tensor, window: int | None, earliest: int | None, slot_limit: int
) -> Span:
    """Return a span that holds every slot below `slot_limit` that these rows attend to.

    `earliest` is the first row's position. In a CUDA graph only the device knows that, so it is
    None. The rows must then be consecutive, and the span is computed on the device.
    """
    if not window:
        return slice(0, slot_limit)
    if earliest is not None:
        return slice(max(0, earliest - window + 1), slot_limit)

    slots_in_view = window + len(positions) - 1
    length = _MASK_ALIGNMENT * math.ceil(slots_in_view / _MASK_ALIGNMENT)
    if length >= slot_limit:
        return slice(0, slot_limit)
    first_slot = (positions[:1] - window + 1).clamp(0, slot_limit - length)
    return first_slot + torch.arange(length, device=positions.device)


class KVCache:
    """The keys and values of each block, as two tensors of [batch, key heads, slots, head width].

    It has `capacity` slots. The first `prefix` of them hold the start of a text already, and a
    prefill into this cache goes on from there.
    """

    def __init__(self, capacity: int, prefix: int = 0) -> None:
        self.capacity = capacity
        self.prefix = prefix
        self.blocks: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def nbytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.blocks.values())

    def write(self, block: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write each row's key and value to its slot. Return all the block's keys and values."""
        keys, values = self._allocated(block, key, batch=key.shape[0])
        keys.index_copy_(2, slots, key)
        values.index_copy_(2, slots, value)
        return keys, values

    def fork(self, tokens: int, batch: int, capacity: int) -> "KVCache":
        """Return a new cache for `batch` texts that all begin with this one's first `tokens`."""
        forked = KVCache(capacity, prefix=tokens)
        for block, (keys, values) in self.blocks.items():
            slots = torch.arange(tokens, device=keys.device)
            shared_keys = keys[:, :, :tokens].expand(batch, -1, -1, -1)
            shared_values = values[:, :, :tokens].expand(batch, -1, -1, -1)
            forked.write(block, slots, shared_keys, shared_values)
        return forked

    def move_in_items(self, part: "KVCache", items: Mapping[int, Tensor], batch: int) -> None:
        """Move in the keys and values of a cache that holds only some items of this one's `batch`.

        `items[block]` lists the batch indices that `part` fills in that block. They differ by block
        where each item has a band of its own. `part` is left empty, to free its memory.
        """
        for block, numbers in items.items():
            keys, values = part.blocks.pop(block)
            own_keys, own_values = self._allocated(block, keys, batch)
            own_keys[numbers.to(keys.device), :, : part.capacity] = keys
            own_values[numbers.to(keys.device), :, : part.capacity] = values

    def copy_in_padded(
        self, part: "KVCache", tokens: int, item: int, batch: int, padding: int
    ) -> None:
        """Copy the one text in `part` to the batch index `item`, after `padding` empty slots."""
        slots = slice(padding, padding + tokens)
        for block, (keys, values) in part.blocks.items():
            own_keys, own_values = self._allocated(block, keys, batch)
            own_keys[item, :, slots] = keys[0, :, :tokens]
            own_values[item, :, slots] = values[0, :, :tokens]

    def keep(self, items: list[int]) -> None:
        """Drop all items of the batch but these."""
        for block, (keys, values) in self.blocks.items():
            self.blocks[block] = (keys[items], values[items])

    def _allocated(self, block: int, like: Tensor, batch: int) -> tuple[Tensor, Tensor]:
        """Return a block's keys and values, which begin as zeros with the heads of `like`."""
        if block not in self.blocks:
            _, key_heads, _, head_width = like.shape
            shape = (batch, key_heads, self.capacity, head_width)
            self.blocks[block] = (like.new_zeros(shape), like.new_zeros(shape))
        return self.blocks[block]


@dataclass(frozen=True)
class View:
    """What the rows of one call write and read in the cache. Blocks of one kind share a view."""

    slots: Tensor  # [rows]: where each row's key and value are written
    span: Span  # the slots that any of the rows may read
    mask: Tensor  # [queries per key head * rows, span]: 0 where a row attends, and -inf elsewhere
    kernel: AttentionKernel

    def attend(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        scale: float,
        softcap: float | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        """Return the attention's output, as [batch, rows, heads, head width].

        `query` is [batch, heads, rows, head width], and `keys` and `values` are as in the cache.
        """
        batch, _, rows, head_width = query.shape
        key_heads = keys.shape[1]
        # Heads that share a key head become extra rows, so the keys are read once and never copied.
        folded = query.reshape(batch, key_heads, -1, head_width)
        mask = self.mask.to(query.device)  # A large model lies on several devices.
        kernel = self.kernel
        if softcap:
            kernel = partial(_capped_attention, softcap=softcap)
        if sinks is not None:
            by_row = sinks.repeat_interleave(rows).view(key_heads, -1, 1)
            kernel = partial(_attention_with_sinks, sinks=by_row)
        output = kernel(folded, keys[:, :, self.span], values[:, :, self.span], mask, scale)
        return output.reshape(query.shape).transpose(1, 2)

    def without_first(self, rows: int) -> "View":
        """Drop so many leading rows. The fast blocks in models/cpu drop those that they skip."""
        mask_by_head = self.mask.unflatten(0, (-1, len(self.slots)))
        mask = mask_by_head[:, rows:].flatten(0, 1)
        return replace(self, slots=self.slots[rows:], mask=mask)


def stock_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float
) -> Tensor:
    """Run torch's own attention kernel, on any backend but cuDNN."""
    attention = nn.functional.scaled_dot_product_attention
    cudnn_would_take_it = query.is_cuda and query.dtype != torch.float32
    if cudnn_would_take_it:
        with sdpa_kernel(_ALL_BUT_CUDNN):
            return attention(query, keys, values, mask, scale=scale)
    return attention(query, keys, values, mask, scale=scale)


def _capped_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, softcap: float
) -> Tensor:
    """Bound the scores before the softmax, as Gemma 2 does. No fused kernel here can do that."""
    scores = at_least_float32(query @ keys.mT) * (scale / softcap)
    weights = (softcap * scores.tanh() + mask).softmax(-1)
    return weights.to(values.dtype) @ values


def _attention_with_sinks(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float, sinks: Tensor
) -> Tensor:
    """Give each row one more score in its softmax, which has no value, as gpt-oss does."""
    scores = at_least_float32(query @ keys.mT) * scale + mask
    log_total = torch.logaddexp(scores.logsumexp(-1, keepdim=True), sinks)
    return (scores - log_total).exp().to(values.dtype) @ values


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    recirculation: tuple[int, View, KVCache | None],
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **options: object,
) -> tuple[Tensor, None]:
    """Write the rows to the cache, and attend. The blocks of transformers call this.

    The tensors are [batch, heads, rows, head width]. `Stack.block` supplies `recirculation`, which
    is the block's number, its view and the cache. No attention weights are returned.
    """
    for name, option in options.items():
        if option is not None and name not in _HANDLED_ELSEWHERE:
            raise InputError(f"This model's attention has an option that the engine lacks: {name}.")
    block, view, cache = recirculation
    if cache is not None:
        key, value = cache.write(block, view.slots.to(key.device), key, value)
    return view.attend(query, key, value, scaling, softcap, sinks=s_aux), None
