"""A model's preset: the owner's, from `recirc tune --save`, over the one that ships, over what idle time made."""

import hashlib
import logging
from pathlib import Path

from recirc_core import wording
from recirc_core.errors import InputError
from recirc_core.files import read_record, write_atomically
from recirc_core.locations import bundled, home
from recirc_core.models.checkpoints import fetch
from recirc_core.records import NamedSetting, Preset, Tuning
from recirc_core.settings import PAPER_ALPHA, Recirculation

SAVED, PREPARED = "presets", "prepared"
_log = logging.getLogger(__name__)


def preset_for(model: str, layers: int) -> Preset:
    """Where no setting is known it gets an untuned one."""
    shipped = bundled("presets")  # On a Space, `recirc deploy` has put the owner's two folders inside this one.
    folders = (home() / SAVED, shipped / SAVED, shipped, home() / PREPARED, shipped / PREPARED)
    found = [preset for folder in folders if (preset := _read(folder, model)) and not _outdated(preset, model)]
    settings = [named for preset in found for named in preset.settings if named.setting.source < layers]
    return Preset(
        model=model,
        settings=sorted(settings, key=lambda named: not named.recommended) or [_untuned(layers)],
        heatmap=next((preset.heatmap for preset in found if preset.heatmap), None),
        example=next((preset.example for preset in found if preset.example), None),
    )


def save_preset(preset: Preset, folder: str = SAVED) -> Path:
    path = home() / folder / file_name(preset.model)
    write_atomically(path, preset.model_dump_json() + "\n")
    return path


def tuned_setting(tuning: Tuning) -> NamedSetting:
    label = "Tuned for this model" if tuning.helps else "Best found, but no reliable gain"
    origin = wording.tuning_verdict(tuning)
    if control := tuning.temperature:
        origin += (
            f" A tuned temperature alone gives {wording.percent(control.alone_percent)}, "
            f"and recirculation on top of it {wording.percent(control.remaining.change_percent)}."
        )
    return NamedSetting(label=label, setting=tuning.setting, origin=origin, published=False, recommended=tuning.helps)


def _read(folder: Path, model: str) -> Preset | None:
    path = folder / file_name(model)
    try:
        return read_record(path, Preset) if path.exists() else None
    except InputError as error:
        _log.warning("Leaving out a preset: %s", error)
        return None


def _outdated(preset: Preset, model: str) -> bool:
    """A folder's weights can be replaced under the same name, and what was measured on the old ones is then void."""
    measured = preset.heatmap or (preset.example.score if preset.example else None)
    return measured is not None and Path(model).is_dir() and measured.provenance.revision != fetch(model).revision


def file_name(model: str) -> str:
    if Path(model).is_dir():
        folder = Path(model).resolve()
        return f"{folder.name}-{hashlib.sha256(str(folder).encode()).hexdigest()[:8]}.json"
    return model.lower().replace("/", "--") + ".json"


def _untuned(layers: int) -> NamedSetting:
    # Not the paper's pair scaled by depth: on small models that lands among the ruinous shallow destinations.
    destination = layers * 4 // 9
    return NamedSetting(
        label="Untuned starting point",
        setting=Recirculation(max(layers * 7 // 9, destination + 1), destination, PAPER_ALPHA),
        origin="Nobody has measured this setting on this model: it may do harm.",
        published=False,
        recommended=False,
    )
