"""The slope in alpha, at zero, of a loss or a margin, for every pair of layers at once.

z_s and z_d are the outputs of a pair's source and destination.

At alpha zero both passes are the plain one, and what comes round the loop a second time is of
second order. So if g is the gradient at the destination's second pass, then a pair's slope
is the sum over tokens of g · z_s * |z_d| / |z_s|. One backward pass gives g at every destination.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recirc_core.engine import Stack, plain_outputs
from recirc_core.engine.mixing import at_least_float32
from recirc_core.jobs import Steps
from recirc_core.training.gradients import for_whole_windows, loss_and_gradient

# This takes the last block's output [1, tokens, width], and gives a quantity's gradient there.
Objective = Callable[[Tensor], Steps[Tensor]]


def loss_slopes(stack: Stack, ids: Tensor, ramp: int = 0) -> Steps[Tensor]:
    """Return the slopes of the summed loss of `ids` [1, tokens], as [source, destination].

    The diagonal, where z_d is its own source, holds the slopes of the no-feedback control.
    """

    def summed_loss(hidden: Tensor) -> Steps[Tensor]:
        _, gradient = yield from loss_and_gradient(stack, hidden, ids[:, 1:])
        return gradient

    return _slopes(stack, ids[:, :-1], summed_loss, ramp)


class Term(NamedTuple):
    """The log-probability of `token` as it is predicted at `position`, times a weight."""

    position: int
    token: int
    weight: float


def log_probability_slopes(
    stack: Stack, ids: Tensor, terms: Sequence[Term], ramp: int = 0
) -> Steps[Tensor]:
    """Do as `loss_slopes` does, for the sum of these terms on the text `ids` [1, tokens]."""
    positions, tokens, weights = (list(column) for column in zip(*terms, strict=True))

    def weighted_sum(hidden: Tensor) -> Steps[Tensor]:
        states = hidden.detach().requires_grad_()
        log_probabilities = stack.lm_head.logits(states[0, positions]).log_softmax(-1)
        chosen = log_probabilities[range(len(terms)), tokens]
        yield 0
        (gradient,) = torch.autograd.grad(chosen @ chosen.new_tensor(weights), states)
        return gradient

    return _slopes(stack, ids, weighted_sum, ramp)


@torch.enable_grad()
def _slopes(stack: Stack, ids: Tensor, objective: Objective, ramp: int) -> Steps[Tensor]:
    tokens = ids.shape[1]
    depth = stack.depth
    outputs = yield from _all_plain_outputs(stack, ids)
    first_pass_gradient = yield from objective(outputs[depth - 1])
    # This is z_s / |z_s| for every source, as [layer, token, width].
    sources = torch.cat([stack.residual(output) for output in outputs.values()])
    directions = nn.functional.normalize(at_least_float32(sources), dim=-1)
    ramp_factors = _ramp_factors(tokens, ramp, stack.device)

    stack = for_whole_windows(stack)
    rows = stack.rows(0, tokens, paired=tokens)
    # The second passes come first. Nothing is read out from them, so their gradient starts at zero.
    gradient = torch.cat([torch.zeros_like(first_pass_gradient), first_pass_gradient], dim=1)
    slopes = directions.new_zeros(depth, depth)
    for destination in reversed(range(depth - 1)):
        # Each block runs again just before its backward pass, so that only its own activations
        # are in memory.
        z_d = outputs[destination]
        both_passes = z_d.repeat(1, 2, 1).requires_grad_()
        block_output = stack.block(destination + 1, both_passes, rows, cache=None)
        yield 0
        (gradient,) = torch.autograd.grad(block_output, both_passes, gradient)

        second_pass_gradient = stack.residual(gradient[0, :tokens])
        z_d_norms = at_least_float32(sources[destination]).norm(dim=-1, keepdim=True)
        scaled = second_pass_gradient * z_d_norms * ramp_factors
        slopes[destination:, destination] = directions[destination:].flatten(1) @ scaled.flatten()
        yield 2 * tokens
    return slopes


def slope_work(depth: int) -> int:
    """Return the work that `loss_slopes` reports for each token."""
    return depth + 2 * (depth - 1)


@torch.no_grad()
def _all_plain_outputs(stack: Stack, ids: Tensor) -> Steps[dict[int, Tensor]]:
    return (yield from plain_outputs(stack, ids, range(stack.depth)))


def _ramp_factors(tokens: int, ramp: int, device: torch.device) -> Tensor | int:
    """Return the share of alpha that each token gets, as [tokens, 1], or just 1 with no ramp.

    The share grows from 0 to 1 over the first `ramp` tokens.
    """
    if not ramp:
        return 1
    positions = torch.arange(tokens, device=device)
    return (positions / ramp).clamp(max=1)[:, None]
