"""What the page calls: run an experiment on an offered model, in turns or on ZeroGPU."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from recirc_core.engine.steps import Result, relay
from recirc_core.experiments.compare import check_request, compare
from recirc_core.experiments.jobs import Job, Progress, explaining_memory
from recirc_core.experiments.lab import Experiment
from recirc_core.experiments.pace import Pace
from recirc_core.experiments.score import score
from recirc_core.experiments.windows import Excerpt, on_excerpt
from recirc_core.models import hardware
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Request, Run, Score
from recirc_core.serving import owner
from recirc_core.serving.gpu_time import comparison_need
from recirc_core.serving.idle import IdleWork
from recirc_core.serving.offer import Offer
from recirc_core.serving.shelf import NoRoom, Shelf
from recirc_core.serving.worker import TURN_SECONDS, Line, Worker
from recirc_core.serving.zero_gpu import ZeroGpu
from recirc_core.settings import Prefill, Recirculation
from recirc_core.store import Store

QUICK_PROMPT_CHARACTERS, QUICK_ANSWER_TOKENS = 4000, 256
PAUSE_SECONDS = 30  # so that a visitor who is trying prompts doesn't wait for their model to load each time


@dataclass(frozen=True)
class ModelState:
    phase: Literal["loading", "ready", "failed"]
    text: str


class Service:
    def __init__(self, offer: Offer, worker: Worker | None = None) -> None:
        self.offer, self._store, self._worker = offer, Store.default(), worker or Worker()
        self.shelf = Shelf(self._worker)
        self._zero_gpu = ZeroGpu(self.shelf, self._worker, self._store) if hardware.on_zero_gpu() else None
        self._idle = IdleWork(offer, self.shelf, self._worker, self._store)
        # On ZeroGPU every moment of computing is charged to a visitor.
        self._works_when_idle = owner.idle_work_allowed() and not self._zero_gpu

    def start(self) -> None:
        if self._zero_gpu:
            self.shelf.load_for_good(self.offer.names)
        self.shelf.ask_for(self.offer.default.name)
        if self._works_when_idle:
            self._idle.start()

    def close(self) -> None:
        self._idle.close()

    def compare(self, name: str, request: Request, in_bulk: bool = False) -> Job[Run]:
        """A comparison is the one job that can't resume, and a short one goes before all others."""
        layers = self.offer.card(name).layers
        check_request(request, layers)
        experiment = partial(compare, request=request)
        short = len(request.prompt) <= QUICK_PROMPT_CHARACTERS and request.max_new_tokens <= QUICK_ANSWER_TOKENS
        line: Line = "quick" if short and not in_bulk else "medium"
        if self._zero_gpu:
            return self._zero_gpu.run(name, experiment, line, comparison_need(request, layers))
        return self._in_turns(name, experiment, line, comparing=True)

    def score(self, name: str, excerpt: Excerpt, setting: Recirculation | TrainedMixer, prefill: Prefill) -> Job[Score]:
        experiment = partial(on_excerpt, experiment=score, excerpt=excerpt, setting=setting, prefill=prefill)
        return self.run(name, experiment, "medium")

    def run(self, name: str, experiment: Experiment[Result], line: Line = "long") -> Job[Result]:
        """Any other job. If a comparison needs its model's room, it pauses and then goes on from what it has kept."""
        self.offer.card(name)
        if self._zero_gpu:
            return (yield from self._zero_gpu.run(name, experiment, line, None))
        while True:
            with suppress(NoRoom):
                return (yield from self._in_turns(name, experiment, line, comparing=False))
            while not self.shelf.holds(name) and self.shelf.others_compared_within(name, PAUSE_SECONDS):
                yield Progress("Paused while visitors use another model, since the memory holds only one")
                time.sleep(TURN_SECONDS)

    def aside(self, function: Callable[[], Result]) -> Result:
        """For long stretches of plain Python, which on another thread would hold the GIL against a timed step."""
        return self._worker.call(function)

    def _in_turns(self, name: str, experiment: Experiment[Result], line: Line, comparing: bool) -> Job[Result]:
        self._idle.give_way()
        slot = self.shelf.ask_for(name, comparing)
        while not slot.settled.wait(TURN_SECONDS):
            yield Progress(slot.loading_label())
        slot.check_loaded()

        def note(progress: Progress) -> Progress:
            slot.check_loaded()
            slot.touch(comparing)
            self._idle.give_way()
            return progress

        job = explaining_memory(slot.when_warm(experiment, self._store))
        return (yield from relay(self._worker.run(job, line), note))

    def pace(self, name: str) -> Pace | None:
        slot = self.shelf.slots.get(name)
        return slot.pace if slot else None

    def state(self, name: str) -> ModelState:
        slot = self.shelf.slots.get(name)
        if slot is None or isinstance(slot.error, NoRoom):
            return ModelState("ready", "It loads when it is needed.")
        if slot.error:
            return ModelState("failed", str(slot.error))
        if slot.model is None:
            return ModelState("loading", slot.loading_label())
        filling = self.has_more_to_show(name) and self.offer.card(name).lacks_heatmap
        return ModelState(
            "ready", f"Running on {slot.where}." + " Its map fills in while the server is idle." * filling
        )

    def has_more_to_show(self, name: str) -> bool:
        """Whether this model is still loading, or its first screen is still being prepared."""
        slot = self.shelf.slots.get(name)
        if slot is None or slot.error:
            return False
        return not slot.settled.is_set() or (self._works_when_idle and not slot.prepared)
