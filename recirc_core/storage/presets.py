"""A model's preset: the owner's, from `recirc tune --save`, over the one that ships, over what idle time made."""

import hashlib
import logging
from pathlib import Path

from recirc_core.engine import ENGINE_VERSION
from recirc_core.errors import InputError
from recirc_core.models import fetch
from recirc_core.paths import bundled, home
from recirc_core.settings import PAPER_ALPHA, Recirculation
from recirc_core.storage.files import read_record, write_atomically
from recirc_core.storage.schemas import NamedSetting, Preset, Provenance

SAVED, PREPARED, TOURS = "presets", "prepared", "tours"
_log = logging.getLogger(__name__)


def preset_for(model: str, layers: int, running: Provenance | None = None) -> Preset:
    """Where no setting is known it gets an untuned one. `running` describes the model, once it is loaded."""
    shipped = bundled("presets")  # On a Space, `recirc deploy` has put the owner's two folders inside this one.
    folders = (home() / SAVED, shipped / SAVED, shipped, home() / PREPARED, shipped / PREPARED)
    found = [preset for folder in folders if (preset := _read(folder / file_name(model), model, running))]
    settings = [named for preset in found for named in preset.settings if named.setting.source < layers]
    settings.sort(key=lambda named: not named.recommended)
    heatmap = next((preset.heatmap for preset in found if preset.heatmap), None)
    example = next((preset.example for preset in found if preset.example), None)
    return Preset(model=model, settings=settings or [_untuned(layers)], heatmap=heatmap, example=example)


def save_preset(preset: Preset, folder: str = SAVED) -> Path:
    path = home() / folder / file_name(preset.model)
    write_atomically(path, preset.model_dump_json() + "\n")
    return path


def file_name(model: str) -> str:
    if Path(model).is_dir():
        folder = Path(model).resolve()
        return f"{folder.name}-{hashlib.sha256(str(folder).encode()).hexdigest()[:8]}.json"
    return model.lower().replace("/", "--") + ".json"


def _read(path: Path, model: str, running: Provenance | None) -> Preset | None:
    try:
        preset = read_record(path, Preset)
    except InputError as error:
        if path.exists():
            _log.warning("Leaving out a preset: %s", error)
        return None
    if not (measured := preset.heatmap or (preset.example.score if preset.example else None)):
        return preset
    return preset if is_current(model, measured.provenance, path, running, path.parent.name == PREPARED) else None


def is_current(model: str, made: Provenance, path: Path, running: Provenance | None, prepared: bool) -> bool:
    # What idle time prepared can be made again, so it must be what the model would give now.
    changed = running and (made.revision, made.dtype) != (running.revision, running.dtype)
    if prepared and (changed or made.engine != ENGINE_VERSION):
        return False
    # A folder's weights can be replaced under the same name, and what was measured on the old ones is then void.
    return not Path(model).is_dir() or fetch(model).is_still(made.revision, path.stat().st_mtime)


def _untuned(layers: int) -> NamedSetting:
    # Not the paper's pair scaled by depth: on small models that lands among the ruinous shallow destinations.
    destination = layers * 4 // 9
    setting = Recirculation(max(layers * 7 // 9, destination + 1), destination, PAPER_ALPHA)
    origin = "Nobody has measured this setting on this model: it may do harm."
    label = "Untuned starting point"
    return NamedSetting(label=label, setting=setting, origin=origin, published=False, recommended=False)
