"""The tab Look inside: a guided tour, and three views of one text.

The sense meter shows which of a word's two meanings each layer holds. The lens shows what each
layer would predict. The ripple shows how recirculating one token changes the later ones.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr

from recirc_core.checks import whole_number
from recirc_core.data.senses import FEWEST_SENTENCES, MOST_SENTENCES, bundled_words, users_word_from
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.inside.lens import lens
from recirc_core.experiments.inside.meter import sense_meter
from recirc_core.experiments.inside.passage import checked_text
from recirc_core.experiments.inside.ripple import ripple
from recirc_core.experiments.inside.tour import tour
from recirc_core.jobs import Job
from recirc_core.present.control_values import VIEWS, linked_view
from recirc_core.present.labels import view_label
from recirc_core.present.templates import render
from recirc_core.results.history import Entry
from recirc_core.results.inside import Lens, LensCell, Ripple, Tour
from recirc_core.results.measured import Measured
from recirc_core.results.requests import Request
from recirc_core.results.senses import SenseReading, word_ends
from recirc_core.serving.catalog import FALLBACK, Catalog
from recirc_core.storage.tours import shipped_tour
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, intro, panel, text_area
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits, json_download
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import link_to
from recirc_core.ui.results.entries import content_id

# A word of the visitor's own has two meanings, whose controls end in these numbers.
_MEANINGS = {1: "First", 2: "Second"}

# Each view is drawn by the macro of its kind in inside.html.
VIEW = """
{% import "inside.html" as views %}
{{ views[entry.kind](result) }}
"""
DETAILS = """
{% import "inside.html" as views %}
{% import "result.html" as runs %}
{{ views.details(entry.kind, result) }}
{{ runs.link(link) }}
"""


def _lay_out_text(form: Form) -> None:
    # The style sheet moves this between the row of subtabs and their content.
    with gr.Column(elem_id="inside-input"):
        example = bundled_words()[0].senses[0].example
        label = "Text to look into"
        box = text_area(example, label=label, lines=1, max_lines=4)
        form.add("inside_text", box, called="text", offers_undo=True)
        # A click on a token sets this to the index of one of its characters.
        form.add("inside_at", gr.Number(None, label="Word", visible=False))
        html("inside.chips", bundled_words())


def _lay_out_tour(form: Form) -> None:
    panel("tour")
    label = "Redo the tour with the loop that you picked"
    form.start_button("tour", label, variant="secondary", size="md", elem_classes="first-step")


def _lay_out_meter(form: Form) -> None:
    intro(
        "Which meaning does the model have in mind?",
        "For a word such as “bank”, this reads the meaning at each layer, on both passes.",
    )
    form.start_button("meter", "Show which meaning the model holds", elem_classes="first-step")
    with form.fold("own-word", "Add a word of your own"):
        _lay_out_own_word(form)
    panel("meter")


def _lay_out_own_word(form: Form) -> None:
    hint = (
        f"Give {FEWEST_SENTENCES} to {MOST_SENTENCES} sentences for each meaning, "
        "with the clue before the word."
    )
    form.add("word", gr.Textbox("", label="Your word", info=hint, max_lines=1), offers_undo=True)
    with gr.Row():
        for number, ordinal in _MEANINGS.items():
            with gr.Column():
                form.add(f"sense_{number}", gr.Textbox("", label=f"{ordinal} meaning", max_lines=1))
                sentences = text_area("", label=f"{ordinal} meaning's sentences", lines=6)
                form.add(f"sentences_{number}", sentences, offers_undo=True)


def _lay_out_lens(form: Form) -> None:
    intro(
        "What would each layer say next?",
        "This reads out a guess at the next word from every layer, as if the model stopped there.",
    )
    form.start_button("lens", "Show what each layer would predict", elem_classes="first-step")
    panel("lens")


def _lay_out_ripple(form: Form) -> None:
    intro(
        "How far does one second pass reach?",
        "Only one word gets the loop, and later ones light up as they become likelier or less so.",
    )
    label = "Show one word's effect on the later ones"
    form.start_button("ripple", label, elem_classes="first-step")
    panel("ripple")


def plan_tour(controls: ControlValues, _: JobRequest) -> Plan:
    model = controls.model()
    setting = controls.setting()
    measuring = controls.run(partial(tour, intervention=as_intervention(setting)))

    def job() -> Job[Tour]:
        result = yield from measuring
        # A tour holds nothing of this visitor's, so it can be stored for later visitors.
        if setting == model.tour_setting and model.tour is None:
            model.tour = result
        return result

    return Plan(view_label("tour", model.name, setting), job())


def plan_meter(controls: ControlValues, _: JobRequest) -> Plan:
    """Plan the meter for the visitor's own word, if they have typed one, or for a bundled word."""
    typed_word = str(controls.peek("word") or "").strip()
    is_in_text = bool(typed_word and word_ends(typed_word, controls.text("inside_text")))
    # After a click on a bundled word or a token, the visitor's word counts only if the text has it.
    if controls.peek("by_click") and not is_in_text:
        return _plan_view(controls, "meter", sense_meter)

    word = controls.text("word")
    if typed_word:
        senses = [
            (controls.text(f"sense_{number}"), controls.text(f"sentences_{number}"))
            for number in _MEANINGS
        ]
        return _plan_view(
            controls, "meter", partial(sense_meter, users_word=users_word_from(word, senses))
        )
    if any(controls.peek(f"sentences_{number}") for number in _MEANINGS):
        raise InputError(
            "You have given sentences for a word of your own. Type the word too, under “Your word”."
        )
    return _plan_view(controls, "meter", sense_meter)


