"""Both sides' answers to one prompt, with their surprise at each token.

The two sides are the plain and the recirculated model. Surprise is a token's loss.
"""

from typing import Any

import gradio as gr

from recirc_core.data.examples import examples, harmful_setting
from recirc_core.experiments.answers.answering import MAX_PROMPT_TOKENS
from recirc_core.present.control_values import (
    Values,
    values_of_contrast,
    values_of_query,
    values_of_request,
    values_of_setting,
)
from recirc_core.present.labels import run_label
from recirc_core.present.tables import to_csv, token_table
from recirc_core.present.templates import render
from recirc_core.results.answers import Answers
from recirc_core.results.history import Entry
from recirc_core.results.requests import DEFAULT_ANSWER_TOKENS, MAX_PROMPT_CHARACTERS, Request
from recirc_core.results.runs import Run
from recirc_core.results.showcases import Showcase
from recirc_core.serving.catalog import Catalog, ModelInfo
from recirc_core.ui.components.answer_options import answer_options, system_prompt
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, panel, slot, text_area
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits
from recirc_core.ui.features.alternatives import QUESTION_TAB
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import link_to
from recirc_core.ui.results.entries import content_id

VIEW = """
{% import "result.html" as runs %}
{% import "score.html" as scores %}
{% if not entry.finished %}
  {{ runs.answers(result, finished=false) }}
{% else %}
  {% set request = result.request %}
  <p class="verdict">{{ sentences.parting(request, result.answers) | explained }}</p>
  {{ runs.answers(result.answers, request, can_pick=not request.messages) }}
  {{ warnings(sentences.run_warnings(result)) }}
  {% if request.answer_start %}
    <p class="actions">
      <span class="hint">Both sides were given the dotted words.</span>
      <button class="small" data-example='{"answer_start": ""}'
        data-only-now="{}">Let them start by themselves</button>
    </p>
  {% endif %}
  {% if transcript_in(request.prompt) %}
    <p class="actions">
      <span class="hint">The prompt looks like a conversation, and was read as one message.</span>
      <button class="small"
        data-transcript='{{ request.prompt | tojson }}'>Import it into Chat as turns</button>
    </p>
  {% endif %}
  {{ runs.fork(result.fork, result.answers) }}
  {{ runs.odds(result.choices) }}
  <h3>Surprise, token by token</h3>
  {{ scores.whole(result.score) }}
  {{ runs.timing(result) }}
  {{ runs.prompt(result) }}
  {{ runs.link(link) }}
{% endif %}
"""


def lay_out(form: Form) -> None:
    first_prompt = examples()[0].prompt(form.catalog.default.chats)
    with gr.Row(elem_id="prompt-row"):
        box = text_area(first_prompt, label="Prompt", lines=2, max_lines=4, scale=6, min_width=260)
        form.add("prompt", box, offers_undo=True)
        form.start_button("compare", "Compare", min_width=120)
        form.start_on(box.submit, "compare")
    slot("showcases")
    slot("examples")
    label = "System prompt, answer length and randomness"
    with gr.Accordion(label, open=False, elem_id="answer-options"):
        _lay_out_options(form)
    panel("compare")


def _lay_out_options(form: Form) -> None:
    system_prompt(form, prefix="")
    answer_options(form, prefix="", answer_tokens=DEFAULT_ANSWER_TOKENS)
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


def _stored_example(model: ModelInfo) -> Entry | None:
    return run_entry(model.example) if model.example else None


def _link(catalog: Catalog, entry: Entry, result: Run | Answers) -> dict[str, Any]:
    if not isinstance(result, Run):
        return {}
    return {"link": link_to(catalog, entry.label.model, result.request)}


def _example_buttons(controls: ControlValues) -> dict[str, str]:
    model = controls.model()
    prompts = [(example, example.prompt(model.chats)) for example in examples()]
    harmful = values_of_setting(harmful_setting(model.layers))
    showcases = model.showcases.holding if model.showcases else []
    chips = [(showcase, _values_of_showcase(showcase)) for showcase in showcases]
    return {
        "examples": render("page.examples", prompts, harmful),
        "showcases": render("finding.showcases", chips) if chips else "",
    }


def _values_of_showcase(showcase: Showcase) -> Values:
    """Return the values with which the page asks a showcase's example, and maps it."""
    values = values_of_setting(showcase.setting) | {"map_alpha": showcase.setting.alpha}
    if showcase.example and showcase.contrast:
        values |= values_of_query(showcase.example) | values_of_contrast(showcase.contrast)
    return values | {"map_tab": QUESTION_TAB}


COMPARE = Feature(
    kind="compare",
    title="Comparison",
    plan=plan,
    result=Run,
    partial_result=Answers,
    view=VIEW,
    view_values=_link,
    sections=[Section("Compare: prompt", lay_out, position=10)],
    downloads={
        "Tokens (CSV)": lambda run: ("tokens.csv", to_csv(token_table(run.score))),
        "Run (JSON)": lambda run: ("run.json", run.model_dump_json()),
    },
    traits=Traits(
        replaces_running=True, resumable=False, stored_name="Stored example", script="compare.js"
    ),
    stored=_stored_example,
    slots=_example_buttons,
)
