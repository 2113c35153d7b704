"""A model's preset: the settings, the map and the example that its page opens with.

A preset is merged from up to three kinds of file, in this order of precedence:

1. a *saved* one, which the owner made with `recirc tune --save`;
2. the one that ships with the app;
3. a *prepared* one, which the server made while it was idle.

The first two are called *curated*. A *screen* is a map of quick estimates, which is *checked* by
measuring a few of its cells.
"""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

from recirc_core.engine import ENGINE_VERSION
from recirc_core.errors import InputError
from recirc_core.models import fetch
from recirc_core.paths import bundled, home
from recirc_core.results.maps import Sweep
from recirc_core.results.presets import Preset
from recirc_core.results.provenance import Provenance
from recirc_core.results.stored_settings import NamedSetting
from recirc_core.settings import PAPER_ALPHA, Recirculation
from recirc_core.storage.files import check_writable, read_record, write_atomically

# The names of folders.
SAVED = "presets"
PREPARED = "prepared"
TOURS = "tours"
SHOWCASES = "showcases"

UNTUNED = "Untuned starting point"
_log = logging.getLogger(__name__)


def preset_for(model: str, layers: int, running: Provenance | None = None) -> Preset:
    """Merge all that is stored for a model. If no setting is known, it gets an untuned one.

    `running` describes the model once it is loaded, so that what is out of date can be left out.
    """
    # On a Space, `recirc deploy` has copied the owner's saved and prepared presets in here.
    shipped = bundled("presets")
    curated = _read_all(model, running, [home() / SAVED, shipped / SAVED, shipped])
    prepared = _read_all(model, running, [home() / PREPARED, shipped / PREPARED])

    settings = _settings_in(curated, layers)
    if not settings:
        settings = _settings_in(prepared, layers)[:1]
    if not settings:
        settings = [unmeasured_guess(layers)]
    return Preset(
        model=model,
        settings=settings,
        heatmap=_choose_heatmap(curated, prepared),
        example=next((preset.example for preset in curated if preset.example), None),
    )


def _settings_in(presets: Sequence[Preset], layers: int) -> list[NamedSetting]:
    """Return the settings that fit a model with so many layers, the recommended ones first."""
    settings = [named for preset in presets for named in preset.settings]
    fitting = [named for named in settings if named.setting.source < layers]
    return sorted(fitting, key=lambda named: not named.recommended)


def _choose_heatmap(curated: Sequence[Preset], prepared: Sequence[Preset]) -> Sweep | None:
    """Prefer a saved or shipped map to a prepared one, unless it is a screen that is unchecked.

    Such a screen is shown only until the idle server has prepared a checked one. A prepared screen
    that is unchecked is left out, so that the server makes it again.
    """
    curated_map = next((preset.heatmap for preset in curated if preset.heatmap), None)
    if curated_map and not curated_map.is_unchecked_screen:
        return curated_map
    for preset in prepared:
        if preset.heatmap and not preset.heatmap.is_unchecked_screen:
            return preset.heatmap
    return curated_map


def unmeasured_guess(layers: int) -> NamedSetting:
    """Return a setting for a model that has none.

    The server measures it while idle, and weakens it if it does harm. The paper's pair, scaled by
    depth, would not do: on small models its destination is so shallow that it does great harm.
    """
    destination = layers * 4 // 9
    source = max(layers * 7 // 9, destination + 1)
    return NamedSetting(
        label=UNTUNED,
        setting=Recirculation(source, destination, PAPER_ALPHA),
        origin="Nobody has measured this setting on this model: it may do harm.",
        published=False,
        recommended=False,
    )


def check_can_save() -> None:
    """Refuse a search whose preset could not be saved, before its model loads."""
    check_writable(home() / SAVED)


def check_can_replace(model: str) -> None:
    """Refuse a search if something other than a file stands where its preset would be saved."""
    path = home() / SAVED / file_name(model)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} can't be written: it is not an ordinary file.")


def save_preset(preset: Preset, folder: str = SAVED) -> Path:
    """Write a preset over any that its model has in `SAVED` or `PREPARED`, and return its path."""
    path = home() / folder / file_name(preset.model)
    write_atomically(path, preset.model_dump_json() + "\n")
    return path


def file_name(model: str) -> str:
    """Return the name of a model's preset or tour, from its Hub name or its folder."""
    if not Path(model).is_dir():
        return model.lower().replace("/", "--") + ".json"
    folder = Path(model).resolve()
    # Folders in different places may have the same name.
    path_digest = hashlib.sha256(str(folder).encode()).hexdigest()[:8]
    return f"{folder.name}-{path_digest}.json"


def _read_all(model: str, running: Provenance | None, folders: Sequence[Path]) -> list[Preset]:
    """Return the model's presets from these folders, apart from any damaged or outdated ones."""
    presets = [_read(folder / file_name(model), model, running) for folder in folders]
    return [preset for preset in presets if preset]


def _read(path: Path, model: str, running: Provenance | None) -> Preset | None:
    try:
        preset = read_record(path, Preset)
    except InputError as error:
        if path.exists():
            _log.warning("Leaving out a preset: %s", error)
        return None
    if preset.heatmap:
        measured_on = preset.heatmap.provenance
    elif preset.example:
        measured_on = preset.example.score.provenance
    else:  # Settings alone don't go out of date.
        return preset
    is_prepared = path.parent.name == PREPARED
    if is_current(model, path, measured_on, running=running, is_prepared=is_prepared):
        return preset
    return None


def is_current(
    model: str,
    path: Path,
    measured_on: Provenance,
    *,
    running: Provenance | None,
    is_prepared: bool,
) -> bool:
    """Tell whether the measurements in the file at `path` still hold for this model."""
    if is_prepared:
        # A prepared file can be made again, so it must be what the model would give today.
        if measured_on.engine != ENGINE_VERSION:
            return False
        if running and measured_on.revision != running.revision:
            return False
        if running and measured_on.dtype != running.dtype:
            return False
    if not Path(model).is_dir():
        return True
    # A folder's weights can be replaced under the same name, which voids what was measured on them.
    return fetch(model).is_still(measured_on.revision, path.stat().st_mtime)
