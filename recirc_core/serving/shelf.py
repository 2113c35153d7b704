"""Loaded models. They load in the background, one at a time, and stay until their room is needed."""

import gc
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from transformers import PreTrainedConfig

from recirc_core.engine.steps import Result, finish, relay
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.experiments.lab import Experiment, Lab
from recirc_core.experiments.pace import Pace, warm_up
from recirc_core.models import hardware
from recirc_core.models.checkpoints import fetch, read_config
from recirc_core.models.loading import choose_precision, loading
from recirc_core.models.model import Model
from recirc_core.serving import owner
from recirc_core.serving.worker import Worker
from recirc_core.store import Store

DEFAULT_BUDGET_SHARE = 0.7
OVERHEAD = 1.15  # for the tokenizer and the kernels' own buffers
IN_USE_SECONDS, LONGEST_WAIT_FOR_ROOM_SECONDS = 3, 20
_LOADING = Progress("Loading")
_log = logging.getLogger(__name__)


@dataclass
class Slot:
    name: str
    stage: str = "Preparing"
    model: Model | None = None
    pace: Pace | None = None  # known once the model is warm
    prepared: bool = False  # whether idle time has done all that it can for it
    error: str = ""
    where: str = ""  # the device and the dtype, in words
    size: int = 0
    asked_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)
    settled: threading.Event = field(default_factory=threading.Event)

    def loading_label(self) -> str:
        return f"{self.stage} {self.name} ({time.monotonic() - self.asked_at:.0f} s)"

    def when_warm(self, experiment: Experiment[Result], store: Store) -> Job[Result]:
        if (model := self.model) is None:
            raise InputError(self.error or f"{self.name} was unloaded to make room. Please try again.")
        if self.pace is None:
            self.pace = yield from warm_up(model)
        return (yield from experiment(Lab(model, store)))


class Shelf:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._sealed, self._device = worker, False, hardware.choose_device("auto")
        self._room = sum(hardware.gpu_rooms().values()) or hardware.free_memory(self._device)
        self.budget = int((owner.memory_gib() or 0) * hardware.GIB or DEFAULT_BUDGET_SHARE * self._room)
        self.slots: dict[str, Slot] = {}
        self._listing, self._loading = threading.Lock(), threading.Lock()

    def load_for_good(self, names: Sequence[str]) -> None:
        """On this thread, now and never again, as ZeroGPU requires."""
        self._sealed = True
        for name in names:
            self._fill(self.slots.setdefault(name, Slot(name)))
            self._room -= self.slots[name].size

    def ask_for(self, name: str) -> Slot:
        """The model's slot, at once. A model that failed to load is tried again."""
        with self._listing:
            if not self._sealed and (name not in self.slots or self.slots[name].error):
                self.slots[name] = Slot(name)
                threading.Thread(target=self._fill, args=[self.slots[name]], daemon=True).start()
            self.slots[name].used_at = time.monotonic()
            return self.slots[name]

    def _fill(self, slot: Slot) -> None:
        try:
            config = read_config(slot.name)
            # Sizing patches torch for a moment, as loading does, so it too takes a turn.
            # It goes by the empty machine, so that a model's dtype doesn't depend on who else is visiting.
            dtype, size = self._run(_sizing(config, self._device, self._room))
            slot.stage = "Downloading"
            fetch(slot.name)
            with self._loading:
                if not self._sealed:
                    slot.stage = "Waiting for room for"
                    self._make_room(size)
                slot.stage = "Loading"
                model, slot.where = self._run(_readying(slot.name, dtype))
                slot.model, slot.size, slot.used_at = model, size, time.monotonic()
        except InputError as error:
            slot.error = str(error)
        except Exception as error:  # Whatever it was, visitors who wait for this slot must hear of it.
            _log.exception("Loading %s failed", slot.name)
            slot.error = f"{slot.name} could not be loaded: {error}"
        finally:
            slot.settled.set()

    def _run(self, job: Job[Result]) -> Result:
        return finish(job if self._sealed else self._worker.run(job, "loading"))

    def _make_room(self, size: int) -> None:
        deadline = time.monotonic() + LONGEST_WAIT_FOR_ROOM_SECONDS
        while True:
            with self._listing:
                loaded = [slot for slot in self.slots.values() if slot.model]
                if not loaded or size + sum(slot.size for slot in loaded) <= self.budget:
                    return
                oldest = min(loaded, key=lambda slot: slot.used_at)
                if time.monotonic() - oldest.used_at > IN_USE_SECONDS:
                    del self.slots[oldest.name]
                    oldest.model = None
                elif time.monotonic() > deadline:
                    raise InputError(
                        "The server is busy: its memory is taken by a model in use. Please try again later."
                    )
            time.sleep(0.3)  # Work in idle time lets go of a freed model after its turn.
            gc.collect()
            torch.cuda.empty_cache()


def _sizing(config: PreTrainedConfig, device: torch.device, room: int) -> Job[tuple[torch.dtype, int]]:
    yield _LOADING
    dtype, size = choose_precision(config, device, "auto", room)
    return dtype, int(OVERHEAD * size)


def _readying(name: str, dtype: torch.dtype) -> Job[tuple[Model, str]]:
    model = yield from relay(loading(name, "auto", hardware.dtype_name(dtype)), lambda _: _LOADING)
    yield _LOADING
    _ = model.text, model.stop_ids, model.checkpoint.digest
    return model, f"{hardware.describe(model.stack.device)} in {model.dtype_name}"
