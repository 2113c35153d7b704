"""Gradients through a few rounds of the parallel band, in place of backpropagation through time.

z_d and z_s are the outputs of the destination and the source, and the *band* is the blocks that
lead from one to the other. A *round* runs the band on all tokens at once, mixing in the z_s of the
round before. Each round carries the gradient along one more step of the recurrence, so with enough
rounds the gradient is that of backpropagation through time.

There is no key-value cache here. Above the destination a whole window runs as *paired rows*: all
its second passes, and then all its first passes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine import Intervention, Stack
from recirc_core.engine.attention import stock_attention
from recirc_core.engine.lm_head import ROWS_AT_ONCE
from recirc_core.engine.stack import Rows
from recirc_core.jobs import Steps

# A target with this value adds nothing to the loss.
UNSCORED = -100
# Attention takes a quarter of a window's rows at a time, within these bounds.
_FEWEST_TILE_ROWS = 64
_MOST_TILE_ROWS = 256

# A stage is the embedding, a block or the mix.
Stage = Callable[[Tensor], Tensor]


@torch.enable_grad()
def backpropagate(
    stack: Stack,
    intervention: Intervention,
    ids: Tensor,
    targets: Tensor,
    rounds: int,
    recompute: bool = False,
) -> Steps[tuple[float, float]]:
    """Add the gradient of the summed loss to every weight that takes one.

    `ids` and `targets` are [batch, tokens], and the intervention has one loop. With `recompute`,
    activations are computed again in the backward pass, which saves memory.

    Return that loss and the plain model's. A loss curve needs both, because windows differ far
    more than the two losses do. The no-feedback control mixes z_d with itself, so one round is
    enough. Its curve is never shown, so its plain loss is left at zero.
    """
    stack = for_whole_windows(stack)
    tokens = ids.shape[1]
    positions = torch.arange(tokens, device=ids.device)
    plain_rows = stack.rows(0, tokens)
    paired_rows = stack.rows(0, tokens, paired=tokens)

    # Below the band, only fine-tuning has any weights that take a gradient.
    lower_chain = _Chain(recompute)
    below = range(intervention.destination + 1)
    lower_stages: list[Stage] = [stack.embed, *_blocks(stack, below, plain_rows)]
    fine_tuning = is_fine_tuning(stack)
    if fine_tuning:
        z_d = yield from lower_chain.forward(lower_stages, ids)
    else:
        z_d = yield from _without_gradient(lower_stages, ids)

    # The plain model gives the first guess of z_s, and its own loss.
    above = range(intervention.source + 1, stack.depth)
    if intervention.feeds_back:
        guess = yield from _without_gradient(_blocks(stack, intervention.band, plain_rows), z_d)
        plain = yield from _without_gradient(_blocks(stack, above, plain_rows), guess)
        plain_loss = yield from _summed_loss(stack, plain, targets)
    else:
        guess = z_d
        plain_loss = 0.0
        rounds = 1
    z_d.requires_grad_(fine_tuning)

    def mix(first_passes: Tensor) -> Tensor:
        """Start a round's paired rows. The previous round's first passes are the newest z_s."""
        z_s = stack.residual(first_passes)
        mixed = intervention.mixers[0](z_d, z_s, positions)
        return torch.cat([mixed, z_d], dim=1)

    def up_to(top: int) -> list[Stage]:
        """Make a round that ends at this block, from which only the first passes come out."""
        lower = _blocks(stack, range(intervention.destination + 1, top), paired_rows)
        return [mix, *lower, partial(stack.block, top, rows=paired_rows, cache=None, skip=tokens)]

    upper_stages = up_to(intervention.source) * (rounds - 1) + up_to(stack.depth - 1)
    upper_chain = _Chain(recompute)
    hidden = yield from upper_chain.forward(upper_stages, guess)

    loss, gradient = yield from loss_and_gradient(stack, hidden, targets)
    yield from upper_chain.backward(gradient)
    yield from lower_chain.backward(z_d.grad)
    return loss, plain_loss


def loss_and_gradient(stack: Stack, hidden: Tensor, targets: Tensor) -> Steps[tuple[float, Tensor]]:
    """Return the summed loss of the last block's states, and its gradient with respect to them.

    `hidden` is [batch, rows, width], and `targets` is [batch, rows]. The rows are taken a few at a
    time, so that few logits are ever in memory.
    """
    is_scored = targets != UNSCORED
    row_groups = hidden[is_scored].split(ROWS_AT_ONCE)
    target_groups = targets[is_scored].split(ROWS_AT_ONCE)
    total_loss = 0.0
    gradient = torch.zeros_like(hidden)
    group_gradients = []
    for rows, row_targets in zip(row_groups, target_groups, strict=True):
        states = rows.detach().requires_grad_()
        slices = list(stack.lm_head.logits_by_slice(states))
        loss, slice_gradients = _cross_entropy(slices, row_targets)
        yield 0
        torch.autograd.backward(slices, slice_gradients)
        assert states.grad is not None
        group_gradients.append(states.grad)
        total_loss += loss
        yield 0
    gradient[is_scored] = torch.cat(group_gradients)
    return total_loss, gradient


@torch.no_grad()
def _cross_entropy(slices: Sequence[Tensor], targets: Tensor) -> tuple[float, list[Tensor]]:
    """Return the summed loss of logits that come in slices, and its gradient for each slice.

    That is the probabilities, less 1 at the target. Autograd would find the same by way of five
    tensors as large as all the logits, which take longer to fill than the logits to compute.
    """
    log_totals = torch.stack([logits.logsumexp(-1) for logits in slices]).logsumexp(0)
    losses = log_totals.clone()
    gradients = []
    first_id = 0
    for logits in slices:
        columns = targets - first_id
        (rows,) = torch.where((columns >= 0) & (columns < logits.shape[1]))
        losses[rows] -= logits[rows, columns[rows]]
        gradient = (logits - log_totals[:, None]).exp_()
        gradient[rows, columns[rows]] -= 1
        gradients.append(gradient)
        first_id += logits.shape[1]
    return float(losses.sum()), gradients


def is_fine_tuning(stack: Stack) -> bool:
    """Return whether the model's own weights take a gradient. All do if the embedding does."""
    return any(weight.requires_grad for weight in stack.embed.parameters())


