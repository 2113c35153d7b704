"""The tab on which a visitor gives their own text, and scores it."""

from functools import partial

import gradio as gr

from recirc_core.data.windows import DEFAULT_WINDOW
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.score import score
from recirc_core.storage import csv_export
from recirc_core.ui.components.controls import Controls
from recirc_core.ui.components.jobs import Jobs, Updates
from recirc_core.ui.components.own_text import SCORE_BUDGETS, OwnText
from recirc_core.ui.components.score_panel import ScorePanel
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.widgets import Values, budget_picker, download, html


class ScoreTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        self.current_setting = html()
        with gr.Row():
            with gr.Column():
                own.pasted.render()
                self.budget = budget_picker(
                    "Read up to", SCORE_BUDGETS, 2048, f"From the start, in windows of {DEFAULT_WINDOW:,}."
                )
            with gr.Column():
                own.files.render()
        start = self.jobs.start_button("Score this text", "score")
        self.status = self.jobs.status_line("score-status")
        self.panel = ScorePanel("text-deltas", jobs.session, lambda session: session.score)
        with gr.Row():
            download("Download these tokens (CSV)", _tokens_csv, jobs.session, self.status)
        jobs.on(
            start.click, self.run, [*controls.of_measuring, *own.inputs, self.budget], self.panel.outputs, self.status
        )

    def run(self, values: Values) -> Updates:
        controls, session = self.controls, values[self.jobs.session]
        setting, dataset = controls.setting(values), self.own.dataset(values)
        options = {"dataset": dataset, "max_tokens": values[self.budget]} | controls.reading(values)
        spec = partial(score, intervention=as_intervention(setting), **options)
        job = self.jobs.service.run(values[controls.model], spec, "medium")
        session.score = yield from self.jobs.follow(values, job)
        yield {self.status: ""} | self.panel.showing(session.score)


def _tokens_csv(session: Session) -> tuple[str, str]:
    if session.score is None:
        raise InputError("Score a text first.")
    return "tokens.csv", csv_export.to_csv(csv_export.token_table(session.score))
