"""Using the time when no visitor is computing, to prepare the first screens of loaded models."""

import logging
import threading
import time
from contextlib import closing
from functools import partial

from recirc_core.data import TUNING_PASSAGES
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Context
from recirc_core.experiments.compare import run_request
from recirc_core.experiments.examples import opening_request
from recirc_core.experiments.inside.tour import save_tour, tour
from recirc_core.experiments.screen import screenable
from recirc_core.experiments.sweep import quick_screen
from recirc_core.jobs import Job, Progress, relay
from recirc_core.serving.catalog import Catalog, ModelInfo
from recirc_core.serving.model_pool import ModelPool, NoRoom, Slot
from recirc_core.serving.scheduler import TURN_SECONDS, Scheduler
from recirc_core.settings import loops_of
from recirc_core.storage import DiskCache, Preset, save_preset
from recirc_core.storage.presets import PREPARED

IDLE_AFTER_SECONDS = 2
_log = logging.getLogger(__name__)


class IdleWork:
    def __init__(self, catalog: Catalog, pool: ModelPool, scheduler: Scheduler, cache: DiskCache) -> None:
        self._catalog, self._pool, self._scheduler, self._cache = catalog, pool, scheduler, cache
        self._last_visitor_turn = -float("inf")
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def postpone(self) -> None:
        self._last_visitor_turn = time.monotonic()

    def _watch(self) -> None:
        while not self._closed.wait(TURN_SECONDS):
            if slot := self._most_wanted():
                try:
                    self._prepare(slot)
                except NoRoom:
                    continue
                except Exception as error:  # Nobody waits for this, and trying again would only fail again.
                    _log.warning("The first screen of %s could not be prepared: %s", slot.name, error)
                    slot.prepared = True

    def _most_wanted(self) -> Slot | None:
        waiting = [slot for slot in [*self._pool.slots.values()] if slot.model and not slot.prepared]
        return max(waiting, key=lambda slot: slot.used_at, default=None)

    def _prepare(self, slot: Slot) -> None:
        """Go on until it is done or another model is wanted more. What was measured is in the cache."""
        job = slot.when_warm(partial(prepare_first_screen, info=self._catalog.info(slot.name)), self._cache)
        with closing(self._scheduler.run(job, "idle")) as turns:
            while self._most_wanted() is slot and not self._closed.is_set():
                loading = any(not each.settled.is_set() for each in [*self._pool.slots.values()])
                if loading or time.monotonic() - self._last_visitor_turn < IDLE_AFTER_SECONDS:
                    time.sleep(TURN_SECONDS)
                elif next(turns, None) is None:
                    slot.prepared = True


def prepare_first_screen(context: Context, info: ModelInfo) -> Job[None]:
    """What the model's preset lacks: an example, the tour, then a screened map."""

    def show(progress: Progress) -> Progress:
        info.heatmap = progress.so_far or info.heatmap
        return progress

    def save() -> None:
        heatmap = None if info.lacks_heatmap else info.heatmap
        try:
            save_preset(Preset(model=info.name, heatmap=heatmap, example=info.example), PREPARED)
        except InputError as error:
            _log.warning("%s", error)

    setting = info.settings[0].setting
    if info.example is None:
        info.example = yield from run_request(context, opening_request(info.chats, setting))
        save()
    if info.tour is None:
        info.tour = yield from tour(context, as_intervention(info.tour_setting))
        try:
            save_tour(info.tour)
        except InputError as error:
            _log.warning("%s", error)
    if info.lacks_heatmap:
        job = quick_screen(context, TUNING_PASSAGES, screenable(loops_of(setting)[0].strength))
        info.heatmap, info.lacks_heatmap = (yield from relay(job, show)), False
        save()
