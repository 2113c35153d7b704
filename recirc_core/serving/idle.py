"""Using the time when no visitor is computing, to prepare the first screens of loaded models.

A *first screen* is the setting, map, tour and showcases that a model's page opens with.
"""

import logging
import math
import threading
import time
from contextlib import closing
from functools import partial

from recirc_core.serving.catalog import Catalog
from recirc_core.serving.first_screen import prepare_first_screen
from recirc_core.serving.model_pool import ModelPool
from recirc_core.serving.scheduler import Scheduler
from recirc_core.serving.slot import NoRoom, Slot
from recirc_core.storage.cache import DiskCache

IDLE_AFTER_SECONDS = 2
_log = logging.getLogger(__name__)


class IdleWork:
    """A thread that has the scheduler's worker prepare, a turn at a time, while nobody computes.

    The thread sleeps on the pool's condition, which also guards `_is_closed`. Any other thread may
    call the public methods.
    """

    def __init__(
        self, catalog: Catalog, pool: ModelPool, scheduler: Scheduler, cache: DiskCache
    ) -> None:
        self._catalog = catalog
        self._pool = pool
        self._scheduler = scheduler
        self._cache = cache
        self._last_visitor_turn = -math.inf
        self._is_closed = False

    def start(self) -> None:
        threading.Thread(target=self._prepare_all, daemon=True).start()

    def close(self) -> None:
        with self._pool.changed:
            self._is_closed = True
            self._pool.changed.notify_all()

    def postpone(self) -> None:
        """Note that a visitor is computing."""
        self._last_visitor_turn = time.monotonic()

    def _prepare_all(self) -> None:
        while slot := self._wait_for_unprepared_model():
            try:
                self._prepare(slot)
            except NoRoom:
                continue
            except Exception as error:
                # Nobody waits for this, and trying again would only fail again.
                _log.warning("The first screen of %s could not be prepared: %s", slot.name, error)
                slot.prepared = True

    def _prepare(self, slot: Slot) -> None:
        """Go on until this model is done or another is wanted more. The cache keeps the work."""
        spec = partial(prepare_first_screen, info=self._catalog.info(slot.name))
        job = slot.job(spec, self._cache)
        with closing(self._scheduler.run(job, "idle")) as turns:
            while self._wait_until_idle(slot):
                try:
                    next(turns)
                except StopIteration:
                    slot.prepared = True

    def _wait_for_unprepared_model(self) -> Slot | None:
        """Return the model to prepare next, or None once the service is closed."""
        with self._pool.changed:
            while not self._is_closed:
                if slot := self._most_wanted():
                    return slot
                self._pool.changed.wait()
            return None

    def _wait_until_idle(self, slot: Slot) -> bool:
        """Wait while anything loads or computes. Return whether to go on with this model."""
        with self._pool.changed:
            while not self._is_closed and self._most_wanted() is slot:
                seconds_to_wait = self._last_visitor_turn + IDLE_AFTER_SECONDS - time.monotonic()
                if self._pool.is_loading():
                    self._pool.changed.wait()
                elif seconds_to_wait > 0:
                    self._pool.changed.wait(seconds_to_wait)
                else:
                    return True
            return False

    def _most_wanted(self) -> Slot | None:
        """Return the most recently used of the loaded models that are not yet prepared."""
        unprepared = [slot for slot in self._pool.all_slots() if slot.model and not slot.prepared]
        return max(unprepared, key=lambda slot: slot.used_at, default=None)
