"""What the page calls: run an experiment on an offered model, and use idle time to prepare first screens."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Literal

from recirc_core.engine.steps import Result, relay
from recirc_core.errors import InputError
from recirc_core.experiments.compare import check_request, compare
from recirc_core.experiments.jobs import Job, Progress, explaining_memory
from recirc_core.experiments.lab import Experiment, Lab
from recirc_core.experiments.pace import Pace, warm_up
from recirc_core.models import hardware
from recirc_core.records import Request, Run
from recirc_core.serving import owner
from recirc_core.serving.offer import Offer
from recirc_core.serving.preparation import prepare
from recirc_core.serving.shelf import Shelf, Slot
from recirc_core.serving.worker import TURN_SECONDS, Line, Worker
from recirc_core.serving.zero_gpu import ZeroGpu, comparison_seconds
from recirc_core.store import Store

IDLE_AFTER_SECONDS = 2
QUICK_PROMPT_CHARACTERS, QUICK_ANSWER_TOKENS = 4000, 256
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelState:
    phase: Literal["loading", "ready", "failed"]
    text: str


class Service:
    def __init__(self, offer: Offer) -> None:
        self.offer, self._store, self._worker = offer, Store.default(), Worker()
        self.shelf = Shelf(self._worker)
        self._zero_gpu = ZeroGpu(self.shelf, self._store) if hardware.on_zero_gpu() else None
        # On ZeroGPU every moment of computing is charged to a visitor.
        self.works_when_idle = owner.idle_work_allowed() and not self._zero_gpu
        self._last_visitor_turn = -float("inf")
        self._closed = threading.Event()

    def start(self) -> None:
        if self._zero_gpu:
            self.shelf.load_for_good(self.offer.names)
        self.shelf.ask_for(self.offer.default.name)
        if self.works_when_idle:
            threading.Thread(target=self._use_idle_time, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def compare(self, name: str, request: Request, in_bulk: bool = False) -> Job[Run]:
        """A comparison is the one job that can't resume, and a short one goes before all others."""
        layers = self.offer.card(name).layers
        check_request(request, layers)
        experiment = partial(compare, request=request)
        if self._zero_gpu:
            return self._zero_gpu.run(name, experiment, comparison_seconds(request, layers))
        short = len(request.prompt) <= QUICK_PROMPT_CHARACTERS and request.max_new_tokens <= QUICK_ANSWER_TOKENS
        return self._in_turns(name, experiment, "quick" if short and not in_bulk else "medium")

    def run(self, name: str, experiment: Experiment[Result], size: Line = "long") -> Job[Result]:
        if self._zero_gpu:
            return self._zero_gpu.run(self.offer.card(name).name, experiment, None)
        return self._in_turns(name, experiment, size)

    def _in_turns(self, name: str, experiment: Experiment[Result], size: Line) -> Job[Result]:
        self._last_visitor_turn = time.monotonic()
        slot = self.shelf.ask_for(self.offer.card(name).name)
        while not slot.settled.wait(TURN_SECONDS):
            yield Progress(loading_label(slot))

        def note(progress: Progress) -> Progress:
            slot.used_at = self._last_visitor_turn = time.monotonic()
            return progress

        return (yield from relay(self._worker.run(explaining_memory(self._when_warm(slot, experiment)), size), note))

    def pace(self, name: str) -> Pace | None:
        slot = self.shelf.slots.get(name)
        return slot.pace if slot else None

    def state(self, name: str) -> ModelState:
        slot = self.shelf.slots.get(name)
        if slot is None:
            return ModelState("ready", "It loads when it is needed.")
        if slot.error:
            return ModelState("failed", slot.error)
        if (model := slot.model) is None:
            return ModelState("loading", loading_label(slot))
        filling = self.has_more_to_show(name) and self.offer.card(name).lacks_heatmap
        where = f"Running on {hardware.describe(model.stack.device)} in {model.dtype_name}."
        return ModelState("ready", where + " Its map fills in while the server is idle." * filling)

    def has_more_to_show(self, name: str) -> bool:
        """Whether this model is still loading, or its first screen is still being prepared."""
        slot = self.shelf.slots.get(name)
        if slot is None or slot.error:
            return False
        return not slot.settled.is_set() or (self.works_when_idle and self._needs_work(slot))

    def _needs_work(self, slot: Slot) -> bool:
        return slot.model is not None and not slot.prepared

    def _when_warm(self, slot: Slot, experiment: Experiment[Result]) -> Job[Result]:
        if (model := slot.model) is None:
            raise InputError(slot.error or f"{slot.name} was unloaded to make room. Please try again.")
        if slot.pace is None:
            slot.pace = yield from warm_up(model)
        return (yield from experiment(Lab(model, self._store)))

    def _use_idle_time(self) -> None:
        while not self._closed.wait(TURN_SECONDS):
            if slot := self._most_wanted():
                try:
                    self._prepare(slot)
                except Exception as error:  # Nobody waits for this, and trying again would only fail again.
                    _log.warning("The first screen of %s could not be prepared: %s", slot.name, error)
                    slot.prepared = True

    def _most_wanted(self) -> Slot | None:
        return max(filter(self._needs_work, [*self.shelf.slots.values()]), key=lambda slot: slot.used_at, default=None)

    def _prepare(self, slot: Slot) -> None:
        """Go on until it is done or another model is wanted more. What was measured is in the cache."""
        card = self.offer.card(slot.name)
        with closing(self._worker.run(self._when_warm(slot, lambda lab: prepare(lab, card)), "idle")) as turns:
            while self._most_wanted() is slot and not self._closed.is_set():
                loading = any(not each.settled.is_set() for each in [*self.shelf.slots.values()])
                if loading or time.monotonic() - self._last_visitor_turn < IDLE_AFTER_SECONDS:
                    time.sleep(TURN_SECONDS)
                elif next(turns, None) is None:
                    slot.prepared = True


def loading_label(slot: Slot) -> str:
    return f"{slot.stage} {slot.name} ({time.monotonic() - slot.asked_at:.0f} s)"
