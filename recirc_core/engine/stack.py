"""A model's blocks, called one by one. Each call brings its own positions and cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from recirc_core.engine.attention import (
    AttentionKernel,
    KVCache,
    View,
    span_to_read,
    stock_attention,
    visibility,
)
from recirc_core.engine.lm_head import LMHead


@dataclass(frozen=True, eq=False)
class BlockKind:
    """What sets a model's local blocks apart from its global ones."""

    window: int | None  # the sliding window, in tokens
    queries_per_key: int  # how many query heads share one key head
    # This takes any tensor of the model's dtype, and positions. It returns their cosines and sines.
    rotary: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Rows:
    """Where some rows stand in the text, and what they attend to. All blocks share it."""

    positions: Tensor  # [1, rows], or in a padded batch [batch, rows]
    rotations: dict[BlockKind, tuple[Tensor, Tensor]]
    views: dict[BlockKind, View]


@dataclass(frozen=True, eq=False)
class Stack:
    """The parts of a model. It keeps nothing about a request, so requests can take turns on it."""

    embed: nn.Module
    blocks: Sequence[nn.Module]
    kinds: Sequence[BlockKind]  # one for each block
    lm_head: LMHead
    # A state begins with `width` numbers of residual stream, and only those are mixed. In a few
    # families a token carries more from block to block, which makes up its `state_width`.
    width: int
    state_width: int
    slot_width: int  # how many numbers one token's keys and values take, over all blocks
    device: torch.device
    dtype: torch.dtype
    attention: AttentionKernel = stock_attention
    # A spread model lies on several devices, and each part hands its output back to `device`.
    spread: bool = False
    # Fused blocks, in models/cpu, compute what transformers' blocks do, but faster. They also spare
    # the work for rows whose output nobody reads.
    fused: bool = False
    # In a mixture of experts, the smallest error in a state can send its token to another expert.
    has_experts: bool = False

    @property
    def depth(self) -> int:
        return len(self.blocks)

    def residual(self, states: Tensor) -> Tensor:
        """Return the part of these states that can serve as a source."""
        return states[..., : self.width]

    def rows(self, start: int, count: int, paired: int = 0) -> Rows:
        """Describe a row for each of `count` positions from `start` on, and then the paired rows.

        The last `paired` of those positions each get a paired row for their first pass.
        """
        end = start + count
        slots = torch.arange(start, end + paired, device=self.device)
        positions = torch.where(slots < end, slots, slots - paired) if paired else slots
        return self.rows_at(positions, slots, earliest=start, slot_limit=end + paired)

    def rows_at(
        self,
        positions: Tensor,
        slots: Tensor,
        earliest: int | None,
        slot_limit: int,
        padding: Tensor | None = None,
    ) -> Rows:
        """Describe rows whose positions and slots are given as tensors of [rows].

        `earliest` and `slot_limit` only spare the reading of masked slots: see `span_to_read`.

        In a batch of texts of several lengths, each begins after its `padding` [batch, 1] of empty
        slots, so that all end together. `positions` then count those slots too.
        """
        zero = torch.zeros((), dtype=self.dtype, device=self.device)
        in_own_text = positions[None] if padding is None else positions - padding
        rotations = {}
        views = {}
        for kind in set(self.kinds):
            span = span_to_read(positions, kind.window, earliest, slot_limit)
            visible = visibility(positions, slots, span, kind.window, padding)
            mask = torch.where(visible, zero, -torch.inf).tile(kind.queries_per_key, 1)
            views[kind] = View(slots, span, mask, self.attention)
            rotations[kind] = kind.rotary(zero, in_own_text)
        return Rows(in_own_text, rotations, views)

    def block(
        self, index: int, hidden: Tensor, rows: Rows, cache: KVCache | None, skip: int = 0
    ) -> Tensor:
        """Take `hidden` [batch, rows, width] through one block.

        The first `skip` rows only leave their keys and values, and are missing from the output.
        With no cache the rows must start at position zero, and gradients can flow.
        """
        block = self.blocks[index]
        kind = self.kinds[index]
        rotation = rows.rotations[kind]
        for_attention = (index, rows.views[kind], cache)
        if self.fused:
            return cast(Tensor, block.forward(hidden, rotation, for_attention, skip))
        output: Tensor = block(
            hidden,
            position_ids=rows.positions,
            position_embeddings=rotation,
            attention_mask=None,
            recirculation=for_attention,
        )
        return output[:, skip:]

    def run(self, blocks: range, hidden: Tensor, rows: Rows, cache: KVCache | None) -> Tensor:
        """Take `hidden` [batch, rows, width] through these blocks in turn."""
        for index in blocks:
            hidden = self.block(index, hidden, rows, cache)
        return hidden
