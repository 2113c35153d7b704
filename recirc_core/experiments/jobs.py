"""What every experiment shares: the model and cache that it works with, and its way of reporting progress."""

from collections.abc import Callable, Generator
from dataclasses import astuple, dataclass

from recirc_core.engine import ENGINE_VERSION
from recirc_core.engine.steps import Result, Steps, relay, uncounted
from recirc_core.errors import InputError
from recirc_core.models import hardware
from recirc_core.models.model import Model, Setting
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Answers, LossCurve, Provenance, Sweep
from recirc_core.settings import Prefill, Recirculation
from recirc_core.store import Store, Tensors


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

    def key(self, setting: Setting | None, prefill: Prefill, *what: object) -> object:
        """The cache key of something that is computed under a setting."""
        model = self.model
        assert isinstance(setting, Recirculation | TrainedMixer | None)
        if isinstance(setting, TrainedMixer):
            way: object = [[setting.source, setting.destination, setting.digest], prefill]
        else:
            way = setting and [astuple(setting), prefill]
        return [ENGINE_VERSION, model.checkpoint.revision, model.dtype_name, model.stack.device.type, way, *what]

    def cached(self, key: object, compute: Callable[[], Steps[Tensors]]) -> Steps[Tensors]:
        if (tensors := self.store.get(key)) is None:
            tensors = {name: tensor.cpu().contiguous() for name, tensor in (yield from compute()).items()}
            self.store.put(key, tensors)
        return tensors


# A module's function with its other arguments bound by `partial`, so that it can be sent to another process.
Experiment = Callable[[Lab], Job[Result]]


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

    def count(self, steps: Steps[Result], units: float = 1) -> Job[Result]:
        """For a total that is in items and not in work."""
        result = yield from self.track(uncounted(steps))
        yield self.advance(units)
        return result


def explaining_memory(job: Job[Result]) -> Job[Result]:
    try:
        return (yield from job)
    except (MemoryError, RuntimeError) as error:
        if not hardware.is_out_of_memory(error):
            raise
    # Outside the handler, which would keep the job's tensors alive.
    raise InputError("The machine ran out of memory. Try a shorter text or a smaller model.")


def stage(job: Job[Result], label: str, start: float, end: float, show: bool = False) -> Job[Result]:
    """A job as one stage of a longer one. Its partial results are passed on only if `show` is set."""

    def within(progress: Progress) -> Progress:
        return Progress(label, start + (end - start) * (progress.fraction or 0), progress.so_far if show else None)

    return relay(job, within)
