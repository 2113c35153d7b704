"""What a model's page opens on: a screen only if it passes its check, and a measured setting."""

from unittest import mock

import pytest
from scipy.stats import spearmanr

from recirc_core import Recirculation
from recirc_core.data.dataset import TUNING_PASSAGES
from recirc_core.data.windows import Cutter
from recirc_core.experiments.context import Context
from recirc_core.experiments.maps import starting_point, sweep
from recirc_core.experiments.maps.default_map import default_map
from recirc_core.experiments.maps.screen import screen_map
from recirc_core.experiments.maps.screen_check import check_screen
from recirc_core.jobs import finish
from recirc_core.models import every_pair
from recirc_core.present.summaries.maps import sweep_summary
from recirc_core.results.presets import Preset
from recirc_core.results.stored_settings import NamedSetting
from recirc_core.serving.catalog import FALLBACK, ModelInfo
from recirc_core.serving.first_screen import prepare_first_screen
from recirc_core.settings import Strength
from recirc_core.storage.cache import MemoryCache
from recirc_core.storage.presets import PREPARED, SAVED, preset_for, save_preset, unmeasured_guess
from recirc_core.storage.tours import stored_tour
from recirc_core.ui.features.maps import map_entry
from recirc_core.ui.results.drawing import draw_view
from tests import tiny
from tests.experiments.helpers import predictable_windows, reports_and_result

# The tiny model's loss is nearly straight up to the first, and far from it at the second.
GENTLE = Strength(0.02)
VIOLENT = Strength(1.0, "convex")


@pytest.fixture(scope="module")
def context(model):
    """The tests share a cache, since they map the same text at the same strengths."""
    return Context(model, MemoryCache())


@pytest.fixture(autouse=True)
def windows(model, monkeypatch):
    """A short text, which takes the place of the one that a default map reads."""
    short = Cutter(model, TUNING_PASSAGES, 16).from_start(32, spread=True)
    monkeypatch.setattr(sweep, "quick_windows", lambda *_: short)
    monkeypatch.setattr("recirc_core.experiments.maps.default_map.quick_windows", lambda *_: short)
    monkeypatch.setattr(starting_point, "DEFAULT_SWEEP_TOKENS", 140)
    return short


def after_idle_work(context, name):
    """Do a model's idle work, but for tour and showcases, and read its preset as a server would."""
    info = ModelInfo(name)
    with (
        mock.patch("recirc_core.serving.catalog.stored_tour"),
        mock.patch("recirc_core.serving.first_screen.showcase_tasks", dict),
    ):
        info.read_preset()
        finish(prepare_first_screen(context, info))
    return ModelInfo(name)


def drawn(heatmap):
    return draw_view(map_entry("", tiny.LAYERS, heatmap), heatmap, settings=[])


def by_pair(cells, field):
    return {(cell.source, cell.destination): getattr(cell, field) for cell in cells}


@pytest.mark.slow
def test_the_check_compares_the_screens_slopes_with_measured_cells(context, windows):
    check = finish(check_screen(context, windows, VIOLENT))
    pairs = every_pair(tiny.LAYERS, VIOLENT)
    cells = finish(sweep.measure_cells(context, windows, pairs, "auto", stop_early=False)).cells
    measured = by_pair(cells, "change_percent")
    assert by_pair(check.cells, "measured_percent") == pytest.approx(measured, abs=1e-3)

    slopes = by_pair(finish(screen_map(context, windows, VIOLENT)).screen.cells, "slope_percent")
    expected = spearmanr([slopes[pair] for pair in measured], list(measured.values())).statistic
    assert check.correlation == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strength", "words"), [(GENTLE, "passed its check"), (VIOLENT, "failed its check")]
)
def test_whoever_asks_for_a_screen_gets_it_and_is_told_how_its_check_came_out(
    context, strength, words
):
    screened = finish(sweep.quick_screen(context, TUNING_PASSAGES, strength))
    assert len(screened.screen.cells) == 15
    assert words in str(sweep_summary(screened)).splitlines()[0]
    assert words in drawn(screened)


