"""Several answers take a step of decoding together, so that each weight is read once for all.

They may stand at different positions, and each has its own setting, or none. A step's rows are
stacked as a batch, in this order:

    the new token of every answer          from the embedding on
    the pending token of each recirculated answer, from its destination on

Everything but attention treats rows alike. For attention they are laid out by answer, two places
for each, so that one call serves all the answers' caches.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache, View, span_to_read, visibility
from recirc_core.engine.decoding import Decoder
from recirc_core.engine.prefill import Pending
from recirc_core.engine.stack import BlockKind, Rows, Stack

# An answer has a place for its pending token, and after that a place for its new token.
_PLACES = 2
_PENDING = 0
_NEW = 1


def rounds_alike_in_a_batch(stack: Stack) -> bool:
    """Tell whether a row's result is the same, to float32's rounding, beside any other rows."""
    return stack.dtype.itemsize >= torch.float32.itemsize


def can_join(decoder: Decoder) -> bool:
    """Tell whether a decoder of one answer gives the same in a `JointDecoder` as alone."""
    stack = decoder.stack
    return rounds_alike_in_a_batch(stack) and decoder.passes <= 1 and not stack.spread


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
        stepping = list(tokens)
        recirculated = [decoder for decoder in stepping if decoder.intervention]
        recirculated.sort(key=_destination)
        layout = self._layout(stepping, recirculated)

        hidden = stack.embed(torch.tensor(list(tokens.values()), device=stack.device)[:, None])
        rows = layout.first(len(hidden))
        new_states = []  # Each block's output for the new tokens, which are never mixed.
        for layer in range(stack.depth):
            hidden = stack.block(layer, hidden, rows, self._cache)
            new_states.append(hidden[: len(stepping)])
            hidden = _mixed(layer, hidden, recirculated, first_row=len(stepping))
            if len(hidden) != len(rows.positions):
                rows = layout.first(len(hidden))

        logits = stack.lm_head.logits(new_states[-1][:, 0])
        # This comes last, so that a step which runs out of memory can be taken again.
        for row, decoder in enumerate(stepping):
            _advance(decoder, new_states, row)
        return logits

    def _layout(self, stepping: Sequence[Decoder], recirculated: Sequence[Decoder]) -> "_Layout":
        stack = self._stack
        device = stack.device
        places = [_PLACES * self.decoders.index(decoder) + _NEW for decoder in stepping]
        places += [_PLACES * self.decoders.index(decoder) + _PENDING for decoder in recirculated]
        place_of_row = torch.tensor(places, device=device)

        # A decoder that sits this step out is given any position, and its output is not read.
        latest = max(decoder.tokens for decoder in stepping)
        earliest = min(decoder.tokens for decoder in stepping) - 1
        ends = [decoder.tokens if decoder in stepping else latest for decoder in self.decoders]
        position_of_place = torch.tensor([[end - 1, end] for end in ends], device=device).flatten()
        positions = position_of_place[place_of_row, None]

        zero = torch.zeros((), dtype=stack.dtype, device=device)
        rotations = {}
        views = {}
        for kind in set(stack.kinds):
            span = span_to_read(position_of_place, kind.window, earliest, slot_limit=latest + 1)
            visible = visibility(position_of_place, position_of_place, span, kind.window)
            by_answer = visible.unflatten(0, (-1, 1, _PLACES))
            mask = torch.where(by_answer, zero, -torch.inf).tile(kind.queries_per_key, 1)
            views[kind] = View(position_of_place, span, mask, stack.attention)
            rotations[kind] = kind.rotary(zero, positions)
        return _Layout(place_of_row, positions, rotations, views)


def _destination(decoder: Decoder) -> int:
    assert decoder.intervention is not None
    return decoder.intervention.destination


def _mixed(layer: int, hidden: Tensor, recirculated: Sequence[Decoder], first_row: int) -> Tensor:
    """Add the pending rows whose second pass starts at this layer, and mix in any sources."""
    for row, decoder in enumerate(recirculated, start=first_row):
        intervention = decoder.intervention
        pending = decoder.state.pending
        assert intervention is not None
        assert pending is not None
        if all(loop.destination != layer for loop in intervention.loops):
            continue
        if layer == intervention.destination:
            hidden = torch.cat([hidden, pending.z_d])
        position = decoder.state.position - 1
        hidden[row] = intervention.mix(layer, hidden[row, None], pending.sources, position)[0]
    return hidden


def _advance(decoder: Decoder, new_states: Sequence[Tensor], row: int) -> None:
    """Move a decoder on by the token in this row, which now awaits its second pass."""
    decoder.tokens += 1
    decoder.state.position.add_(1)
    intervention = decoder.intervention
    if intervention is None:
        return
    z_d = new_states[intervention.destination][row, None].clone()
    sources = torch.stack([new_states[loop.source][row, None] for loop in intervention.loops])
    decoder.state.pending = Pending(z_d, decoder.stack.residual(sources))


@dataclass(frozen=True)
class _Layout:
    """Where all the rows of one step stand."""

    places: Tensor  # [rows]
    positions: Tensor  # [rows, 1]
    rotations: dict[BlockKind, tuple[Tensor, Tensor]]
    views: dict[BlockKind, View]  # These are for the places, whether a row is in them or not.

    def first(self, count: int) -> Rows:
        """Describe so many leading rows, for the blocks that only those go through."""
        places = self.places[:count]
        positions = self.positions[:count]
        slots = torch.stack([places // _PLACES, positions[:, 0]])
        rotations = {
            kind: (cos[:count], sin[:count]) if cos.ndim else (cos, sin)
            for kind, (cos, sin) in self.rotations.items()
        }
        views: dict[BlockKind, View] = {
            kind: _JointView(slots, view.span, view.mask, view.kernel, places)
            for kind, view in self.views.items()
        }
        return Rows(positions, rotations, views)


@dataclass(frozen=True)
class _JointView(View):
    """A view for rows that each belong to some answer. `slots` is [2, rows]: answer and slot."""

    places: Tensor

    def attend(
        self,
        query: Tensor,
        keys: Tensor,
        values: Tensor,
        scale: float,
        softcap: float | None = None,
        sinks: Tensor | None = None,
    ) -> Tensor:
        _, heads, _, head_width = query.shape
        by_place = query.new_zeros(_PLACES * len(keys), heads, head_width)
        by_place.index_copy_(0, self.places, query[:, :, 0])
        by_answer = by_place.view(-1, _PLACES, heads, head_width).transpose(1, 2)
        output = super().attend(by_answer, keys, values, scale, softcap, sinks)
        return output.flatten(0, 1).index_select(0, self.places)[:, None]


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
        keys, values = self.blocks[block]
        answers, positions = slots
        keys[answers, :, positions] = key[:, :, 0]
        values[answers, :, positions] = value[:, :, 0]
        return keys, values
