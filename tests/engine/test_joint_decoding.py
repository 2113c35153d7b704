"""Answers that take their steps together, against the same answers alone."""

import pytest
import torch

from recirc_core import Loops, Recirculation
from recirc_core.engine.decoding import Decoder
from recirc_core.engine.joint_decoding import JointDecoder, can_join
from recirc_core.jobs import finish
from recirc_core.models.loading import load
from tests import tiny
from tests.definition import largest_error
from tests.engine.helpers import EVERY_FAMILY, ROUNDING

STEPS = 2 * tiny.WINDOW
CAPACITY = 5 * tiny.WINDOW
# Each has a setting and the length of its prompt, which may be on either side of the window.
ANSWERS = [
    (Recirculation(5, 3, 0.7, ramp=7), 1),
    (None, 3),
    (Recirculation(4, 1, 0.6), 2 * tiny.WINDOW),
    (Loops([Recirculation(2, 0, 0.5, "convex"), Recirculation(5, 3, -0.4)]), tiny.WINDOW),
    (None, tiny.WINDOW + 1),
]


def decoder_after(model, setting, length):
    prompt = tuple(tiny.random_ids(length, seed=length))
    prefixes = model.prefix_cache(tiny.intervention_of(setting), "exact")
    output, cache = finish(prefixes.prefill([prompt], 0, wanted=1, capacity=CAPACITY))
    return Decoder(model.stack, prefixes.intervention, output, cache, length)


def step_alone(decoder, token):
    return decoder(torch.tensor([[token]]))[0]


@torch.inference_mode()
def largest_difference(model, answers):
    """Step together and alone. In each step one answer sits out, and the next steps by itself."""
    alone = [decoder_after(model, *answer) for answer in answers]
    together = [decoder_after(model, *answer) for answer in answers]
    joint = JointDecoder(together, CAPACITY)
    differences = []
    for step in range(STEPS):
        tokens = tiny.random_ids(len(answers) + 1, seed=step)[1:]
        _, by_itself, *stepping = [(step + offset) % len(answers) for offset in range(len(answers))]
        actual = [step_alone(together[by_itself], tokens[by_itself])]
        actual += joint({together[number]: tokens[number] for number in stepping})
        expected = [step_alone(alone[number], tokens[number]) for number in [by_itself, *stepping]]
        differences.append(largest_error(torch.stack(actual), torch.stack(expected)))
    return max(differences)


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_each_answer_gets_the_logits_that_it_gets_alone(family, model_of):
    assert largest_difference(model_of(family), ANSWERS) < ROUNDING


@pytest.mark.slow
def test_a_mixer_takes_part_like_any_setting(model, mixer):
    assert largest_difference(model, [(mixer, 5), *ANSWERS[1:]]) < ROUNDING


@pytest.mark.slow
@torch.inference_mode()
def test_an_answer_that_would_come_out_differently_stays_alone(model, checkpoint):
    loop = Recirculation(4, 1, 0.6)
    assert can_join(decoder_after(model, loop, 4))
    assert not can_join(decoder_after(model, Loops([loop], passes=2), 4))
    assert not can_join(decoder_after(load(checkpoint(), "cpu", "bfloat16"), loop, 4))
    assert not can_join(decoder_after(load(checkpoint("mixtral-experts"), "cpu"), loop, 4))
