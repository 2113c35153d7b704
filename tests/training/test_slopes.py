"""The slopes of the screen, against finite differences of the exact method."""

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.engine import as_intervention
from recirc_core.jobs import finish
from recirc_core.models.model import token_losses
from recirc_core.models.stack_building import build_stack
from recirc_core.training import gradients
from recirc_core.training.slopes import loss_slopes
from tests import tiny
from tests.definition import largest_error

IDS = torch.tensor([tiny.random_ids(tiny.WINDOW + 4)])
STEP = 2**-10

# A pair is a source and a destination. One whose two are equal stands for the no-feedback control.
EVERY_PAIR = [
    (source, destination)
    for destination in range(tiny.LAYERS - 1)
    for source in range(destination, tiny.LAYERS)
]
# The slope at the lowest destination has come back through every block above it.
SOME_PAIRS = [(5, 0), (1, 0), (4, 2), (1, 1)]


def finite_difference(stack, source, destination, ramp):
    def loss(alpha):
        if source == destination:
            any_loop = Recirculation(destination + 1, destination, alpha, ramp=ramp)
            intervention = as_intervention(any_loop).without_feedback()
        else:
            intervention = as_intervention(Recirculation(source, destination, alpha, ramp=ramp))
        return float(finish(token_losses(stack, IDS, intervention, None)).sum())

    return (loss(STEP) - loss(-STEP)) / (2 * STEP)


def assert_slopes_are_exact(family, pairs, ramp=0):
    # A finite step could send a token to another expert, unless it goes to all of them.
    stack = build_stack(tiny.build(family, **tiny.EVERY_EXPERT).double())
    all_slopes = finish(loss_slopes(stack, IDS, ramp))
    slopes = torch.stack([all_slopes[pair] for pair in pairs])
    differences = [finite_difference(stack, *pair, ramp) for pair in pairs]
    expected = torch.tensor(differences, dtype=torch.float64)
    assert expected.abs().median() > 0.01
    assert largest_error(slopes, expected) < 2e-3 * expected.abs().max()


@pytest.mark.slow
def test_every_slope_is_the_exact_methods():
    assert_slopes_are_exact("gemma3", EVERY_PAIR)


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in tiny.CONFIGS if name != "gemma3"])
def test_slopes_are_exact_in_every_other_family(family):
    assert_slopes_are_exact(family, SOME_PAIRS)


def test_slopes_are_exact_with_a_ramp():
    assert_slopes_are_exact("gemma3", SOME_PAIRS, ramp=6)


def test_packed_weights_and_tiles_give_the_same(model, monkeypatch):
    expected = finish(loss_slopes(build_stack(tiny.build("gemma3").double()), IDS))
    monkeypatch.setattr(gradients, "_MOST_TILE_ROWS", 8)
    slopes = finish(loss_slopes(model.stack, IDS))
    assert largest_error(slopes, expected) < 1e-4 * expected.abs().max()
