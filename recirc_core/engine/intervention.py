"""A setting in the form that the engine takes: its loops, their mixers and its passes."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.mixing import FixedMixer, Mixer, NoFeedbackMixer, SelectiveMixer
from recirc_core.errors import InputError
from recirc_core.settings import Loops, Recirculation, Strength, combined


class Loop(NamedTuple):
    """The output of block `source` is fed back to the output of block `destination`."""

    source: int
    destination: int


@dataclass(frozen=True)
class Intervention:
    """What the engine does to the plain model. Two are equal if they compute the same.

    The paper's method has one loop, one mixer and one extra pass. Every kind of setting takes this
    form, so no code below the page, the commands and the Python interface tells the kinds apart.
    """

    # The loops are in order of source, which is the order of mixing at a shared destination.
    loops: tuple[Loop, ...]
    # Each loop has its mixer.
    mixers: tuple[Mixer, ...] = field(compare=False)
    # This stands for the mixers' weights in a comparison and in a cache key.
    key: Hashable = None
    # Each token takes this many passes beyond its first.
    passes: int = 1
    # Results are labelled with the setting as the user gave it.
    setting: Any = field(default=None, compare=False)
    # This holds alpha, beta and the ramp, and is None unless there is exactly one fixed loop and
    # one extra pass. Interventions that have it can share a batch.
    strength: Strength | None = None
    # A trained mixer fits only the model whose weights have this digest.
    base_digest: str | None = None
    # A trained mixer keeps a sketch of its training text, by which overlap with it is found.
    training_sketch: frozenset[int] = field(default=frozenset(), compare=False)

    @property
    def source(self) -> int:
        """The highest source, which is the band's top block."""
        return max(loop.source for loop in self.loops)

    @property
    def destination(self) -> int:
        """The lowest destination, where the second pass starts."""
        return min(loop.destination for loop in self.loops)

    @property
    def band(self) -> range:
        """The blocks that are recurrent."""
        return range(self.destination + 1, self.source + 1)

    @property
    def feeds_back(self) -> bool:
        """Whether the sources are used at all. In the no-feedback control they are not."""
        return not isinstance(self.mixers[0], NoFeedbackMixer)

    def mix(self, layer: int, hidden: Tensor, sources: Tensor, positions: Tensor) -> Tensor:
        """Mix the sources into a block's output, for each loop whose destination is `layer`.

        `hidden` is [batch, rows, width], `positions` is [rows], and `sources` is
        [loops, batch, leading rows, width]. The rows beyond those that have sources are first
        passes, and are left as they are.
        """
        mixed_rows = sources.shape[2]
        if mixed_rows == 0 or all(loop.destination != layer for loop in self.loops):
            return hidden
        mixed = hidden[:, :mixed_rows]
        for index, loop in enumerate(self.loops):
            if loop.destination == layer:
                mixed = self.mixers[index](mixed, sources[index], positions[..., :mixed_rows])
        return torch.cat([mixed, hidden[:, mixed_rows:]], dim=1)

    def only_at(self, chosen: Tensor) -> "Intervention":
        """Return a copy that mixes only where the mask `chosen` [batch, positions] is true.

        The copy must be run by the exact band. Its `key` does not hold the mask, so a caller that
        caches its results must add that.
        """
        mixers = tuple(SelectiveMixer(mixer, chosen) for mixer in self.mixers)
        return replace(self, mixers=mixers, strength=None)

    def without_feedback(self) -> "Intervention":
        """Return the no-feedback control, in which `z_d` stands in for every source.

        It has one extra pass, since further passes would only repeat that one.
        """
        mixers = tuple(NoFeedbackMixer(mixer) for mixer in self.mixers)
        return replace(self, mixers=mixers, key=("no feedback", self.key), passes=1, strength=None)


def as_intervention(setting: object) -> Intervention:
    """Turn a `Recirculation`, `Loops` or a trained mixer into an intervention."""
    if isinstance(setting, Loops):
        # This turns one loop with one extra pass into a `Recirculation`, so that the two are equal.
        setting = combined(setting.loops, setting.passes)
    if isinstance(setting, Recirculation):
        return _from_one_loop(setting)
    if isinstance(setting, Loops):
        return _from_loops(setting)
    if not hasattr(setting, "intervention"):
        kind = type(setting).__name__
        raise InputError(
            f"The setting must be a Recirculation, Loops, a mixer or None, not {kind}."
        )
    of_trained_mixer: Intervention = setting.intervention()
    return of_trained_mixer


def _from_one_loop(setting: Recirculation) -> Intervention:
    return Intervention(
        loops=(Loop(setting.source, setting.destination),),
        mixers=(FixedMixer([setting.strength]),),
        key=setting.strength,
        setting=setting,
        strength=setting.strength,
    )


def _from_loops(setting: Loops) -> Intervention:
    ordered = sorted(setting.loops, key=lambda loop: (loop.source, loop.destination))
    return Intervention(
        loops=tuple(Loop(loop.source, loop.destination) for loop in ordered),
        mixers=tuple(FixedMixer([loop.strength]) for loop in ordered),
        key=tuple(loop.strength for loop in ordered),
        passes=setting.passes,
        setting=setting,
    )
