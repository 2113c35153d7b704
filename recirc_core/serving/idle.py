"""Using the time when no visitor is computing, to prepare the first screens of loaded models."""

import logging
import threading
import time
from contextlib import closing
from functools import partial

from recirc_core.serving.offer import Offer
from recirc_core.serving.preparation import prepare
from recirc_core.serving.shelf import NoRoom, Shelf, Slot
from recirc_core.serving.worker import TURN_SECONDS, Worker
from recirc_core.store import Store

IDLE_AFTER_SECONDS = 2
_log = logging.getLogger(__name__)


class IdleWork:
    def __init__(self, offer: Offer, shelf: Shelf, worker: Worker, store: Store) -> None:
        self._offer, self._shelf, self._worker, self._store = offer, shelf, worker, store
        self._last_visitor_turn = -float("inf")
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def give_way(self) -> None:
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
        waiting = [slot for slot in [*self._shelf.slots.values()] if slot.model and not slot.prepared]
        return max(waiting, key=lambda slot: slot.used_at, default=None)

    def _prepare(self, slot: Slot) -> None:
        """Go on until it is done or another model is wanted more. What was measured is in the cache."""
        job = slot.when_warm(partial(prepare, card=self._offer.card(slot.name)), self._store)
        with closing(self._worker.run(job, "idle")) as turns:
            while self._most_wanted() is slot and not self._closed.is_set():
                loading = any(not each.settled.is_set() for each in [*self._shelf.slots.values()])
                if loading or time.monotonic() - self._last_visitor_turn < IDLE_AFTER_SECONDS:
                    time.sleep(TURN_SECONDS)
                elif next(turns, None) is None:
                    slot.prepared = True
