"""Loaded models. They load in the background, one at a time, and stay until their room is needed."""

import gc
import logging
import os
import threading
import time
from dataclasses import dataclass, field

import torch

from recirc_core.errors import InputError
from recirc_core.experiments.pace import Pace
from recirc_core.models import hardware
from recirc_core.models.checkpoints import fetch, read_config
from recirc_core.models.loading import float32_bytes, load
from recirc_core.models.model import Model

DEFAULT_BUDGET_SHARE = 0.7
# Beyond the weights: the tokenizer, and on a CPU the packed copy of a tied vocabulary projection.
OVERHEAD = 1.4
IN_USE_SECONDS = 3
_log = logging.getLogger(__name__)


@dataclass
class Slot:
    name: str
    stage: str = "Preparing"
    model: Model | None = None
    pace: Pace | None = None  # known once the model is warm
    prepared: bool = False  # whether idle time has done all that it can for it
    error: str = ""
    size: int = 0
    asked_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)
    settled: threading.Event = field(default_factory=threading.Event)


class Shelf:
    def __init__(self) -> None:
        self._room = hardware.free_memory(hardware.choose_device("auto"))
        self.budget = _owners_budget() or int(DEFAULT_BUDGET_SHARE * self._room)
        self.slots: dict[str, Slot] = {}
        self._listing, self._loading = threading.Lock(), threading.Lock()

    def ask_for(self, name: str) -> Slot:
        """The model's slot, at once. A model that failed to load is tried again."""
        with self._listing:
            if name not in self.slots or self.slots[name].error:
                self.slots[name] = Slot(name)
                threading.Thread(target=self._fill, args=[self.slots[name]], daemon=True).start()
            self.slots[name].used_at = time.monotonic()
            return self.slots[name]

    def _fill(self, slot: Slot) -> None:
        try:
            with self._loading:
                full_size = float32_bytes(read_config(slot.name))
                # Judged by the empty machine, so that a model's dtype doesn't depend on who else is visiting.
                dtype = hardware.choose_dtype("auto", full_size, self._room)
            slot.stage = "Downloading"
            fetch(slot.name)
            with self._loading:
                size = int(OVERHEAD * full_size * dtype.itemsize / 4)
                slot.stage = "Waiting for room for"
                self._make_room(size)
                slot.stage = "Loading"
                model = load(slot.name, dtype=str(dtype).removeprefix("torch."))
                _ = model.text, model.stop_ids
                slot.model, slot.size, slot.used_at = model, size, time.monotonic()
        except InputError as error:
            slot.error = str(error)
        except Exception as error:  # Whatever it was, visitors who wait for this slot must hear of it.
            _log.exception("Loading %s failed", slot.name)
            slot.error = f"{slot.name} could not be loaded: {error}"
        finally:
            slot.settled.set()

    def _make_room(self, size: int) -> None:
        while True:
            with self._listing:
                loaded = [slot for slot in self.slots.values() if slot.model]
                if not loaded or size + sum(slot.size for slot in loaded) <= self.budget:
                    return
                oldest = min(loaded, key=lambda slot: slot.used_at)
                if time.monotonic() - oldest.used_at > IN_USE_SECONDS:
                    del self.slots[oldest.name]
                    oldest.model = None
            time.sleep(0.3)  # Work in idle time lets go of a freed model after its turn.
            gc.collect()
            torch.cuda.empty_cache()


def _owners_budget() -> int | None:
    text = os.environ.get("RECIRC_MEMORY_GIB", "")
    try:
        return int(float(text) * hardware.GIB) if text else None
    except (ValueError, OverflowError):
        raise InputError(f"RECIRC_MEMORY_GIB must be a number, not {text!r}.") from None
