"""Gradients through rounds, against exact backpropagation through time on a stock model."""

from itertools import cycle, pairwise
from typing import NamedTuple

import pytest
import torch

from recirc_core.jobs import finish
from recirc_core.models.stack_building import build_stack
from recirc_core.training import gradients
from recirc_core.training.gradients import UNSCORED, backpropagate
from tests import definition, tiny
from tests.training.helpers import intervention_with

IDS = torch.tensor(tiny.random_ids(tiny.WINDOW + 4))
# With a round for each token, the gradient is exact.
ENOUGH_ROUNDS = len(IDS)
FAMILIES = ["gemma3", "llama", "phi", "pythia", "gemma2", "qwen2", "mistral", "olmo2", "gpt2"]


class Outcome(NamedTuple):
    loss: float
    plain_loss: float
    gradient: torch.Tensor  # of the mixer's weights


def flat_gradient(module):
    return torch.cat([weight.grad.flatten() for weight in module.parameters()])


def through_rounds(stack, network, rounds, ids=IDS, recompute=False):
    network.zero_grad()
    intervention = intervention_with(network)
    steps = backpropagate(stack, intervention, ids[None, :-1], ids[None, 1:], rounds, recompute)
    loss, plain_loss = finish(steps)
    return Outcome(loss, plain_loss, flat_gradient(network))


def through_time(stock, network):
    """Leave the definition's gradient on every weight that takes one, and return the loss."""
    logits = definition.logits_with(stock, IDS[:-1].tolist(), 4, 1, definition.trained_mix(network))
    loss = torch.nn.functional.cross_entropy(logits, IDS[1:], reduction="sum")
    loss.backward()
    return loss.item()


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.slow
@pytest.mark.parametrize(("family", "variant"), list(zip(FAMILIES, cycle(tiny.VARIANTS))))
def test_more_rounds_converge_to_the_exact_gradient(family, variant):
    network = tiny.network(variant).double()
    stock = tiny.build(family).double().requires_grad_(False)
    exact_loss = through_time(stock, network)
    exact_gradient = flat_gradient(network)

    stack = build_stack(stock)
    outcomes = [through_rounds(stack, network, rounds) for rounds in (1, 2, 4, ENOUGH_ROUNDS)]
    errors = [relative_error(outcome.gradient, exact_gradient) for outcome in outcomes]
    assert all(error > next_error for error, next_error in pairwise(errors))
    assert errors[2] < errors[0] / 50
    assert errors[-1] < 1e-5  # Blocks compute their norms in float32 even here.
    assert outcomes[-1].loss == pytest.approx(exact_loss, rel=1e-6)


@pytest.mark.parametrize("recompute", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fine_tuning_gets_the_exact_gradient_of_every_block(recompute):
    network = tiny.network("constant-scalars")
    stock = tiny.build("gemma3")
    through_time(stock, network)

    ours = tiny.build("gemma3")
    stack = build_stack(ours)
    ours.requires_grad_()
    through_rounds(stack, network, ENOUGH_ROUNDS, recompute=recompute)
    gradient = flat_gradient(ours.model.layers)
    assert relative_error(gradient, flat_gradient(stock.model.layers)) < 1e-4


def test_saving_memory_or_work_changes_nothing(model, monkeypatch):
    network = tiny.network("conditional-vectors")
    ids = torch.tensor(tiny.random_ids(40))
    usual = through_rounds(model.stack, network, 2, ids)
    assert usual.plain_loss == pytest.approx(float(model.token_losses(ids, None).sum()), rel=1e-5)
    assert usual.loss != pytest.approx(usual.plain_loss, rel=1e-4)

    recomputed = through_rounds(model.stack, network, 2, ids, recompute=True)
    assert relative_error(recomputed.gradient, usual.gradient) < 1e-5

    monkeypatch.setattr(gradients, "_MOST_TILE_ROWS", 16)
    tiled = through_rounds(model.stack, network, 2, ids)
    assert relative_error(tiled.gradient, usual.gradient) < 1e-5


def test_unscored_tokens_add_no_loss(model):
    targets = IDS[None, 1:].clone()
    targets[:, :5] = UNSCORED
    intervention = intervention_with(tiny.network("constant-vectors"))
    _, plain_loss = finish(backpropagate(model.stack, intervention, IDS[None, :-1], targets, 1))
    assert plain_loss == pytest.approx(float(model.token_losses(IDS, None)[5:].sum()), rel=1e-5)
