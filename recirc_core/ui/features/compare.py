"""Both sides' answers to one prompt, with their surprise at each token.

The two sides are the plain and the recirculated model. Surprise is a token's loss.
"""

from contextlib import suppress
from typing import Any

import gradio as gr

from recirc_core.data.examples import examples, harmful_setting
from recirc_core.errors import InputError
from recirc_core.experiments.answers.answering import MAX_PROMPT_TOKENS
from recirc_core.present.control_values import values_of_request, values_of_setting
from recirc_core.present.labels import run_label
from recirc_core.present.tables import to_csv, token_table
from recirc_core.present.templates import render
from recirc_core.results.answers import Answers
from recirc_core.results.history import Entry
from recirc_core.results.requests import MAX_PROMPT_CHARACTERS, PAGE_ANSWER_TOKENS, Request
from recirc_core.results.runs import Run
from recirc_core.results.showcases import Showcase
from recirc_core.serving.catalog import FALLBACK, Catalog
from recirc_core.storage.showcases import shipped_showcases
from recirc_core.ui.components.answer_options import answer_options, system_prompt
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, panel, slot, text_area
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits, Updates
from recirc_core.ui.features import use_setting
from recirc_core.ui.opening import SHOWCASE, recording_on_show, showcases_of, values_of_showcase
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import chats, link_to
from recirc_core.ui.results.entries import content_id

# The label of the prompt's box, by whether the model chats.
_PROMPT_LABELS = {True: "Your question", False: "The start of a text, for the model to continue"}

VIEW = """
{% import "comparison.html" as comparison %}
{% if entry.finished %}
  {{ comparison.story(result, showcase, as_markdown) }}
{% else %}
  {{ comparison.so_far(result, entry.controls.get("answer_start") or "", as_markdown) }}
{% endif %}
"""
DETAILS = """
{% import "comparison.html" as comparison %}
{% if entry.finished %}
  {{ comparison.details(result, showcase, link) }}
{% endif %}
"""


def lay_out(form: Form) -> None:
    model = form.catalog.default
    with gr.Row(elem_id="prompt-row"):
        prompt = examples()[0].prompt(model.chats)
        label = _PROMPT_LABELS[model.chats]
        box = text_area(prompt, label=label, lines=2, max_lines=4, scale=6, min_width=240)
        form.add("prompt", box, called="question", offers_undo=True)
        form.start_button("compare", "Compare", min_width=110)
        form.start_on(box.submit, "compare")
    form.add(SHOWCASE, gr.Textbox("", label="Showcase", visible="hidden"), is_draft=False)
    slot("examples")
    panel("compare")


def lay_out_options(form: Form) -> None:
    with form.fold("answer-options", "System prompt, answer length and randomness"):
        system_prompt(form, prefix="")
        answer_options(form, prefix="", answer_tokens=PAGE_ANSWER_TOKENS)
        hint = "Both sides go on from these words. A click on another likely token fills this in."
        form.add("answer_start", text_area("", label="Start of the answer", info=hint))
        label = "Also time reading the prompt token by token (the exact prefill)"
        form.add("time_exact", gr.Checkbox(False, label=label))
        html("page.limits", MAX_PROMPT_TOKENS, MAX_PROMPT_CHARACTERS)


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    model = controls.model().name
    # Timing the exact prefill only adds a row, so a change of that box does not outdate a result.
    request = prompt_request(controls, time_exact=bool(controls.peek("time_exact")))
    return Plan(run_label(model, request), controls.service.compare(model, request))


def prompt_request(controls: ControlValues, **fixed: object) -> Request:
    """Build the request for the prompt on Compare. The `fixed` options are not read."""
    prompt = controls.text("prompt")
    return controls.request(prompt, "", answer_start=controls.text("answer_start"), **fixed)


def run_entry(run: Run) -> Entry:
    """Make an entry for a run that was stored, or saved as a file."""
    model = run.score.provenance.model
    result = run.model_dump_json()
    return Entry(
        id=content_id(result),
        kind="compare",
        label=run_label(model, run.request),
        controls=values_of_request(model, run.request),
        result=result,
    )


def _stored_example(controls: ControlValues) -> Entry | None:
    recording = recording_on_show(controls)
    run = recording.run if recording else controls.model().example
    return run_entry(run) if run else None


def _view_values(catalog: Catalog, entry: Entry, result: Run | Answers) -> dict[str, Any]:
    values: dict[str, Any] = {"as_markdown": chats(catalog, entry)}
    if isinstance(result, Run):
        values["link"] = link_to(catalog, entry.label.model, result.request)
        values["showcase"] = _showcase_of(catalog, entry.label.model, result.request)
    return values


def _showcase_of(catalog: Catalog, model: str, request: Request) -> Showcase | None:
    """Return the showcase whose example and setting a request has, if there is one."""
    showcases = shipped_showcases(FALLBACK) if model == FALLBACK else None
    with suppress(InputError):
        showcases = catalog.info(model).showcases
    for showcase in showcases.recorded if showcases else ():
        if showcase.recording and showcase.recording.run.request == request:
            return showcase
    return None


def _slots(controls: ControlValues) -> dict[str, str]:
    return {
        "examples": _example_buttons(controls),
        use_setting.SLOT: use_setting.snippets_of(controls),
    }


def _example_buttons(controls: ControlValues) -> str:
    model = controls.model()
    showcases = [
        (showcase.title, values_of_showcase(model, showcase))
        for showcase in showcases_of(model).recorded
    ]
    prompts = [(example, example.prompt(model.chats)) for example in examples()]
    harmful = values_of_setting(harmful_setting(model.layers))
    return render("page.examples", showcases, prompts, harmful)


def _prompt_label(controls: ControlValues) -> Updates:
    return {"prompt": {"label": _PROMPT_LABELS[controls.model().chats]}}


COMPARE = Feature(
    kind="compare",
    title="Comparison",
    plan=plan,
    result=Run,
    partial_result=Answers,
    view=VIEW,
    details=DETAILS,
    view_values=_view_values,
    sections=[
        Section("Compare: prompt", lay_out, position=10),
        Section("Compare: prompt", lay_out_options, position=15),
        Section("Compare: prompt", use_setting.lay_out_snippets, position=95),
    ],
    downloads={
        "Tokens (CSV)": lambda run: ("tokens.csv", to_csv(token_table(run.score))),
        "Run (JSON)": lambda run: ("run.json", run.model_dump_json()),
    },
    traits=Traits(
        replaces_running=True, resumable=False, stored_name="Recorded example", script="compare.js"
    ),
    stored=_stored_example,
    slots=_slots,
    updates=_prompt_label,
)
