"""Reading the states inside a prefill.

A *tap* records what goes through each block. It watches the ordinary prefill on a copy of the
stack, so it costs nothing where it is not used.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.prefill import prefill
from recirc_core.engine.stack import Rows, Stack
from recirc_core.jobs import Steps


class States(NamedTuple):
    """Each block's output in both passes, as [..., layer, token, width].

    Below the destination the two are equal. At a destination, `second` is the state after mixing.
    If a token takes several extra passes, `second` is the last of them.
    """

    first: Tensor
    second: Tensor


@torch.no_grad()
def read_states(
    stack: Stack, ids: Tensor, intervention: Intervention | None, wanted: int
) -> Steps[States]:
    """Return the states of the last `wanted` tokens of `ids` [batch, tokens], by the exact band.

    They are in float32, on the CPU.
    """
    end = ids.shape[1]
    tap = _Tap(stack.depth, start=end - wanted, end=end)
    tapped = _TappedStack(**vars(stack), tap=tap)
    yield from prefill(tapped, ids, intervention, schedule=None, wanted=wanted, cache=None)
    assert tap.states
    return tap.states


class _Tap:
    """Sorts the rows that go by into first and second passes, for the positions from `start` on."""

    def __init__(self, depth: int, start: int, end: int) -> None:
        self.states: States | None = None
        self._start = start
        self._visited = torch.zeros((depth, end - start), dtype=torch.bool)

    def record(self, layer: int, output: Tensor, positions: Tensor, slots: Tensor) -> None:
        """Keep a layer's `output` [batch, rows, width], whose rows have these positions and slots.

        A *paired* row is a first pass that runs in the same call as its token's second pass, and so
        writes to a spare slot of the cache. A token's first pass is its paired row, if it has one,
        and otherwise its first visit to the layer. Its second pass is its latest unpaired row.
        """
        if self.states is None:
            batch, _, width = output.shape
            first, second = torch.empty((2, batch, *self._visited.shape, width))
            self.states = States(first, second)

        is_wanted = positions >= self._start
        rows = output[:, is_wanted].float().cpu()
        tokens = (positions[is_wanted] - self._start).cpu()
        is_paired = (slots != positions)[is_wanted].cpu()
        is_first_visit = ~is_paired & ~self._visited[layer, tokens]

        self.states.second[:, layer, tokens[~is_paired]] = rows[:, ~is_paired]
        self.states.first[:, layer, tokens[is_first_visit]] = rows[:, is_first_visit]
        self.states.first[:, layer, tokens[is_paired]] = rows[:, is_paired]
        self._visited[layer, tokens] = True


@dataclass(frozen=True, eq=False)
class _TappedStack(Stack):
    """A stack that shows its tap what enters and leaves each block."""

    tap: _Tap = field(kw_only=True)

    def block(
        self, index: int, hidden: Tensor, rows: Rows, cache: KVCache | None, skip: int = 0
    ) -> Tensor:
        # No row is skipped in the block itself, because the tap needs them all.
        output = super().block(index, hidden, rows, cache)
        positions = rows.positions[0]
        slots = rows.views[self.kinds[index]].slots
        if index > 0:
            # What enters is the output of the block below, after any mixing.
            self.tap.record(index - 1, self.residual(hidden), positions, slots)
        self.tap.record(index, self.residual(output), positions, slots)
        return output[:, skip:]
