"""The tab on which a visitor gives their own text, and scores it."""

import gradio as gr

from recirc_core import tables
from recirc_core.errors import InputError
from recirc_core.experiments.windows import DEFAULT_WINDOW, Excerpt
from recirc_core.ui.controls import Controls
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.own_text import SCORE_BUDGETS, OwnText
from recirc_core.ui.score_panel import ScorePanel
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import Values, budget_picker, download, html


class TextTab:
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
        with gr.Row():
            start = gr.Button("Score this text", variant="primary", scale=3, elem_id="score")
            jobs.stop_button()
        self.status = self.jobs.status_line("score-status")
        self.panel = ScorePanel("text-deltas", jobs.visit, lambda visit: visit.score)
        with gr.Row():
            download("Download these tokens (CSV)", _tokens_csv, jobs.visit, self.status)
        jobs.on(
            start.click, self.score, [*controls.of_measuring, *own.inputs, self.budget], self.panel.outputs, self.status
        )

    def score(self, values: Values) -> Updates:
        controls, visit = self.controls, values[self.jobs.visit]
        setting, corpus = controls.setting(values), self.own.corpus(values)
        excerpt = Excerpt(corpus, values[self.budget], bos=values[controls.bos])
        job = self.jobs.service.score(values[controls.model], excerpt, setting, values[controls.prefill])
        visit.score = yield from self.jobs.follow(values, job)
        yield {self.status: ""} | self.panel.showing(visit.score)


def _tokens_csv(visit: Visit) -> tuple[str, str]:
    if visit.score is None:
        raise InputError("Score a text first.")
    return "tokens.csv", tables.to_csv(tables.token_table(visit.score))