def for_whole_windows(stack: Stack) -> Stack:
    """Return the stack with the attention kernel that suits a whole window of paired rows."""
    if stack.device.type == "cpu":
        return replace(stack, attention=_tiled_attention)
    return stack


class _Link(NamedTuple):
    stage: Stage
    input: Tensor
    output: Tensor


class _Chain:
    """Stages that are differentiated one by one, so that the backward pass can be paused too."""

    def __init__(self, recompute: bool) -> None:
        self._recompute = recompute
        self._links: list[_Link] = []

    def forward(self, stages: Iterable[Stage], hidden: Tensor) -> Steps[Tensor]:
        """Run the stages, each in an autograd graph of its own, and return the last output."""
        for stage in stages:
            # The embedding's input is ids, which can take no gradient.
            stage_input = hidden.detach().requires_grad_(hidden.is_floating_point())
            with torch.set_grad_enabled(not self._recompute):
                hidden = stage(stage_input)
            self._links.append(_Link(stage, stage_input, hidden))
            yield 0
        return hidden.detach()

    def backward(self, gradient: Tensor | None) -> Steps[None]:
        """Carry the last output's gradient back through all the stages that have run."""
        while self._links:
            link = self._links.pop()
            output = link.stage(link.input) if self._recompute else link.output
            output.backward(gradient)
            gradient = link.input.grad
            yield 0


def _blocks(stack: Stack, indices: range, rows: Rows) -> list[Stage]:
    return [partial(stack.block, index, rows=rows, cache=None) for index in indices]


def _without_gradient(stages: Iterable[Stage], hidden: Tensor) -> Steps[Tensor]:
    for stage in stages:
        with torch.no_grad():
            hidden = stage(hidden)
        yield 0
    return hidden


@torch.no_grad()
def _summed_loss(stack: Stack, hidden: Tensor, targets: Tensor) -> Steps[float]:
    is_scored = targets != UNSCORED
    predictions = yield from stack.lm_head.predict(hidden[is_scored], targets[is_scored])
    return float(predictions.losses.sum())


def _tiled_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float
) -> Tensor:
    """Attend a tile of rows at a time, and read only the keys that the tile sees.

    Over a whole window of paired rows, the mask hides three quarters of the scores.
    """
    rows = mask.shape[1]  # With no cache, the keys are those of the rows themselves.
    tile_rows = min(max(rows // 4, _FEWEST_TILE_ROWS), _MOST_TILE_ROWS)
    if rows <= 2 * tile_rows:
        return stock_attention(query, keys, values, mask, scale)
    outputs = []
    tiles = zip(query.split(tile_rows, dim=2), mask.split(tile_rows), strict=True)
    for tile_query, tile_mask in tiles:
        is_seen = tile_mask.amax(0) == 0
        columns = is_seen.nonzero()[:, 0]
        seen_keys = keys.index_select(2, columns)
        seen_values = values.index_select(2, columns)
        seen_mask = tile_mask.index_select(1, columns)
        outputs.append(stock_attention(tile_query, seen_keys, seen_values, seen_mask, scale))
    return torch.cat(outputs, dim=2)
