"""What every experiment works with: a model, and the cache of what it has computed."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from datetime import UTC, datetime

from recirc_core.engine import ENGINE_VERSION
from recirc_core.engine.steps import Result, Steps
from recirc_core.experiments.jobs import Job
from recirc_core.models import hardware
from recirc_core.models.model import Model, Setting
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Provenance
from recirc_core.settings import Prefill, Recirculation
from recirc_core.store import Store, Tensors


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
            date=datetime.now(UTC).date().isoformat(),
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
