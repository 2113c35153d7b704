"""One model's entry in the pool, from the first request for it until it is unloaded."""

import copy
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from recirc_core.errors import Busy, InputError
from recirc_core.experiments.context import Context, JobSpec
from recirc_core.jobs import Job, Progress, Result
from recirc_core.models import Model, hardware
from recirc_core.models.decoding_group import DecodingGroup
from recirc_core.models.prefix_store import PrefixStore
from recirc_core.models.throughput import Throughput, warm_up
from recirc_core.serving.scheduler import TURN_SECONDS
from recirc_core.storage.cache import DiskCache

MEMORY_IS_TAKEN = (
    "The server is busy: its memory is taken by another model. "
    "Your input is kept: please try again later."
)


class NoRoom(Busy):
    """The model is not in memory through no fault of its own, so asking again may load it."""


@dataclass(eq=False)
class Slot:
    """A model that is loading, is loaded, or has failed to load. Any thread may read its fields.

    The slot's loading thread sets either `model` or `error`, and then `settled`. When the pool
    unloads the model it sets `model` to None for good: the next request gets a new slot.
    """

    name: str
    on_out_of_memory: Callable[[], None]

    stage: str = "Preparing"  # how far the loading is, as the words before the model's name
    model: Model | None = None
    size: int = 0  # in bytes, once it is loaded
    device_and_dtype: str = ""
    error: InputError | None = None
    settled: threading.Event = field(default_factory=threading.Event)

    decoding: DecodingGroup = field(default_factory=DecodingGroup)
    throughput: Throughput | None = None  # known once the model is warm
    prepared: bool = False  # whether `IdleWork` has done all that it can for this model

    requested_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)
    compared_at: float = -math.inf  # when a job that compares two answers last wanted it

    abandoned: bool = False  # whether every job that waited for it to load has been stopped
    _waiting_jobs: int = 0
    _waiting_lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def is_wanted_for_comparison(self) -> bool:
        return self.compared_at > -math.inf

    def mark_used(self, comparing: bool) -> None:
        self.used_at = time.monotonic()
        if comparing:
            self.compared_at = self.used_at

    def wait_until_loaded(self) -> Job[None]:
        """Wait for the model, on a job's thread. Stopping every such job stops the loading."""
        with self._waiting_lock:
            self._waiting_jobs += 1
            self.abandoned = False
        try:
            while not self.settled.wait(TURN_SECONDS):
                seconds = time.monotonic() - self.requested_at
                yield Progress(f"{self.stage} {self.name} ({seconds:.0f} s)")
        finally:
            with self._waiting_lock:
                self._waiting_jobs -= 1
                self.abandoned = self._waiting_jobs == 0 and not self.settled.is_set()
        self.loaded_model()

    def check_still_wanted(self) -> None:
        if self.abandoned:
            raise NoRoom("The model's loading was stopped.")

    def loaded_model(self) -> Model:
        """Return the model, or raise the reason why it is not there."""
        model = self.model  # Another thread may unload it at any moment.
        if model is not None:
            return model
        if self.error is not None:
            # The stored error would gain a traceback, and keep the job's frames alive.
            raise copy.copy(self.error)
        raise NoRoom(MEMORY_IS_TAKEN)

    def job(
        self, spec: JobSpec[Result], cache: DiskCache, prefixes: PrefixStore | None = None
    ) -> Job[Result]:
        """Run `spec` on this model, on the scheduler's worker. The first job warms the model up."""
        model = self.loaded_model()
        context = Context(model, cache, prefixes=prefixes or PrefixStore(), decoding=self.decoding)
        try:
            if self.throughput is None:
                self.throughput = yield from warm_up(model)
            return (yield from spec(context))
        except (MemoryError, RuntimeError) as error:
            if hardware.is_out_of_memory(error):
                self.on_out_of_memory()
            raise
