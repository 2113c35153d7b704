"""The map for the question on Compare: what every loop does to its answer.

A contrast is two ways in which the answer could go on, and the cells are coloured by its odds.
answer-map.js starts a map after each comparison of a new question.
"""

from functools import partial
from typing import Any

import gradio as gr

from recirc_core.experiments.answer_maps.mapping import TELLING_STRENGTH, map_loops
from recirc_core.experiments.answer_maps.posing import SENTENCE_TOKENS, Asking
from recirc_core.present import answer_maps, sentences
from recirc_core.present.control_values import (
    ADAPTIVE,
    ANSWER_MAP,
    Values,
    values_of_contrast,
    values_of_query,
)
from recirc_core.present.labels import about_query
from recirc_core.present.summaries.answer_maps import answer_map_table
from recirc_core.present.tables import to_csv
from recirc_core.results.answer_maps import AboutAnswer, AnswerMap, Contrast
from recirc_core.results.history import Entry, Label
from recirc_core.results.record import validated
from recirc_core.results.requests import Query, Request
from recirc_core.serving.catalog import Catalog
from recirc_core.settings import Strength
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import panel, text_area
from recirc_core.ui.controls import ANSWER_OPTIONS, ControlValues
from recirc_core.ui.feature import Feature, Section, Traits
from recirc_core.ui.features.alternatives import QUESTION_TAB, alternatives
from recirc_core.ui.opening import recording_on_show
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import link_to
from recirc_core.ui.results.entries import content_id

TITLE = "Map of answers"

VIEW = """
{% import "answer_map.html" as maps %}
{{ maps.whole(result, entry.finished) if result else maps.blank(entry.layers) }}
"""
DETAILS = """
{% import "answer_map.html" as maps %}
{% import "result.html" as runs %}
{% if result %}
  {{ maps.details(result) }}
  {{ runs.link(link) }}
{% endif %}
"""


def lay_out_map(form: Form) -> None:
    form.started_by_script(ANSWER_MAP)
    panel(ANSWER_MAP)


def lay_out_options(form: Form) -> None:
    with form.fold("contrast", "What would make it say something else?"):
        with gr.Row():
            box = partial(text_area, "", lines=1, max_lines=3, min_width=120)
            form.add("map_toward", box(label="What would make it say"), called="possible answers")
            form.add("map_against", box(label="instead of"), called="possible answers")
        hint = "A click on a word of an answer fills these in."
        form.add("map_lead", box(label="after the words", info=hint), called="possible answers")
        form.start_button(ANSWER_MAP, "Map this question", variant="secondary", size="md")


def asking_of(controls: ControlValues) -> Asking:
    """Read the question on Compare, with the contrast that the visitor has asked for, if any."""
    options = {name: controls[name] for name in ANSWER_OPTIONS}
    query = validated(
        Query,
        prompt=controls.text("prompt"),
        answer_start=controls.text("answer_start"),
        bos=bool(controls["bos"]),
        **options,
    )
    if query.max_new_tokens >= SENTENCE_TOKENS:
        controls.ignore("max_new_tokens")
    contrast = Contrast(**{name: controls.text(f"map_{name}") for name in Contrast.model_fields})
    return Asking.on_the_page(query, contrast)


def values_of_recorded(about: AboutAnswer) -> Values:
    """Return the values that `asking_of` would read for a result that was recorded."""
    asked = Contrast(toward=about.contrast.toward.strip(), against=about.contrast.against.strip())
    values = values_of_query(about.query) | values_of_contrast(asked)
    del values["max_new_tokens"]
    return values | {"model": about.provenance.model}


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    asking = asking_of(controls)
    strength = _strength_to_map(controls)
    whole = bool(controls.peek("every_loop"))
    spec = partial(map_loops, asking=asking, strength=strength, whole_if_long=whole)
    return Plan(_label(controls.model().name, asking.query, strength), controls.run(spec))


def _strength_to_map(controls: ControlValues) -> Strength:
    """Return the setting's strength. A map takes long, so a later change does not outdate it."""
    if controls.peek("method") == ADAPTIVE or controls.peek("alpha") == 0:
        return Strength(TELLING_STRENGTH)
    strength = controls.strength()
    controls.ignore("method", "alpha", "beta", "ramp")
    return strength


def _label(model: str, query: Query, strength: Strength) -> Label:
    setting = f"strength {strength}{sentences.sampling(query)}"
    return Label(title=TITLE, model=model, setting=setting, text=about_query(query))


def _stored_map(controls: ControlValues) -> Entry:
    """Return the recorded map, or else an empty one whose cells can be picked."""
    recording = recording_on_show(controls)
    if recording is None:
        model = controls.model()
        label = Label(title=TITLE, model=model.name)
        entry_id = content_id(ANSWER_MAP + model.name)
        return Entry(id=entry_id, kind=ANSWER_MAP, label=label, layers=model.layers, result="null")

    found = recording.answer_map
    result = found.model_dump_json()
    return Entry(
        id=content_id(result),
        kind=ANSWER_MAP,
        label=_label(found.provenance.model, found.query, found.strength),
        layers=found.layers,
        controls=values_of_recorded(found),
        result=result,
    )


def _link(catalog: Catalog, entry: Entry, found: AnswerMap | None) -> dict[str, Any]:
    """Link to the map, with the loop picked that pushes hardest."""
    if found is None:
        return {}
    setting = found.setting_of(answer_maps.strongest_cell(found))
    request = Request(**dict(found.query), setting=setting)
    # The contrast is linked as it was asked for, since its tokens may not survive being spelt.
    asked = {name: entry.controls.get(f"map_{name}") for name in Contrast.model_fields}
    view = {"view": ANSWER_MAP} | {name: str(text) for name, text in asked.items() if text}
    return {"link": link_to(catalog, entry.label.model, request, view)}


MAP_OF_ANSWERS = Feature(
    kind=ANSWER_MAP,
    title=TITLE,
    plan=plan,
    result=AnswerMap | None,
    view=VIEW,
    details=DETAILS,
    view_values=_link,
    sections=[
        Section("Compare: map", lay_out_map, subtab=QUESTION_TAB, position=1),
        Section("Compare: prompt", lay_out_options, position=17),
    ],
    downloads={"Cells (CSV)": lambda found: ("map.csv", to_csv(answer_map_table(found)))},
    traits=Traits(
        replaces_running=True,
        keeps_partial=True,
        stored_name="Recorded map",
        script="answer-map.js",
    ),
    stored=_stored_map,
    calls=[alternatives],
)
