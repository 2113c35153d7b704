"""The paper's experiments, one click each."""

import gradio as gr

from recirc_core.data import texts
from recirc_core.studies.results import Influence, TaskMap, TaskResult
from recirc_core.ui.controls import Controls
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.own_text import BUNDLED, OwnText
from recirc_core.ui.studies import ONE_TOKEN, STUDIES, Choices
from recirc_core.ui.views import render
from recirc_core.ui.widgets import INSTANT, Values, chart, drawing, html, script

TITLE = "Experiments"


class StudiesTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        self.current_setting, first = html(), next(iter(STUDIES))
        self.study = gr.Radio(list(STUDIES), value=first, label="Experiment", elem_id="study")
        about = html(render("study.about", STUDIES[first]))
        with gr.Row(visible=False) as text_row:
            self.text = own.chooser()
        with gr.Row():
            start = gr.Button("Run this experiment", variant="primary", scale=3, elem_id="run-study")
            jobs.stop_button()
        self.status = self.jobs.status_line()
        self.tokens = html(elem_id="study-tokens", js_on_load=script("tokens"))
        self.findings = html(elem_id="study-findings")
        with gr.Row():
            self.charts = [chart(elem_id=f"study-chart-{number}") for number in (1, 2)]
        self.flipped = html()
        self.outputs = [self.tokens, self.findings, *self.charts, self.flipped]

        def introduce(name: str) -> Values:
            return {about: render("study.about", STUDIES[name]), text_row: gr.update(visible=STUDIES[name].reads_text)}

        self.study.change(introduce, self.study, [about, text_row], **INSTANT)
        inputs = [*controls.of_measuring, *own.inputs, self.text, self.study]
        jobs.on(start.click, self.run, inputs, self.outputs, self.status)
        jobs.on(self.tokens.select, self.pick, inputs, self.outputs, self.status)

    def pick(self, values: Values) -> Updates:
        return self.run(values | {self.study: ONE_TOKEN}, getattr(values[gr.EventData], "index", None))

    def run(self, values: Values, position: int | None = None) -> Updates:
        controls, study = self.controls, STUDIES[values[self.study]]
        card, corpus = controls.card(values), texts.passages("held-out")
        if study.reads_text and values[self.text] != BUNDLED:
            corpus = self.own.corpus(values)
        setting, strength = controls.setting(values), controls.strength(values)
        chosen = Choices(
            card.layers, setting, strength, values[controls.prefill], values[controls.bos], corpus, position
        )
        result = yield from self.jobs.run(values, card.name, study.start(chosen))

        shown: Values = dict.fromkeys([self.status, *self.outputs], "")
        if isinstance(result, Influence):
            shown[self.tokens] = render("study.influence", result)
        if not isinstance(result, Influence) or result.position is not None:
            shown[self.findings] = render("study.findings", study.describe(result))
        if isinstance(result, TaskResult | TaskMap):
            shown[self.flipped] = render("study.flipped", result.best if isinstance(result, TaskMap) else result)
        yield shown | dict(zip(self.charts, map(drawing, study.draw(result, card.layers)), strict=False))
