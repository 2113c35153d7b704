"""Both sides' odds on possible answers: to the prompt on Compare, and to a message in Chat.

The two sides are the plain and the recirculated model. The odds are the probability that a side
gives to each answer that the visitor has typed.
"""

from dataclasses import replace
from functools import partial

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.experiments.answers.odds import checked_choices, odds_by_strength
from recirc_core.present.labels import run_label
from recirc_core.results.odds import Odds
from recirc_core.results.requests import Request
from recirc_core.sampling import GREEDY
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import panel, text_area
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits, json_download
from recirc_core.ui.features.chat import conversation_so_far, typed_message
from recirc_core.ui.features.compare import prompt_request
from recirc_core.ui.plan import JobRequest, Plan

TITLE = "Answer odds"
# No answer is written, so the odds do not depend on these controls.
_NO_SAMPLING = {"max_new_tokens": 1, **GREEDY._asdict()}

VIEW = """
{% import "result.html" as runs %}
{{ lead(leads.odds(result.choices)) }}
{{ runs.odds(result.choices) }}
{{ warnings(sentences.warnings(result.provenance, result.request.bos)) }}
{% if result.curve %}
  {{ chart(odds_plot(result), "Each possible answer's probability at each strength") }}
{% endif %}
"""
DETAILS = """
{% set setting = result.request.setting %}
<p class="hint">
  {{ sentences.HOW_ODDS_ARE_COUNTED | explained }}
  One prompt is an anecdote: try a list, under Judge.
  {% if result.request.messages %}
    Both sides read the same history here: the plain side's, or the one that you picked.
  {% endif %}
  {% if result.curve %}
    A loop that pushes toward an answer lifts its line to the right of zero.
    {% if loops_of(setting) | rejectattr("beta", "in", [1, "convex"]) | list %}
      With your beta, a strength of zero is not the plain model.
    {% endif %}
    {% if setting.loops is defined %}
      The strength is that of the strongest loop, and the others are scaled with it.
    {% endif %}
  {% endif %}
</p>
"""


def lay_out(form: Form, prefix: str) -> None:
    with (
        form.fold(f"{prefix}odds", "How likely is each of several answers?"),
        gr.Row(elem_classes="with-button"),
    ):
        box = text_area(
            "", label="Possible answers, one on each line", placeholder="Yes\nNo", lines=2, scale=6
        )
        form.add(f"{prefix}choices", box, called="possible answers")
        form.start_button(f"{prefix}odds", "Show the odds", variant="secondary", min_width=120)
    panel(f"{prefix}odds")


def plan_for_prompt(controls: ControlValues, _: JobRequest) -> Plan:
    request = prompt_request(controls, **_NO_SAMPLING)
    return _plan(controls, request, controls.text("choices"))


def plan_for_message(controls: ControlValues, job_request: JobRequest) -> Plan:
    """Weigh answers to the message in the box, or else to the last one that was sent.

    Both sides get the same history, so that only the loop differs.
    """
    conversation = conversation_so_far(controls, job_request)
    history = conversation.history("plain")
    message = typed_message(controls)
    if not message.strip():
        if not conversation.turns:
            raise InputError("There is no message to weigh answers to. Type one first.")
        # The history ends with the last message and its answer.
        message = history[-2].content
        history = history[:-2]
    request = controls.request(message, "chat_", messages=history, **_NO_SAMPLING)
    return _plan(controls, request, controls.text("chat_choices"))


def _plan(controls: ControlValues, request: Request, typed_answers: str) -> Plan:
    answers = [line.strip() for line in typed_answers.splitlines() if line.strip()]
    if len(set(answers)) < 2:
        raise InputError("Type two or more possible answers, one on each line.")
    spec = partial(odds_by_strength, request=request, choices=checked_choices(answers))
    label = run_label(controls.model().name, request, TITLE)
    return Plan(label, controls.run(spec, "medium"))


ODDS = Feature(
    kind="odds",
    title=TITLE,
    plan=plan_for_prompt,
    result=Odds,
    view=VIEW,
    details=DETAILS,
    sections=[Section("Compare: prompt", partial(lay_out, prefix=""), position=20)],
    downloads=json_download("odds"),
    traits=Traits(replaces_running=True),
)
CHAT_ODDS = replace(
    ODDS,
    kind="chat_odds",
    plan=plan_for_message,
    sections=[Section("Chat", partial(lay_out, prefix="chat_"), position=20)],
    traits=Traits(replaces_running=True, script="chat.js"),
)
