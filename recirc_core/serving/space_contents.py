"""Which of its owner's presets, tours and mixers a Space gets.

A *preset* holds the settings, map and example that a model's page opens with, a *tour* the figures
of the guided tour, and a *mixer* a trained network that picks the strength.

Presets that the owner saved and mixers that they trained come from their texts, so others see them
only if the owner says so. What the server prepared while idle was measured on the bundled passages,
and anybody may see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES
from recirc_core.errors import InputError
from recirc_core.paths import bundled, home
from recirc_core.results.mixers import MixerCard, TrainingData
from recirc_core.results.presets import Preset
from recirc_core.results.provenance import Provenance, TextUse
from recirc_core.results.record import Record
from recirc_core.serving.catalog import configured_mixers, fits_model
from recirc_core.storage.files import read_record
from recirc_core.storage.mixers import CARD, TrainedMixer, digest_of, load_mixer, weights_file
from recirc_core.storage.presets import PREPARED, SAVED, SHOWCASES, TOURS, file_name

OWN_TEXT = "the owner's text"
_BUNDLED_TEXTS = (TUNING_PASSAGES.name, HELD_OUT_PASSAGES.name)


class PresetFile(NamedTuple):
    """A preset, a tour or showcases, as JSON."""

    path: str  # within the Space's folder of presets, and also within RECIRC_HOME
    content: str


@dataclass
class Contents:
    """What a Space gets beside the app."""

    presets: list[PresetFile] = field(default_factory=list)
    mixers: list[TrainedMixer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the owner, on what goes and what stays


def choose_contents(
    models: Sequence[str], *, private: bool, saved_presets: bool, named_mixers: Sequence[str]
) -> Contents:
    """Choose what goes to a Space that offers these models.

    A private Space gets all that fits them. Any other gets the saved presets and the mixers only
    as the last two arguments ask, and without the names of the owner's texts.
    """
    contents = Contents()
    for model in models:
        # Showcases are made of bundled questions alone, and owe nothing to a saved preset.
        _add_prepared_file(contents, SHOWCASES, model)
        saved_path = f"{SAVED}/{file_name(model)}"
        if not (home() / saved_path).exists():
            _add_prepared(contents, model)
        elif private or saved_presets:
            _add_saved_preset(contents, saved_path, model, private)
            _add_prepared(contents, model)
        else:
            # What was prepared uses the saved preset's setting, and may hold a copy of its map.
            contents.notes.append(
                f"Keeping back your preset for {model}, and its tour. --presets publishes them."
            )
    _add_mixers(contents, models, private, named_mixers)
    return contents


def _add_saved_preset(contents: Contents, path: str, model: str, private: bool) -> None:
    preset = read_record(home() / path, Preset)
    if not private:
        preset = preset.model_copy(update={"heatmap": _without_names(preset.heatmap, model)})
    contents.presets.append(PresetFile(path, preset.model_dump_json()))
    contents.notes.append(
        f"Including your preset for {model}: its setting, figures, map and example."
    )


def _add_prepared(contents: Contents, model: str) -> None:
    """Add the preset and the tour that idle time made, where there are any."""
    preset_path = f"{PREPARED}/{file_name(model)}"
    preset = _read_prepared_preset(preset_path, model)
    if preset:
        contents.presets.append(PresetFile(preset_path, preset.model_dump_json()))

    _add_prepared_file(contents, TOURS, model)


def _add_prepared_file(contents: Contents, folder: str, model: str) -> None:
    path = f"{PREPARED}/{folder}/{file_name(model)}"
    if (home() / path).exists():
        contents.presets.append(PresetFile(path, (home() / path).read_text(encoding="utf-8")))


def _read_prepared_preset(path: str, model: str) -> Preset | None:
    """Read a prepared preset, without an example, or a map that comes from the owner's own text.

    Those can only be copies from a saved preset, which the owner may since have deleted.
    """
    try:
        preset = read_record(home() / path, Preset)
    except InputError:
        return None  # The server passes over a damaged one too, and prepares it again.
    if _without_names(preset.heatmap, model) != preset.heatmap:
        preset = preset.model_copy(update={"heatmap": None})
    return preset.model_copy(update={"example": None})


def _add_mixers(
    contents: Contents, models: Sequence[str], private: bool, names: Sequence[str]
) -> None:
    named = _by_digest([load_mixer(name) for name in names])
    candidates = _by_digest(configured_mixers()) | named
    # These go with the app's own files, byte for byte, since links name them by their digest.
    shipped = {read_record(card, MixerCard).digest for card in bundled("presets").rglob(CARD)}
    for digest, mixer in candidates.items():
        if digest not in shipped:
            _add_mixer(contents, mixer, models, private=private, is_named=digest in named)


def _by_digest(mixers: Sequence[TrainedMixer]) -> dict[str, TrainedMixer]:
    return {mixer.digest: mixer for mixer in mixers}


def _add_mixer(
    contents: Contents, mixer: TrainedMixer, models: Sequence[str], *, private: bool, is_named: bool
) -> None:
    """Add one of the owner's mixers if it may go, and a note either way."""
    model = next((model for model in models if fits_model(mixer, model)), None)
    if model is None and is_named:
        raise InputError(
            f"The mixer ({mixer}) is for {mixer.base.model}, which is not offered. Add --model."
        )
    if model is None:
        contents.notes.append(f"Leaving out a mixer for {mixer.base.model}, which is not offered.")
    elif private:
        contents.mixers.append(mixer)
        contents.notes.append(f"Including your mixer ({mixer}).")
    elif is_named:
        published = _for_the_public(mixer, model)
        contents.mixers.append(published)
        contents.notes.append(f"Including your mixer ({mixer}), as {published.short_digest}.")
    else:
        contents.notes.append(f"Keeping back your mixer ({mixer}). --mixer FOLDER publishes it.")


def _for_the_public(mixer: TrainedMixer, model: str) -> TrainedMixer:
    """Return a copy without the owner's names, and without the sketch of their training text.

    The sketch is a set of hashes, by which anyone could test guesses at that text, token by token.
    """
    published: TrainedMixer = _without_names(mixer, model)
    if mixer.data.name in _BUNDLED_TEXTS:
        return published
    no_sketch: frozenset[int] = frozenset()
    digest = digest_of(weights_file(mixer.network, mixer.curve, no_sketch))
    return published.model_copy(update={"training_sketch": no_sketch, "digest": digest})


def _without_names(value: Any, model: str) -> Any:
    """Copy a record, or any part of one, without the names of the owner's files and folders.

    Each of their texts is called `OWN_TEXT` instead, and their model is called `model`.
    """
    if isinstance(value, TextUse | TrainingData):
        if value.name in _BUNDLED_TEXTS:
            return value
        return value.model_copy(update={"name": OWN_TEXT})
    if isinstance(value, Provenance):
        if value.model.lower() == model.lower():
            return value
        return value.model_copy(update={"model": model})
    if isinstance(value, Record):
        parts = {name: _without_names(part, model) for name, part in value}
        return value.model_copy(update=parts)
    if type(value) in (list, tuple):
        return type(value)(_without_names(item, model) for item in value)
    return value