def test_too_few_cells_pass_no_check(context, windows):
    check = finish(check_screen(context, windows, GENTLE, stride=2))
    assert len(check.cells) == 3
    assert not check.passed


def test_the_default_map_is_a_screen_where_that_passes(context):
    assert finish(default_map(context, GENTLE)).screen.check.passed


@pytest.mark.slow
def test_the_default_map_is_measured_where_the_screen_fails_and_never_shows_that_screen(context):
    reports, result = reports_and_result(default_map(context, VIOLENT))
    assert result.screen is None
    assert len(result.cells) == 15
    assert {report.so_far.screen for report in reports if report.so_far} == {None}


@pytest.mark.slow
def test_an_unchecked_screen_that_idle_time_made_is_made_again(context, windows, checkpoint):
    unchecked = finish(screen_map(context, windows, GENTLE))
    save_preset(Preset(model=checkpoint(), heatmap=unchecked), PREPARED)
    assert ModelInfo(checkpoint()).heatmap is None
    assert after_idle_work(context, checkpoint()).heatmap.screen.check.passed


@pytest.mark.slow
@pytest.mark.parametrize("strength", [GENTLE, VIOLENT])
def test_the_owners_unchecked_screen_opens_whole_until_it_is_checked_or_replaced(
    context, windows, checkpoint, strength
):
    unchecked = finish(screen_map(context, windows.first(1), strength))
    named = NamedSetting(label="Mine", setting=Recirculation(4, 1, 0.1), origin="", published=False)
    save_preset(Preset(model=checkpoint(), settings=[named], heatmap=unchecked), SAVED)
    assert ModelInfo(checkpoint()).heatmap == unchecked
    assert "has not been checked" in drawn(unchecked)

    heatmap = after_idle_work(context, checkpoint()).heatmap
    if strength == GENTLE:
        assert heatmap.screen.cells == unchecked.screen.cells
        assert heatmap.screen.check.passed
    else:
        assert heatmap.screen is None
        assert (len(heatmap.cells), heatmap.alpha) == (15, VIOLENT.alpha)


def test_the_screen_that_ships_passed_its_check():
    assert preset_for(FALLBACK, 30).heatmap.screen.check.passed


@pytest.mark.parametrize("rounding", [None, 0.1])
def test_a_tour_that_was_prepared_in_bfloat16_stands_only_if_it_counts_the_rounding(
    checkpoint, rounding
):
    def in_bfloat16(record, **changes):
        provenance = record.provenance.model_copy(update={"dtype": "bfloat16"})
        return record.model_copy(update={"provenance": provenance, **changes})

    shipped = preset_for(FALLBACK, 30)
    tour = stored_tour(FALLBACK, shipped.settings[1].setting, None)
    tour = in_bfloat16(tour, change=tour.change.model_copy(update={"rounding_percent": rounding}))
    with mock.patch("recirc_core.serving.catalog.stored_tour", return_value=tour):
        assert bool(ModelInfo(checkpoint()).tour) == bool(rounding)


@pytest.mark.slow
def test_the_untuned_starting_point_is_measured_and_kept(context, checkpoint):
    (start,) = after_idle_work(context, checkpoint()).settings
    assert start.setting == unmeasured_guess(tiny.LAYERS).setting
    assert "shows no harm" in start.origin
    assert "too short" not in start.origin


@pytest.mark.slow
def test_a_starting_point_that_harms_is_weakened(context):
    ruinous = Recirculation(5, 0, 1.0, "convex")
    guess = unmeasured_guess(tiny.LAYERS).model_copy(update={"setting": ruinous})
    with mock.patch.object(Cutter, "from_start", return_value=predictable_windows(context.model)):
        start = finish(starting_point.measured_start(context, guess))
    assert start.setting.alpha <= 0.04
