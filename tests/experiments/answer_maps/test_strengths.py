"""One loop at many strengths, its control, and the search for the gentlest change."""

import pytest

from recirc_core import Recirculation
from recirc_core.experiments.answer_maps import strengths
from recirc_core.experiments.answer_maps.breakdown import perplexity_changes
from recirc_core.experiments.answer_maps.posing import pose
from recirc_core.experiments.answer_maps.strengths import gentlest_change, strength_range
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.present.answer_maps import about_point, leaves_it_as_it_was, search_outcome
from recirc_core.results.answer_maps import BROKEN_PERCENT, Contrast
from recirc_core.settings import Strength
from recirc_core.storage.cache import MemoryCache
from tests import definition
from tests.experiments.answer_maps.helpers import asking, cell_at, mapped

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def measured(model):
    context = Context(model, MemoryCache())
    return finish(strength_range(context, asking(), Recirculation(4, 1, 0.33)))


def point_at(measured, alpha):
    return next(point for point in measured.points if point.alpha == alpha)


def test_a_range_has_both_signs_its_own_strength_and_the_plain_model_at_zero(measured):
    alphas = [point.alpha for point in measured.points]
    assert alphas == sorted(alphas)
    assert {-0.5, 0, 0.33, 0.5} < set(alphas)
    at_zero = point_at(measured, 0)
    assert at_zero.margin == pytest.approx(measured.plain_margin, abs=1e-4)
    assert at_zero.answer == at_zero.control_answer == measured.plain_answer
    assert at_zero.perplexity_percent == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("alpha", [-0.5, 0.33])
def test_a_point_is_that_cell_of_the_map_and_its_control_is_the_definitions(
    measured, context, stock, alpha
):
    point = point_at(measured, alpha)
    found = mapped(context, strength=Strength(alpha))
    assert point.margin == pytest.approx(found.margin_of(cell_at(found, 4, 1)), abs=1e-4)
    assert point.answer == cell_at(found, 4, 1).answer

    # With no feedback, the destination's own state is merely scaled.
    control = Recirculation(4, 1, alpha=0, beta=1 + alpha)
    probe = finish(pose(context, asking())).probe
    losses = [
        definition.losses(stock, [*probe.writing.prompt, *ids], control)[-len(ids) :].sum()
        for ids in (probe.toward, probe.against)
    ]
    assert point.control_margin == pytest.approx(float(losses[1] - losses[0]), abs=1e-3)
    assert abs(point.control_margin - point.margin) > 0.01


def test_a_changed_answer_is_told_from_a_breakdown_and_from_the_controls(measured):
    def said(**changes):
        return about_point(measured, measured.points[0].model_copy(update=changes))

    changed = {"answer": "new", "control_answer": measured.plain_answer, "perplexity_percent": 10}
    assert said(**changed).startswith("The answer changes.")
    assert "a dummy loop does that too" in said(**changed | {"control_answer": "new"})
    assert "broken down" in said(**changed | {"perplexity_percent": BROKEN_PERCENT})


def test_the_search_finds_a_change_and_no_weaker_strength_tried_has_one(context, monkeypatch):
    monkeypatch.setattr(strengths, "STRENGTHS", (0,))
    question = asking(Contrast())
    found = finish(gentlest_change(context, question))
    point = point_at(found, found.search.alpha)
    assert found.tips(point.margin)
    assert point.answer != found.plain_answer
    assert not point.is_broken

    weaker = [size for size in strengths.SEARCHED_STRENGTHS if size < abs(point.alpha)]
    for alpha in (weaker[-1], -weaker[-1]):
        assert leaves_it_as_it_was(mapped(context, question, Strength(alpha)))


def test_a_change_that_breaks_the_model_down_does_not_count(context, monkeypatch):
    def all_broken(context, loops):
        changes = yield from perplexity_changes(context, loops)
        return [BROKEN_PERCENT for _ in changes]

    monkeypatch.setattr(strengths, "perplexity_changes", all_broken)
    monkeypatch.setattr(strengths, "SEARCHED_STRENGTHS", (1.0,))
    monkeypatch.setattr(strengths, "STRENGTHS", (0,))
    found = finish(gentlest_change(context, asking(Contrast())))
    assert found.search.alpha is None
    assert search_outcome(found).startswith("None of")
