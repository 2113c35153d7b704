"""The tab on which a visitor gives their own text, and scores it."""

from functools import partial

import gradio as gr

from recirc_core.data import DEFAULT_WINDOW
from recirc_core.engine import as_intervention
from recirc_core.experiments.score import score
from recirc_core.ui.components import Controls, Jobs, Updates, Values, budget_picker, download, html
from recirc_core.ui.components.own_text import SCORE_BUDGETS, OwnText
from recirc_core.ui.components.score_panel import ScorePanel, tokens_csv


class ScoreTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        self.current_setting = html()
        with gr.Row():
            with gr.Column():
                own.pasted.render()
                hint = f"From the start, in windows of {DEFAULT_WINDOW:,}."
                self.budget = budget_picker("Read up to", SCORE_BUDGETS, 2048, hint)
            with gr.Column():
                own.files.render()
        start = self.jobs.start_button("Score this text", "score")
        self.status = self.jobs.status_line("score-status")
        self.panel = ScorePanel("text-deltas", jobs.session, lambda session: session.score)
        with gr.Row():
            download("Download these tokens (CSV)", lambda state: tokens_csv(state.score), jobs.session, self.status)
        inputs = [*controls.of_measuring, *own.inputs, self.budget]
        jobs.on(start.click, self.run, inputs, self.panel.outputs, self.status)

    def run(self, values: Values) -> Updates:
        controls, session = self.controls, values[self.jobs.session]
        setting, dataset = controls.setting(values), self.own.dataset(values)
        options = {"dataset": dataset, "max_tokens": values[self.budget]} | controls.reading(values)
        spec = partial(score, intervention=as_intervention(setting), **options)
        job = self.jobs.service.run(values[controls.model], spec, "medium")
        session.score = yield from self.jobs.follow(values, job)
        yield {self.status: ""} | self.panel.showing(session.score)
