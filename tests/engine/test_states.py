"""The states that taps read, against the definition."""

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.engine import as_intervention, read_states
from recirc_core.jobs import finish
from tests import definition, tiny
from tests.definition import largest_error
from tests.engine.helpers import EVERY_FAMILY, assert_same_states, chunks_of

STRONG = Recirculation(4, 1, 0.6, "convex", 3)
IDS = tiny.random_ids(2 * tiny.WINDOW + 2)


def last_states(model, intervention, wanted):
    """Return both passes' states [layer, token, width] for the last tokens."""
    first, second = finish(read_states(model.stack, model.tensor(IDS), intervention, wanted))
    return first[0], second[0]


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_both_passes_follow_the_definition(family, model_of, stock_of):
    states = model_of(family).states(IDS, STRONG)
    streams = 4 if family == "gemma3n" else 1
    assert states.first.shape == (tiny.LAYERS, len(IDS), streams * 32)
    assert states.second.dtype == torch.float32
    assert torch.equal(states.first[0], states.second[0])
    for layer in range(STRONG.destination, tiny.LAYERS):
        assert largest_error(states.first[layer], states.second[layer]) > 0.1
    expected = definition.states(stock_of(family), IDS, 4, 1, definition.fixed_mix(STRONG))
    assert_same_states(states, expected)


@pytest.mark.slow
def test_with_a_mixer(model, stock, mixer):
    expected = definition.states(stock, IDS, 4, 1, definition.trained_mix(mixer.network))
    assert_same_states(model.states(IDS, mixer), expected)


@pytest.mark.parametrize(
    ("source", "destination", "wanted"), [(5, 0, 1), (1, 0, 7), (5, 4, len(IDS)), (3, 2, 11)]
)
def test_a_window_at_any_pair_and_across_chunks(model, stock, source, destination, wanted):
    setting = Recirculation(source, destination, 0.9)
    with chunks_of(6):
        states = last_states(model, as_intervention(setting), wanted)
    mix = definition.fixed_mix(setting)
    first, second = definition.states(stock, IDS, source, destination, mix)
    assert_same_states(states, (first[:, -wanted:], second[:, -wanted:]))


def test_the_plain_model_has_one_pass(model, stock):
    expected = definition.states(stock, IDS, 4, 1, mix=lambda *_: (0, 1))
    assert_same_states(model.states(IDS, None), expected)


def test_the_control_only_scales_the_destination(model, stock):
    control = as_intervention(Recirculation(4, 1, 0.6)).without_feedback()
    expected = definition.states(stock, IDS, 4, 1, mix=lambda *_: (0, 1.6))
    assert_same_states(last_states(model, control, len(IDS)), expected)
