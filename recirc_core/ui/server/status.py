"""All that the page shows of its controls' values before any job runs.

That is the model's state, the setting, and whatever each feature adds, such as a job's cost.
"""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.present.control_values import (
    ADAPTIVE,
    loop_buttons,
    values_of_setting,
    values_with_another_loop,
)
from recirc_core.present.templates import problem, render
from recirc_core.results.history import Entry
from recirc_core.results.mixers import MixerCard
from recirc_core.results.stored_settings import NamedSetting
from recirc_core.serving.catalog import Catalog, ModelInfo, fits_model
from recirc_core.setting_parser import parse_loops
from recirc_core.settings import MAX_LOOPS, FixedSetting, loops_of
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Updates, all_features
from recirc_core.ui.results.drawing import entry_with_html

# A visitor's mixer, with the name that they gave it, which may be empty.
NamedMixer = tuple[str, MixerCard]
_OWN_SETTING = "Your own setting"
_NEEDS_MENDING = "The loop can't run. Open Settings to see why."
_NO_VALUES = "{}"  # Choosing it in the menu of presets changes no control.
_STORED_DRAWINGS_KEPT = 64


def page_status(
    controls: ControlValues, own_mixers: Sequence[NamedMixer], known_ids: Collection[str]
) -> dict[str, Any]:
    """Return what assets/scripts/status.js shows.

    `known_ids` are those of the stored results that the page has, which are not sent again.
    """
    service = controls.service
    model = controls.model()
    # The page stops asking once nothing is changing. So this is read before the stored results,
    # or a result that was finished in between would never be sent.
    is_changing = service.has_more_to_show(model.name)
    is_loading = service.state(model.name).phase == "loading"
    stored = _stored_results(controls, known_ids)

    slots = _model_slots(controls) | _setting_slots(controls)
    updates: Updates = {
        "preset": _preset_menu(controls),
        "mixer": {"choices": mixer_menu(controls, own_mixers)},
    }
    for feature in all_features().values():
        if feature.slots:
            slots |= feature.slots(controls)
        if feature.updates:
            updates |= feature.updates(controls)
    return {
        "changing": is_changing,
        "loading": is_loading,
        "stored": stored,
        "slots": slots,
        "updates": updates,
    }


def _stored_results(
    controls: ControlValues, known_ids: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Return a model's ready-made results, by feature. A known one comes as its id alone."""
    stored: dict[str, dict[str, Any]] = {}
    for kind, feature in all_features().items():
        entry = feature.stored(controls) if feature.stored else None
        if entry is None:
            continue
        stored[kind] = {"id": entry.id}
        if entry.id not in known_ids:
            undated = entry.model_dump_json(exclude={"created"})
            html = _stored_html(controls.service.catalog, undated)
            stored[kind] |= {"entry": entry, "html": html}
    return stored


@lru_cache(maxsize=_STORED_DRAWINGS_KEPT)
def _stored_html(catalog: Catalog, entry_json: str) -> str:
    """Draw a ready-made result, once for all visitors."""
    html: str = entry_with_html(catalog, Entry.model_validate_json(entry_json))["html"]
    return html


def _model_slots(controls: ControlValues) -> dict[str, str]:
    catalog = controls.service.catalog
    model = controls.model()
    fallback_notice = catalog.notice if model is catalog.default else ""
    state = controls.service.state(model.name)
    return {
        "model": render("page.model_status", model, state, fallback_notice),
        "model-in-brief": render("page.model_in_brief", model, state, fallback_notice),
    }


def _setting_slots(controls: ControlValues) -> dict[str, str]:
    """Draw where the setting comes from or what is wrong with it, its diagram, and its loops."""
    slots = {"origin": "", "diagram": "", "loops": "", "add-loop": ""}
    try:
        setting = controls.setting()
    except InputError as error:
        return slots | {"origin": problem(str(error)), "setting-in-brief": _NEEDS_MENDING}

    model = controls.model()
    slots["diagram"] = render("diagram.stack", model.layers, setting)
    slots["setting-in-brief"] = render("page.setting_in_brief", setting)
    if isinstance(setting, MixerCard):
        return slots | {"origin": render("mixer.summary", setting)}

    other_loops = parse_loops(controls.text("other_loops"), controls.strength())
    # "Add a loop" lists the picked loop among the others, until the visitor picks a new one.
    is_adding = len(other_loops) == len(loops_of(setting))
    has_room = len(other_loops) + 1 < MAX_LOOPS
    with_another = values_with_another_loop(setting)
    return slots | {
        "origin": render("page.origin", _matching_preset(model, setting)),
        "loops": render("page.loops", setting, loop_buttons(setting), is_adding),
        "add-loop": render("page.add_loop", with_another, is_adding, has_room),
    }


def _preset_menu(controls: ControlValues) -> dict[str, Any]:
    """Return the choices and value of the menu. A choice's value is the controls' values."""
    model = controls.model()
    # Of presets with the same values, the menu has the first one's label, in the last one's place.
    labels = {_as_json(preset): preset.label for preset in reversed(model.settings)}
    choices = [(label, values) for values, label in reversed(labels.items())]
    choices.append((_OWN_SETTING, _NO_VALUES))
    try:
        current = _matching_preset(model, controls.setting())
    except InputError:
        current = None
    return {"choices": choices, "value": _as_json(current) if current else _NO_VALUES}


def _as_json(preset: NamedSetting) -> str:
    return json.dumps(values_of_setting(preset.setting))


def _matching_preset(model: ModelInfo, setting: FixedSetting | MixerCard) -> NamedSetting | None:
    """Find the preset that computes the same, in whatever order its loops were picked."""
    if isinstance(setting, MixerCard):
        return None
    for preset in model.settings:
        if as_intervention(preset.setting) == as_intervention(setting):
            return preset
    return None


def mixer_menu(controls: ControlValues, own_mixers: Sequence[NamedMixer]) -> list[tuple[str, str]]:
    """List the label and digest of each mixer to choose from.

    A mixer that the server has but does not offer shows only while it is in use, as it is after a
    link or a run has named it.
    """
    model = controls.model()
    offered = {mixer.digest for mixer in model.listed_mixers}
    if controls["method"] == ADAPTIVE:
        offered.add(controls.text("mixer"))

    labels = {
        mixer.digest: _mixer_label("", mixer) for mixer in model.mixers if mixer.digest in offered
    }
    for name, mixer in own_mixers:
        if fits_model(mixer, model.name):
            labels[mixer.digest] = _mixer_label(name, mixer)
    return [(label, digest) for digest, label in labels.items()]


def _mixer_label(name: str, mixer: MixerCard) -> str:
    about = f"{mixer.source}→{mixer.destination}, {mixer.steps} steps on {mixer.data.name}"
    return f"{name or mixer.short_digest}: {about}"
