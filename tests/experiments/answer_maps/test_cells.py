"""A map's cells against `compare`, and its slopes against the definition."""

import math

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.experiments.answer_maps.posing import pose
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.requests import Request
from recirc_core.settings import Strength
from recirc_core.storage.cache import MemoryCache
from tests import definition, tiny
from tests.experiments.answer_maps.helpers import STRONG, asking, cell_at, fresh_context, mapped

# These have the longest band, the shortest ones at both ends, and one with blocks on either side.
SOME_PAIRS = [(5, 0), (1, 0), (5, 4), (4, 1)]
STEP = 2**-9


def assert_cells_are_what_compare_gives(context, found, pairs):
    choices = [found.contrast.toward, found.contrast.against]
    for pair in pairs:
        cell = cell_at(found, *pair)
        request = Request(**dict(found.query), setting=found.setting_of(cell), prefill="exact")
        run = finish(run_request(context, request, choices))
        toward, against = run.choices
        plain = math.log(toward.plain_probability / against.plain_probability)
        margin = math.log(toward.recirculated_probability / against.recirculated_probability)
        assert found.plain_margin == pytest.approx(plain, abs=1e-3)
        assert found.margin_of(cell) == pytest.approx(margin, abs=1e-3)
        assert found.plain_answer == run.answers.plain.text
        assert cell.answer == run.answers.recirculated.text
    # A loop that did nothing would pass all of that.
    assert max(abs(cell_at(found, *pair).margin_change) for pair in pairs) > 0.03


@pytest.mark.slow
def test_every_cell_has_the_margin_and_the_answer_that_compare_gives(context):
    found = mapped(context)
    pairs = [(cell.source, cell.destination) for cell in found.cells]
    assert len(pairs) == 15
    assert_cells_are_what_compare_gives(context, found, pairs)
    assert len({cell.answer for cell in found.cells}) > 2


def test_the_longest_band_and_a_short_one_are_what_compare_gives(context):
    assert_cells_are_what_compare_gives(context, mapped(context), SOME_PAIRS[:2])


@pytest.mark.slow
@pytest.mark.parametrize("family", [family for family in tiny.CONFIGS if family != "gemma3"])
def test_cells_are_what_compare_gives_in_every_other_family(checkpoint, family):
    context = fresh_context(checkpoint(family))
    assert_cells_are_what_compare_gives(context, mapped(context), SOME_PAIRS)


@pytest.mark.parametrize(
    ("options", "strength"),
    [
        ({"system": "Be brief.", "answer_start": "It was"}, Strength(-0.5)),
        ({"temperature": 1.5, "seed": 7, "top_p": 0.9, "repetition_penalty": 1.3}, STRONG),
        ({}, Strength(0.6, "convex", ramp=12)),
    ],
    ids=["begun", "sampled", "convex with a ramp"],
)
@pytest.mark.slow
def test_cells_of_a_chat_prompt_are_what_compare_gives(chat_model, options, strength):
    context = Context(chat_model, MemoryCache())
    found = mapped(context, asking(**options), strength)
    assert_cells_are_what_compare_gives(context, found, [(5, 0), (4, 1)])


@pytest.mark.parametrize(("toward", "against"), [("Lisbon", "Lima"), ("Lima, Peru", "Lima")])
@pytest.mark.slow
def test_answers_that_begin_alike_are_weighed_whole(context, toward, against):
    found = mapped(context, asking(Contrast(toward=toward, against=against)))
    assert_cells_are_what_compare_gives(context, found, [(5, 0), (4, 1)])


def defined_margin(stock, probe, setting):
    """Return the margin by the cache-free definition."""

    def log_probability(continuation):
        losses = definition.losses(stock, [*probe.writing.prompt, *continuation], setting)
        return -float(losses[-len(continuation) :].sum())

    return log_probability(probe.toward) - log_probability(probe.against)


def assert_slopes_are_the_definitions(context, family, pairs, beta=1, ramp=0, **changes):
    question = asking(Contrast(toward="Oz", against="Li"), prompt="The keeper saw a boat")
    found = mapped(context, question, Strength(0, beta, ramp), measures=False)
    probe = finish(pose(context, question)).probe
    assert len(probe.writing.prompt) > tiny.WINDOW
    stock = tiny.build(family, **changes).double()

    def difference(pair):
        above, below = (Recirculation(*pair, alpha, beta, ramp) for alpha in (STEP, -STEP))
        rise = defined_margin(stock, probe, above) - defined_margin(stock, probe, below)
        return rise / (2 * STEP)

    expected = torch.tensor([difference(pair) for pair in pairs])
    slopes = torch.tensor([cell_at(found, *pair).slope for pair in pairs])
    assert expected.abs().max() > 0.05
    assert definition.largest_error(slopes, expected) < 2e-3 * expected.abs().max()


@pytest.mark.parametrize(("beta", "ramp"), [(1, 0), ("convex", 6)])
def test_slopes_are_the_definitions_finite_differences(context, beta, ramp):
    assert_slopes_are_the_definitions(context, "gemma3", SOME_PAIRS[::3], beta, ramp)


@pytest.mark.slow
@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_slopes_are_the_definitions_in_every_family(checkpoint, family):
    pairs = SOME_PAIRS if family == "gemma3" else SOME_PAIRS[::3]
    # A finite step could send a token to another expert, unless it goes to all of them.
    changes = {} if family in tiny.WITHOUT_EXPERTS else tiny.EVERY_EXPERT
    context = fresh_context(checkpoint(family, **changes))
    assert_slopes_are_the_definitions(context, family, pairs, **changes)
