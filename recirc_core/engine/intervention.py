"""The one form that every kind of setting takes below the public interface, the commands and the page."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from recirc_core.engine.mixing import FixedMixer, Mixer, NoFeedbackMixer
from recirc_core.errors import InputError
from recirc_core.settings import Recirculation, Strength


class Loop(NamedTuple):
    source: int
    destination: int


@dataclass(frozen=True)
class Intervention:
    """Two are equal if they compute the same."""

    loops: tuple[Loop, ...]
    mixer: Mixer = field(compare=False)
    key: Hashable = None  # names the mixer's weights in a cache key
    passes: int = 1  # beyond each token's first
    setting: Any = field(default=None, compare=False)  # as the user gave it, to label results with
    strength: Strength | None = None  # if every token gets the same; such interventions can share a batch
    base_digest: str | None = None  # of the only weights that it fits
    seen: frozenset[int] = field(default=frozenset(), compare=False)  # a sketch of the text that it was trained on

    def __post_init__(self) -> None:
        if len(self.loops) != 1 or self.passes != 1:
            raise InputError("The engine runs one loop with one second pass.")

    @property
    def source(self) -> int:
        return max(loop.source for loop in self.loops)

    @property
    def destination(self) -> int:
        return min(loop.destination for loop in self.loops)

    @property
    def band(self) -> range:
        return range(self.destination + 1, self.source + 1)

    def without_feedback(self) -> "Intervention":
        return replace(self, mixer=NoFeedbackMixer(self.mixer), key=("no feedback", self.key), strength=None)


def as_intervention(setting: object) -> Intervention:
    """The one place that tells the kinds of setting apart."""
    if isinstance(setting, Recirculation):
        loops, strength = (Loop(setting.source, setting.destination),), setting.strength
        return Intervention(loops, FixedMixer([strength]), strength, setting=setting, strength=strength)
    if not hasattr(setting, "intervention"):
        raise InputError(f"The setting must be a Recirculation, a mixer or None, not {type(setting).__name__}.")
    intervention: Intervention = setting.intervention()
    return intervention
