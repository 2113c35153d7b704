"""What every experiment works with: a model, and the cache of what it has computed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import torch
from torch import Tensor

from recirc_core.engine import ENGINE_VERSION, Intervention
from recirc_core.experiments.kept_states import KeptStates
from recirc_core.jobs import Job, Result, Steps
from recirc_core.models import Model, hardware
from recirc_core.models.decoding_group import DecodingGroup
from recirc_core.models.prefix_store import PrefixStore
from recirc_core.models.widening import widened
from recirc_core.results.provenance import Provenance
from recirc_core.settings import Prefill
from recirc_core.storage.cache import DiskCache


@dataclass
class Context:
    """A loaded model with its caches. Every experiment takes one as its first argument."""

    model: Model
    cache: DiskCache
    # `notify` shows the user a line of text while the job runs.
    notify: Callable[[str], None] = logging.getLogger(__name__).info
    # The attention keys and values of what conversations have read so far.
    prefixes: PrefixStore = field(default_factory=PrefixStore)
    # On a server, all jobs that write with this model have the same group.
    decoding: DecodingGroup = field(default_factory=DecodingGroup)
    # The weights' dtype is given only where it is narrower than the arithmetic.
    weights_dtype: str | None = None
    states: KeptStates | None = None  # Only `keeping_states` turns this on.

    def keeping_states(self) -> "Context":
        """Return a context that keeps the last block's states of the texts that it measures."""
        return Context(
            self.model,
            self.cache,
            self.notify,
            weights_dtype=self.weights_dtype,
            states=KeptStates(),
        )

    @property
    def rounds_coarsely(self) -> bool:
        """Whether the model's arithmetic is narrower than float32."""
        return self.model.stack.dtype.itemsize < torch.float32.itemsize

    def in_float32(self) -> "Context":
        """Return a context that reads texts with float32 arithmetic on the same weights."""
        if not self.rounds_coarsely:
            return self
        return Context(
            widened(self.model),
            self.cache,
            self.notify,
            weights_dtype=self.model.dtype_name,
            states=self.states,
        )

    @property
    def precision(self) -> str:
        """The dtype of the arithmetic, and that of the weights if it is narrower.

        Narrow weights are named because they may have been rounded from a checkpoint in float32.
        """
        arithmetic = self.model.dtype_name
        if self.weights_dtype:
            return f"{arithmetic} on {self.weights_dtype} weights"
        return arithmetic

    def provenance(self) -> Provenance:
        """Describe the model and the machine, for a result that is measured now."""
        return Provenance(
            model=self.model.checkpoint.name,
            revision=self.model.checkpoint.revision,
            dtype=self.precision,
            device=hardware.describe(self.model.stack.device),
            engine=ENGINE_VERSION,
            date=datetime.now(UTC).date().isoformat(),
        )

    def key(self, intervention: Intervention | None, prefill: Prefill, *what: object) -> object:
        """Return the cache key of a result, as this model computes it under an intervention.

        `what` names the result and its inputs, as in `"lens", layer, start, ids`.
        """
        method = None
        if intervention:
            # The cache must not answer for an intervention that this model would refuse.
            self.model.check(intervention)
            method = [intervention.loops, intervention.passes, intervention.key, prefill]
        revision = self.model.checkpoint.revision
        device_type = self.model.stack.device.type
        return [ENGINE_VERSION, revision, self.precision, device_type, method, *what]

    def cached(self, key: object, compute: Callable[[], Steps[Tensor]]) -> Steps[Tensor]:
        """Return the tensor that is cached under `key`, computing it first if there is none."""
        entry = self.cache.get(key)
        if entry is None:
            tensor = yield from compute()
            # The stored format calls the tensor "losses", whatever it holds.
            entry = {"losses": tensor.cpu().contiguous()}
            self.cache.put(key, entry)
        return entry["losses"]


# A job that still lacks its context. It is a top-level function with its other arguments bound by
# `partial`, so that it can be pickled and sent to another process.
JobSpec = Callable[[Context], Job[Result]]
