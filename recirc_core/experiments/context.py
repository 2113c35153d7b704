"""What every experiment works with: a model, and the cache of what it has computed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from torch import Tensor

from recirc_core.engine import ENGINE_VERSION, Intervention
from recirc_core.jobs import Job, Result, Steps
from recirc_core.models import Model, hardware
from recirc_core.models.prefix_store import PrefixStore
from recirc_core.settings import Prefill
from recirc_core.storage import DiskCache, Provenance


@dataclass
class Context:
    model: Model
    cache: DiskCache
    notify: Callable[[str], None] = logging.getLogger(__name__).info
    prefixes: PrefixStore = field(default_factory=PrefixStore)

    def provenance(self) -> Provenance:
        return Provenance(
            model=self.model.checkpoint.name,
            revision=self.model.checkpoint.revision,
            dtype=self.model.dtype_name,
            device=hardware.describe(self.model.stack.device),
            engine=ENGINE_VERSION,
            date=datetime.now(UTC).date().isoformat(),
        )

    def key(self, intervention: Intervention | None, prefill: Prefill, *what: object) -> object:
        """The cache key of something that is computed under an intervention."""
        if intervention:
            self.model.check(intervention)  # The cache must not answer for one that this model would refuse.
        model, way = self.model, intervention and [intervention.loops, intervention.passes, intervention.key, prefill]
        return [ENGINE_VERSION, model.checkpoint.revision, model.dtype_name, model.stack.device.type, way, *what]

    def cached(self, key: object, compute: Callable[[], Steps[Tensor]]) -> Steps[Tensor]:
        if (found := self.cache.get(key)) is None:
            self.cache.put(key, found := {"losses": (yield from compute()).cpu().contiguous()})
        return found["losses"]


# A module's function with its other arguments bound by `partial`, so that it can be sent to another process.
JobSpec = Callable[[Context], Job[Result]]