def plan_lens(controls: ControlValues, _: JobRequest) -> Plan:
    return _plan_view(controls, "lens", lens)


def plan_ripple(controls: ControlValues, _: JobRequest) -> Plan:
    return _plan_view(controls, "ripple", ripple)


def _plan_view(controls: ControlValues, kind: str, measure: Callable[..., Job[Any]]) -> Plan:
    """Plan a view of the text in the box, at the word that was clicked, if any."""
    model = controls.model().name
    setting = controls.setting()
    text = checked_text(controls.text("inside_text"))
    character = controls["inside_at"]
    if character is not None:
        character = whole_number("place in the text", character, 0)
    spec = partial(measure, text=text, intervention=as_intervention(setting), near=character)
    return Plan(view_label(kind, model, setting, text), controls.run(spec, "medium"))


def cell(cell: LensCell, layer: int, piece: str) -> str:
    """Draw what both sides would predict at one cell of the lens. `piece` is the cell's token."""
    return render("inside.cell", cell, layer, piece)


def _link(catalog: Catalog, entry: Entry, result: Measured) -> dict[str, Any]:
    # The request skips validation, which would refuse the tour's empty text.
    text = str(entry.controls.get("inside_text", ""))
    request = Request.model_construct(prompt=text, setting=result.setting)
    view = linked_view(entry.kind, entry.controls)
    return {"link": link_to(catalog, entry.label.model, request, view)}


def _stored_tour(controls: ControlValues) -> Entry:
    """Return the model's tour, or the fallback's until it has one.

    A tour explains the method, at a setting of its own. So it depends on none of the controls.
    """
    stored = controls.model().tour or shipped_tour(FALLBACK)
    result = stored.model_dump_json()
    label = view_label("tour", stored.provenance.model, stored.setting)
    return Entry(id=content_id(result), kind="tour", label=label, result=result)


TOUR = Feature(
    kind="tour",
    title=VIEWS["tour"],
    plan=plan_tour,
    result=Tour,
    view=VIEW,
    details=DETAILS,
    view_values=_link,
    sections=[Section("Look inside", _lay_out_tour, subtab="Tour", position=10)],
    traits=Traits(stored_name="Recorded tour", script="inside.js"),
    stored=_stored_tour,
)
METER = Feature(
    kind="meter",
    title=VIEWS["meter"],
    plan=plan_meter,
    result=SenseReading,
    view=VIEW,
    details=DETAILS,
    view_values=_link,
    sections=[
        Section("Look inside", _lay_out_text),  # The lens and the ripple read it too.
        Section("Look inside", _lay_out_meter, subtab="Sense meter", position=20),
    ],
    downloads=json_download("meter"),
    traits=Traits(replaces_running=True, script="inside.js"),
)
LENS = Feature(
    kind="lens",
    title=VIEWS["lens"],
    plan=plan_lens,
    result=Lens,
    view=VIEW,
    details=DETAILS,
    view_values=_link,
    sections=[Section("Look inside", _lay_out_lens, subtab="Lens", position=30)],
    downloads=json_download("lens"),
    traits=Traits(replaces_running=True, script="inside.js"),
    calls=[cell],
)
RIPPLE = Feature(
    kind="ripple",
    title=VIEWS["ripple"],
    plan=plan_ripple,
    result=Ripple,
    view=VIEW,
    details=DETAILS,
    view_values=_link,
    sections=[Section("Look inside", _lay_out_ripple, subtab="Ripple", position=40)],
    downloads=json_download("ripple"),
    traits=Traits(replaces_running=True, script="inside.js"),
)
