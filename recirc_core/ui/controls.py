"""The values of a page's controls, checked as they are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from recirc_core.errors import InputError
from recirc_core.experiments.context import JobSpec
from recirc_core.jobs import Job, Result
from recirc_core.present.control_values import ADAPTIVE, Values
from recirc_core.results.mixers import MixerCard
from recirc_core.results.record import validated
from recirc_core.results.requests import Request
from recirc_core.sampling import Sampling
from recirc_core.serving.catalog import ModelInfo, fits_model
from recirc_core.serving.scheduler import Priority
from recirc_core.serving.service import Service
from recirc_core.setting_parser import SettingFields, parse_setting
from recirc_core.settings import FixedSetting, Recirculation, Strength, loops_of
from recirc_core.storage.mixers import TrainedMixer, largest_mixer_bytes, unzip_mixer
from recirc_core.ui.uploads import uploaded

# Each tab that writes answers has its own set of these controls, under a prefix.
ANSWER_OPTIONS = ("system", "max_new_tokens", *Sampling._fields)


@dataclass
class ControlValues:
    """The controls' values as a browser sent them. Read one by its name: `controls["prompt"]`.

    Every read is noted in `used`, so a result knows exactly what it depends on, and the page can
    say when one of those controls has changed since.

    The "picked loop" is the one in the boxes Source, Destination and Strength.

    Attributes:
        menus: The values on offer, for each control that is a menu.
        mixer_path: The upload of the visitor's own mixer, where a job is to run with one.
        mixer_cards: The visitor's own mixers without their weights, where nothing is to run.
    """

    service: Service
    menus: Mapping[str, Sequence[object]]
    values: Values
    mixer_path: str = ""
    mixer_cards: Sequence[MixerCard] = ()
    used: Values = field(default_factory=dict, init=False)

    def __getitem__(self, name: str) -> Any:
        value = self.values.get(name)
        self.used[name] = value
        if name in self.menus and value not in self.menus[name]:
            raise InputError(
                f"The {name.replace('_', ' ')} is not one of those on offer. Choose it again."
            )
        return value

    def text(self, name: str) -> str:
        return str(self[name] or "")

    def peek(self, name: str) -> Any:
        """Return a value, unchecked, without making the result depend on it."""
        return self.values.get(name)

    def ignore(self, *names: str) -> None:
        """Take back any reads of these controls, so that the result does not depend on them."""
        for name in names:
            self.used.pop(name, None)

    def with_values(self, changes: Values) -> "ControlValues":
        """Return a changed copy, whose reads are not noted here."""
        return replace(self, values=self.values | changes)

    def model(self) -> ModelInfo:
        return self.service.catalog.info(self["model"])

    def run(self, spec: JobSpec[Result], priority: Priority = "long") -> Job[Result]:
        """Return the job that runs `spec` on the chosen model."""
        return self.service.run(self.model().name, spec, priority)

    def setting(self) -> FixedSetting | MixerCard:
        """Return the whole setting: the chosen mixer, or the picked loop with any others."""
        if self["method"] == ADAPTIVE:
            return self._mixer()
        fields = self._picked_loop_fields()
        layers = self.model().layers
        other_loops = self.text("other_loops")
        passes = self._number("passes", "number of extra passes")
        fields = replace(fields, loops=other_loops, passes=passes)
        return parse_setting(fields, layers=layers, pair_is_picked=True)

    def picked_loop(self) -> Recirculation:
        """Return the picked loop alone, without the other loops and the extra passes."""
        return self._single_loop(self._picked_loop_fields())

    def pair(self) -> tuple[int, int]:
        """Return the source and destination on show: the mixer's, or else the picked loop's."""
        if self["method"] == ADAPTIVE and self["mixer"]:
            mixer = self._mixer()
            return mixer.source, mixer.destination
        loop = self._single_loop(self._pair_fields())
        return loop.source, loop.destination

    def strength(self) -> Strength:
        if self["method"] == ADAPTIVE:
            raise InputError(
                "This needs a fixed strength, and a mixer picks its own. "
                "Choose Fixed, under Settings."
            )
        fields = SettingFields(
            alpha=self._number("alpha", "strength"),
            beta=self.text("beta"),
            ramp=self._number("ramp", "ramp"),
        )
        return fields.strength()

    def reading_options(self) -> dict[str, Any]:
        """Return `prefill` and `bos`, which say how any text is read."""
        return {"prefill": self["prefill"], "bos": bool(self["bos"])}

    def request(self, prompt: str, prefix: str = "", **fixed: object) -> Request:
        """Build a request from the answer options whose names begin with `prefix`.

        The `fixed` fields of the request are used as they are, and their controls are not read.
        """
        options = {name: self[prefix + name] for name in ANSWER_OPTIONS if name not in fixed}
        options |= self.reading_options()
        options["setting"] = self.setting()
        return validated(Request, prompt=prompt, **(options | fixed))

    def _mixer(self) -> MixerCard:
        digest = self["mixer"]
        if not digest:
            raise InputError(
                "There is no mixer for this model yet. "
                "Train one, open a saved one, or choose Fixed."
            )
        for mixer in self._available_mixers():
            if mixer.digest == digest:
                return mixer
        raise InputError(
            "That mixer is not here. If it is yours, open its zip file. A job can use one of yours."
        )

    def _available_mixers(self) -> list[MixerCard]:
        model = self.model()
        mixers = [card for card in self.mixer_cards if fits_model(card, model.name)]
        mixers += model.mixers
        if self.mixer_path:
            mixers.append(self._uploaded_mixer(model))
        return mixers

    def _uploaded_mixer(self, model: ModelInfo) -> TrainedMixer:
        path = uploaded(self.mixer_path)
        most_bytes = largest_mixer_bytes(model.width)
        mixer = self.service.run_between_turns(lambda: _unzipped(path, most_bytes))
        if not fits_model(mixer, model.name):
            raise InputError(
                f"This mixer was trained for {mixer.base.model}, and the page is on {model.name}."
            )
        return mixer

    def _pair_fields(self) -> SettingFields:
        return SettingFields(
            source=self._number("source", "source layer"),
            destination=self._number("destination", "destination layer"),
        )

    def _picked_loop_fields(self) -> SettingFields:
        pair = self._pair_fields()
        strength = self.strength()
        return replace(pair, alpha=strength.alpha, beta=strength.beta, ramp=strength.ramp)

    def _single_loop(self, fields: SettingFields) -> Recirculation:
        setting = parse_setting(fields, layers=self.model().layers)
        loop: Recirculation = loops_of(setting)[0]
        return loop

    def _number(self, name: str, called: str) -> Any:
        """Return a value that must not be empty. `called` names the control in the message."""
        value = self[name]
        if value in (None, ""):
            raise InputError(f"The {called} is empty or not a number.")
        return value


@lru_cache(2)
def _unzipped(path: Path, most_bytes: int) -> TrainedMixer:
    """Read an uploaded mixer. Caching is safe, since the path holds a hash of the content."""
    return unzip_mixer(path, most_bytes)
