"""Several answers take a step of decoding together, so that each weight is read once for all.

They may stand at different positions, and each has its own setting, or none. Each answer is an item
of the batch. Up to the lowest destination it has one row, for its new token. From there on it has
two, and the first is its pending token's second pass. In an answer that has no such pass, or not
yet at this layer, the first row only repeats the other.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache, View, span_to_read, visibility
from recirc_core.engine.decoding import Decoder
from recirc_core.engine.prefill import Pending
from recirc_core.engine.stack import Rows, Stack


def allows_joint_steps(stack: Stack) -> bool:
    """Tell whether a model's answers can share a step, and differ only by float32's rounding.

    A batch rounds differently in bfloat16, and any rounding can send a token to another expert.
    """
    is_precise = stack.dtype.itemsize >= torch.float32.itemsize
    return is_precise and not stack.has_experts and not stack.spread


def can_join(decoder: Decoder) -> bool:
    """Tell whether a decoder of one answer gives the same in a `JointDecoder` as alone."""
    return allows_joint_steps(decoder.stack) and decoder.passes <= 1


class JointDecoder:
    """Steps any of these decoders together. Each can still take a step alone at any time.

    Their caches become parts of one, which has `capacity` slots for each.
    """

    def __init__(self, decoders: Sequence[Decoder], capacity: int) -> None:
        self.decoders = list(decoders)
        self._stack = decoders[0].stack
        self._cache = _JointCache(decoders, capacity)

    def __call__(self, tokens: Mapping[Decoder, int]) -> Tensor:
        """Have each of these decoders read its token. Return the logits [decoders, vocabulary]."""
        stack = self._stack
        # A decoder that sits this step out reads any token, into a slot that it has yet to use.
        ids = [[tokens.get(decoder, 0)] for decoder in self.decoders]
        items = {decoder: self.decoders.index(decoder) for decoder in tokens}
        by_destination = _by_destination(list(tokens))
        new_positions = [decoder.tokens for decoder in self.decoders]
        # An answer's first row moves back to its pending token when its second pass begins.
        first_row_positions = list(new_positions)

        hidden = stack.embed(torch.tensor(ids, device=stack.device))
        rows = _rows(stack, [[position] for position in new_positions])
        new_states = []  # Each block's output for the new tokens, which are never mixed.
        for layer in range(stack.depth):
            hidden = stack.block(layer, hidden, rows, self._cache)
            new_states.append(hidden[:, -1:])
            if layer not in by_destination:
                continue
            if hidden.shape[1] == 1:
                hidden = hidden.repeat(1, 2, 1)
            for decoder in by_destination[layer]:
                item = items[decoder]
                first_row = hidden[item : item + 1, :1]
                first_row.copy_(_mixed(decoder, layer, first_row))
                first_row_positions[item] = decoder.tokens - 1
            rows = _rows(stack, list(zip(first_row_positions, new_positions, strict=True)))

        logits = stack.lm_head.logits(hidden[list(items.values()), -1])
        pending = {decoder: _pending(decoder, new_states, item) for decoder, item in items.items()}
        # Nothing below needs memory, so a step that runs out of it has moved no decoder on.
        for decoder in items:
            decoder.tokens += 1
            decoder.state.position.add_(1)
            decoder.state.pending = pending[decoder]
        return logits


def _by_destination(decoders: Sequence[Decoder]) -> dict[int, list[Decoder]]:
    """Return, for each layer at which any of them mixes, those that do."""
    by_layer: dict[int, list[Decoder]] = {}
    for decoder in decoders:
        loops = decoder.intervention.loops if decoder.intervention else ()
        for layer in {loop.destination for loop in loops}:
            by_layer.setdefault(layer, []).append(decoder)
    return by_layer


def _rows(stack: Stack, positions: Sequence[Sequence[int]]) -> Rows:
    """Describe rows at these `positions` [answers, rows], each in the slot of its position."""
    earliest = min(min(of_answer) for of_answer in positions)
    latest = max(max(of_answer) for of_answer in positions)
    slots = torch.tensor(positions, device=stack.device)
    flat = slots.flatten()
    zero = torch.zeros((), dtype=stack.dtype, device=stack.device)
    rotations = {}
    views = {}
    for kind in set(stack.kinds):
        span = span_to_read(flat, kind.window, earliest, slot_limit=latest + 1)
        visible = visibility(flat, flat, span, kind.window).unflatten(0, (len(slots), 1, -1))
        mask = torch.where(visible, zero, -torch.inf).tile(kind.queries_per_key, 1)
        views[kind] = View(slots, span, mask, stack.attention)
        rotations[kind] = kind.rotary(zero, slots)
    return Rows(slots, rotations, views)


def _mixed(decoder: Decoder, layer: int, state: Tensor) -> Tensor:
    """Mix the sources into the pending token's `state` [1, 1, width].

    At its lowest destination the second pass only begins, from the state that the first one left.
    """
    intervention = decoder.intervention
    pending = decoder.state.pending
    assert intervention is not None
    assert pending is not None
    if layer == intervention.destination:
        state = pending.z_d
    return intervention.mix(layer, state, pending.sources, decoder.state.position - 1)


def _pending(decoder: Decoder, new_states: Sequence[Tensor], item: int) -> Pending | None:
    """Return what this item's new token needs for its second pass, if it is to have one."""
    intervention = decoder.intervention
    if intervention is None:
        return None
    z_d = new_states[intervention.destination][item, None].clone()
    sources = torch.stack([new_states[loop.source][item, None] for loop in intervention.loops])
    return Pending(z_d, decoder.stack.residual(sources))


class _JointCache(KVCache):
    """The keys and values of several decoders, whose own caches become views of this one."""

    def __init__(self, decoders: Sequence[Decoder], capacity: int) -> None:
        super().__init__(capacity)
        # This goes block by block, so that no more than one block's keys are in memory twice.
        for block in list(decoders[0].state.cache.blocks):
            for item, decoder in enumerate(decoders):
                own = decoder.state.cache.blocks
                joint = self._allocated(block, own[block][0], batch=len(decoders))
                for source, target in zip(own[block], joint, strict=True):
                    target[item, :, : decoder.tokens] = source[0, :, : decoder.tokens]
                keys, values = joint
                own[block] = (keys[item, None], values[item, None])

    def write(self, block: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Write each item's rows into its own `slots` [answers, rows]."""
        keys, values = self.blocks[block]
        by_number = slots[:, None, :, None]
        keys.scatter_(2, by_number.expand_as(key), key)
        values.scatter_(2, by_number.expand_as(value), value)
        return keys, values
