"""From a command's flags to its model and its setting."""

import io
import os
import sys
from functools import cached_property

import torch
from accelerate import PartialState

from recirc_core.cli.flags import ModelFlags, SettingFlags, SettingOrMixerFlags
from recirc_core.experiments.context import Context
from recirc_core.models import Model, hardware
from recirc_core.models.decoding_group import DecodingGroup
from recirc_core.models.loading import load
from recirc_core.models.prefix_store import PrefixStore
from recirc_core.present.terminal import warn
from recirc_core.serving.catalog import ModelInfo, default_model
from recirc_core.setting_parser import check_mixer_is_alone, parse_setting
from recirc_core.settings import FixedSetting
from recirc_core.storage.cache import DiskCache
from recirc_core.storage.mixers import TrainedMixer, load_mixer


def choose_model(name: str | None) -> ModelInfo:
    """Describe the named model, or else the one that the page opens with, without loading it."""
    info, notice = default_model([] if name is None else [name])
    if notice:
        warn([notice])
    return info


def choose_setting(info: ModelInfo, flags: SettingFlags) -> FixedSetting:
    """Return the loops that the flags name, or else the model's preset as the flags alter it."""
    preset = info.settings[0].setting
    return parse_setting(flags.fields(), layers=info.layers, preset=preset, name_prefix="--")


def choose_model_and_setting(
    model_name: str | None, flags: SettingOrMixerFlags
) -> tuple[ModelInfo, FixedSetting | TrainedMixer]:
    """Choose both. If a mixer is given and no model, the model is the one it was trained for."""
    if flags.mixer is None:
        info = choose_model(model_name)
        return info, choose_setting(info, flags)
    check_mixer_is_alone(flags.fields(), name_prefix="--")
    mixer = load_mixer(flags.mixer)
    return choose_model(mixer.base.model if model_name is None else model_name), mixer


class LazyContext(Context):
    """A `Context` that loads its model when that is first used.

    An experiment can then refuse its options before the user has waited for the model.
    """

    def __init__(self, info: ModelInfo, flags: ModelFlags) -> None:
        # The base class's constructor is not called, since it would need the loaded model.
        self._model_name = info.name
        self._device = flags.device
        self._dtype = flags.dtype
        if _is_one_of_several_processes():
            self._device = _join_other_processes(flags.device)
        self.cache = DiskCache.default()
        self.notify = lambda sentence: warn([sentence])
        self.prefixes = PrefixStore()
        self.decoding = DecodingGroup()

    @cached_property
    def model(self) -> Model:  # type: ignore[override]
        self.notify(f"Loading {self._model_name}")
        return load(self._model_name, self._device, self._dtype)


def _is_one_of_several_processes() -> bool:
    """Tell whether `accelerate launch` has started this command more than once."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _join_other_processes(device: str) -> str:
    """Join the process group, and return the device that falls to this process."""
    state = PartialState(cpu=_runs_on_cpu(device))
    if not state.is_main_process:
        # Every process gets the whole result, and only the main one is to print it.
        sys.stdout = io.StringIO()
    return "cpu" if state.device.type == "cpu" else str(state.device)


def _runs_on_cpu(device: str) -> bool:
    """Tell whether this process, as one of several, will run on the CPU.

    This process probes only its own GPU. Otherwise every process would take memory on the first.
    """
    if device not in ("auto", "cuda") or not torch.cuda.is_available():
        return hardware.choose_device(device).type == "cpu"
    rank = int(os.environ.get("LOCAL_RANK", "0"))
    gpu = f"cuda:{rank % torch.cuda.device_count()}"
    if device == "auto":
        reason = hardware.why_unusable(torch.device(gpu))
        if reason:
            warn([f"{reason} Running on the CPU."])
            return True
    return hardware.choose_device(gpu).type == "cpu"
