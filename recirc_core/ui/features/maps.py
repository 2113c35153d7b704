"""The map of loops: the change in perplexity for each source and destination.

A cell is one loop. Measuring it scores a text with that loop. Screening estimates all cells at
once, from the slope of perplexity at strength zero, and is much quicker.
"""

from functools import partial
from typing import Any

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.errors import InputError
from recirc_core.experiments.maps.screen import PASSES_IN_A_SCREEN
from recirc_core.experiments.maps.screen_check import CHECKED_TOKENS, PASSES_IN_A_CHECK
from recirc_core.experiments.maps.sweep import (
    QUICK_SCREEN_TOKENS,
    measure_cell,
    quick_screen,
    sweep,
)
from recirc_core.models import every_pair
from recirc_core.present.labels import map_label
from recirc_core.present.tables import cell_table, to_csv
from recirc_core.results.history import Entry, Label
from recirc_core.results.maps import Sweep
from recirc_core.serving.catalog import Catalog
from recirc_core.settings import Recirculation
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import panel, slot, token_count_menu
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.estimates import Estimate, button_update, tokens_available
from recirc_core.ui.feature import Feature, Section, Traits, Updates
from recirc_core.ui.plan import JobRequest, Plan, plan_on_dataset
from recirc_core.ui.results.entries import content_id, parse_result
from recirc_core.ui.texts import OWN_TEXT_INPUT, chosen_dataset, text_chooser

QUICK_MAP_TOKENS = 256
TOKENS_FOR_A_CELL = [QUICK_MAP_TOKENS, 512, 1024, 4096]
_TOKENS_FOR_A_SCREEN = [1024, QUICK_SCREEN_TOKENS, 16384, 65536]
_SCREEN_LABEL = "Estimate the whole map"

VIEW = """
{% import "maps.html" as maps %}
{% set figure = heatmap.layer_map(entry.layers, result, settings) %}
{{ lead("Blue loops help the model to predict ordinary text, and orange ones hinder it.") }}
{{ chart(figure, "Map of loops. The boxes Source and Destination pick one too.") }}
{{ maps.about_map(result, entry) }}
"""
DETAILS = """
{% import "maps.html" as maps %}
{{ maps.how_to_read(result) }}
"""


def lay_out(form: Form) -> None:
    panel("map")
    slot("add-loop")
    form.start_button("map", _SCREEN_LABEL, variant="secondary", size="md", flag="screen")
    form.start_button("map", "Measure every cell", variant="secondary", size="md")
    with form.fold("map-options", "Which text, and how much"):
        text_chooser(form, "map_text")
        hint = "More text means less luck, and a longer wait."
        label = "Text to estimate the map on"
        sizes = token_count_menu(label, _TOKENS_FOR_A_SCREEN, QUICK_SCREEN_TOKENS, hint)
        form.add("screen_budget", sizes, called="length")
        label = "Text to measure every cell on"
        sizes = token_count_menu(label, TOKENS_FOR_A_CELL, QUICK_MAP_TOKENS, hint)
        form.add("map_budget", sizes, called="length")


def plan(controls: ControlValues, job_request: JobRequest) -> Plan:
    """Screen the map, measure every cell, or measure one more cell of a screened map."""
    if controls.peek("one_cell"):
        return _plan_one_cell(controls, job_request)
    strength = controls.strength()
    dataset = chosen_dataset(controls, "map_text")
    if controls.peek("screen"):
        make_map = partial(
            quick_screen, max_tokens=controls["screen_budget"], bos=bool(controls["bos"])
        )
    else:
        make_map = partial(
            sweep, spread=True, max_tokens=controls["map_budget"], **controls.reading_options()
        )
    job = controls.run(partial(make_map, dataset=dataset, strength=strength))
    return plan_on_dataset(controls, job, dataset, title="Map", setting=f"strength {strength}")


def _plan_one_cell(controls: ControlValues, job_request: JobRequest) -> Plan:
    """Measure the picked loop at the strength of the screened map that the browser sent."""
    screened = parse_result(job_request.so_far or "null", Sweep | None)
    if screened is None or screened.screen is None:
        raise InputError("The screened map that this cell was in is gone. Screen it again.")
    source, destination = controls.pair()
    loop = Recirculation(source, destination, screened.alpha, screened.beta, screened.ramp)
    # The screen read the tuning passages, so measuring on those would repeat its chance findings.
    dataset = chosen_dataset(controls, "map_text", HELD_OUT_PASSAGES)
    spec = partial(
        measure_cell, dataset=dataset, pair=loop, prefill=controls["prefill"], screened=screened
    )
    return Plan(map_label(controls.model().name, screened), controls.run(spec, "medium"))


def map_entry(model: str, layers: int, measured: Sweep | None, finished: bool = True) -> Entry:
    """Make an entry for a map that no job on this panel made, which may be empty.

    The entry records no controls' values, so it is never out of date, and opening it sets none.
    """
    if measured is None or not (measured.cells or measured.screen):
        label = Label(title="Map", model=model)
        return Entry(id=content_id(model), kind="map", label=label, layers=layers, result="null")
    result = measured.model_dump_json()
    return Entry(
        id=content_id(model + result),
        kind="map",
        label=map_label(model, measured),
        layers=layers,
        result=result,
        finished=finished,
    )


def presets_to_mark(catalog: Catalog, entry: Entry, _: object) -> dict[str, Any]:
    """Give a view the model's presets, as `settings`. A model that is not offered has none."""
    try:
        return {"settings": catalog.info(entry.label.model).settings}
    except InputError:
        return {"settings": []}


def _stored_map(controls: ControlValues) -> Entry:
    model = controls.model()
    return map_entry(model.name, model.layers, model.heatmap, finished=not model.lacks_heatmap)


def _button_labels(controls: ControlValues) -> Updates:
    return {
        "start_screen": button_update(controls, _estimate_screen),
        "start_map": button_update(controls, _estimate_every_cell),
    }


def _estimate_screen(controls: ControlValues) -> Estimate:
    layers = controls.model().layers
    tokens = tokens_available(controls, "map_text", controls["screen_budget"])
    # The cost is counted in tokens scored. A screen ends with a check, which measures a few cells.
    scored = PASSES_IN_A_SCREEN * tokens + PASSES_IN_A_CHECK * min(tokens, CHECKED_TOKENS)
    return Estimate(_SCREEN_LABEL, lambda speed: speed.scoring_seconds(layers, scored))


def _estimate_every_cell(controls: ControlValues) -> Estimate:
    layers = controls.model().layers
    strength = controls.strength()
    tokens = controls["map_budget"]
    return Estimate(
        f"Measure every cell at strength {strength.alpha:g}",
        lambda speed: speed.sweep_seconds(layers, every_pair(layers, strength), tokens),
    )


MAP = Feature(
    kind="map",
    title="Map",
    plan=plan,
    result=Sweep | None,
    view=VIEW,
    details=DETAILS,
    view_values=presets_to_mark,
    sections=[Section("Compare: map", lay_out, subtab="Ordinary text", position=10)],
    downloads={"Cells (CSV)": lambda measured: ("heatmap.csv", to_csv(cell_table(measured)))},
    traits=Traits(
        keeps_partial=True, stored_name="Stored map", returns_to_stored=True, script="map.js"
    ),
    large_controls=OWN_TEXT_INPUT.large_controls,
    stored=_stored_map,
    updates=_button_labels,
)
