"""What every experiment shares: the model and cache that it works with, and its way of reporting progress."""

from collections.abc import Generator
from dataclasses import dataclass

from recirc_core.engine import ENGINE_VERSION
from recirc_core.engine.steps import Result, Steps, relay
from recirc_core.models import hardware
from recirc_core.models.model import Model
from recirc_core.records import Answers, LossCurve, Provenance, Sweep
from recirc_core.store import Store


@dataclass(frozen=True)
class Progress:
    label: str
    fraction: float | None = None
    so_far: Answers | Sweep | LossCurve | None = None


Job = Generator[Progress, None, Result]


@dataclass(frozen=True)
class Lab:
    model: Model
    store: Store

    def provenance(self) -> Provenance:
        return Provenance(
            model=self.model.checkpoint.name,
            revision=self.model.checkpoint.revision,
            dtype=self.model.dtype_name,
            device=hardware.describe(self.model.stack.device),
            engine=ENGINE_VERSION,
        )


@dataclass
class Meter:
    """Turns the engine's counts of work into progress."""

    label: str
    total: float
    done: float = 0
    so_far: Answers | Sweep | LossCurve | None = None

    def advance(self, work: float) -> Progress:
        self.done += work
        return Progress(self.label, min(max(self.done / max(self.total, 1), 0), 1), self.so_far)

    def track(self, steps: Steps[Result]) -> Job[Result]:
        return relay(steps, self.advance)


def stage(job: Job[Result], label: str, start: float, end: float, show: bool = False) -> Job[Result]:
    """A job as one stage of a longer one. Its partial results are passed on only if `show` is set."""

    def within(progress: Progress) -> Progress:
        return Progress(label, start + (end - start) * (progress.fraction or 0), progress.so_far if show else None)

    return relay(job, within)
