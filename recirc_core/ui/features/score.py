"""The plain and the recirculated model's perplexity on the visitor's own text."""

from functools import partial

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.data.windows import DEFAULT_WINDOW
from recirc_core.engine import as_intervention
from recirc_core.experiments.evaluator import control_of
from recirc_core.experiments.score import score
from recirc_core.present.tables import to_csv, token_table
from recirc_core.results.scores import Score
from recirc_core.ui.components.form import Form, Preview
from recirc_core.ui.components.widgets import intro, panel, token_count_menu
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section
from recirc_core.ui.plan import JobRequest, Plan, plan_on_dataset
from recirc_core.ui.texts import (
    OWN_TEXT,
    OWN_TEXT_INPUT,
    has_own_text,
    own_dataset,
    preview_own_files,
)

_DEFAULT_TOKENS = 2048
_TOKEN_COUNTS = [512, _DEFAULT_TOKENS, 8192, 16384]

VIEW = """
{% import "score.html" as scores %}
{{ lead(leads.prediction(result.change, result.temperature, result.control)) }}
{{ warnings(sentences.score_warnings(result)) }}
{{ scores.tokens(spans.of_score(result)) }}
{{ scores.strengths(result) }}
"""
DETAILS = """
{% import "score.html" as scores %}
{{ scores.details(result) }}
"""


def lay_out(form: Form) -> None:
    intro(
        "Does the loop help the model to predict a text?",
        "The model reads it with and without the loop, and guesses each next word. "
        "Paste a text, or just press the button.",
    )
    hint = "Leave this empty to try a few model-written passages."
    OWN_TEXT_INPUT.lay_out(form, "Paste a text", called="pasted text", hint=hint)
    # A pasted text is scored as it stands, so only the files need a preview.
    options = [OWN_TEXT_INPUT.column_control, OWN_TEXT_INPUT.encoding_control]
    form.preview("own", Preview(preview_own_files, [OWN_TEXT_INPUT.files_control], options))
    with form.fold("score-options", "How much of it to read"):
        hint = f"From the start, {DEFAULT_WINDOW:,} at a time. A token is a word or part of one."
        sizes = token_count_menu("Read up to", _TOKEN_COUNTS, _DEFAULT_TOKENS, hint)
        form.add("score_budget", sizes, called="length")
    form.start_button("score", "Test the loop on this text", elem_classes="first-step")
    panel("score")


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    setting = controls.setting()
    dataset = own_dataset(controls) if has_own_text(controls) else HELD_OUT_PASSAGES
    intervention = as_intervention(setting)
    spec = partial(
        score,
        dataset=dataset,
        intervention=intervention,
        # Where there is one, also score the control: a second pass with nothing from the source.
        control=bool(control_of(intervention)),
        max_tokens=controls["score_budget"],
        **controls.reading_options(),
    )
    job = controls.run(spec, "medium")
    return plan_on_dataset(controls, job, dataset, title="Score", setting=setting)


SCORE = Feature(
    kind="score",
    title="Score",
    plan=plan,
    result=Score,
    view=VIEW,
    details=DETAILS,
    sections=[Section("Lab", lay_out, subtab=OWN_TEXT, position=10)],
    downloads={"Tokens (CSV)": lambda result: ("tokens.csv", to_csv(token_table(result)))},
    large_controls=OWN_TEXT_INPUT.large_controls,
)
