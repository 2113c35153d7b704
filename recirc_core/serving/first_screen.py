"""Measuring what a model's first screen shows, where its preset lacks it.

The *first screen* is what the page opens with, and a *preset* is the stored form of it. Each part
goes into the model's `ModelInfo`, where the page finds it, and onto the disk. What can't be saved
still serves until the server stops.
"""

import logging
from collections.abc import Callable
from functools import partial

from recirc_core.data.showcase_tasks import showcase_tasks
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.showcases import recorded, seek_showcase
from recirc_core.experiments.inside.tour import tour
from recirc_core.experiments.maps.default_map import checked_later, default_map
from recirc_core.experiments.maps.starting_point import measured_start
from recirc_core.jobs import Job, Progress, relay
from recirc_core.results.presets import Preset
from recirc_core.results.record import Validated
from recirc_core.results.showcases import Showcases
from recirc_core.serving.catalog import ModelInfo
from recirc_core.settings import Strength, loops_of
from recirc_core.storage.presets import PREPARED, UNTUNED, save_preset, unmeasured_guess
from recirc_core.storage.showcases import save_showcases
from recirc_core.storage.tours import save_tour

_log = logging.getLogger(__name__)


def prepare_first_screen(context: Context, info: ModelInfo) -> Job[None]:
    """Fill in a measured setting, the tour, the heatmap and showcases."""
    if info.settings == [unmeasured_guess(info.layers)]:
        yield from _prepare_setting(context, info)
    setting = info.settings[0].setting
    if info.tour is None:
        yield from _prepare_tour(context, info)
    yield from _prepare_map(context, info, loops_of(setting)[0].strength)
    yield from _prepare_showcases(context, info)


def _prepare_setting(context: Context, info: ModelInfo) -> Job[None]:
    """Replace the guessed setting by a measured one."""
    measured = yield from measured_start(context, info.settings[0])
    info.use_settings([measured], context.provenance())
    if not info.lacks_heatmap:
        _save_preset(info)


def _prepare_tour(context: Context, info: ModelInfo) -> Job[None]:
    info.tour = yield from tour(context, as_intervention(info.tour_setting))
    _try_to_save(save_tour, info.tour)


def _prepare_showcases(context: Context, info: ModelInfo) -> Job[None]:
    """Seek a showcase on each task that has not been tried. A null is kept too, as tried."""
    showcases = info.showcases or Showcases(provenance=context.provenance())
    for task in showcase_tasks().values():
        if any(showcase.task == task.name for showcase in showcases.tried):
            continue
        try:
            showcase = yield from seek_showcase(context, task)
            showcase = yield from recorded(context, showcase)
        except InputError as error:
            _log.warning("No showcase on the task %s: %s", task.name, error)
            continue
        showcases = showcases.model_copy(update={"tried": (*showcases.tried, showcase)})
        info.showcases = showcases
        _try_to_save(save_showcases, showcases)


def _prepare_map(context: Context, info: ModelInfo, strength: Strength) -> Job[None]:
    """Make a map if there is none, or if the stored one is an estimate that fails its check.

    Such an estimate, from gradients, is what `is_unchecked_screen` calls a screen.
    """

    def show_partial_map(progress: Progress) -> Progress:
        info.heatmap = progress.so_far or info.heatmap
        return progress

    if not info.lacks_heatmap and info.heatmap and info.heatmap.is_unchecked_screen:
        checked = yield from checked_later(context, info.heatmap)
        if checked.is_failed_screen:
            strength = Strength(checked.alpha, checked.beta, checked.ramp)
            info.heatmap = None
            info.lacks_heatmap = True
        else:
            info.heatmap = checked
            _save_preset(info)
    if info.lacks_heatmap:
        info.heatmap = yield from relay(default_map(context, strength), show_partial_map)
        info.lacks_heatmap = False
        _save_preset(info)


def _save_preset(info: ModelInfo) -> None:
    """Save the map, and the setting unless that is a tuned one. The map dates them both."""
    preset = Preset(
        model=info.name,
        settings=[named for named in info.settings if named.label == UNTUNED],
        heatmap=info.heatmap,
    )
    _try_to_save(partial(save_preset, folder=PREPARED), preset)


def _try_to_save(save: Callable[[Validated], object], record: Validated) -> None:
    try:
        save(record)
    except InputError as error:
        _log.warning("%s", error)
