"""The first tab: pick a loop, give a prompt, and compare."""

from functools import partial

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.examples import Example, examples, harmful_setting
from recirc_core.experiments.compare import MAX_PROMPT_CHARACTERS, MAX_PROMPT_TOKENS
from recirc_core.records import Answers
from recirc_core.ui import views
from recirc_core.ui.controls import Controls
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.map_panel import MapPanel
from recirc_core.ui.own_text import OwnText
from recirc_core.ui.result_panel import ResultPanel
from recirc_core.ui.widgets import Values, html


class CompareTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls = jobs, controls
        card = controls.offer.default
        with gr.Row(elem_id="first-screen"):
            with gr.Column(scale=2, min_width=220):
                self.diagram = html(
                    views.render("diagram.stack", card.layers, card.settings[0].setting), elem_id="diagram"
                )
            with gr.Column(scale=5, min_width=320):
                self.map = MapPanel(jobs, controls, own)
            with gr.Column(scale=5, min_width=320):
                start, chips = self._lay_out_request()
        self.result = ResultPanel(jobs.service, jobs.visit)

        controls.picker.wire(self.status)
        inputs, outputs = controls.of_request, self.result.outputs
        for trigger in (start.click, controls.prompt.submit):
            jobs.on(trigger, self.compare, inputs, outputs, self.status)
        for chip, example in zip(chips, examples(), strict=True):
            jobs.on(chip.click, partial(self.compare, example=example), inputs, [*inputs, *outputs], self.status)

    def _lay_out_request(self) -> tuple[gr.Button, list[gr.Button]]:
        controls = self.controls
        with gr.Group():
            with gr.Row():
                for choice in (controls.picker.method, controls.alpha):
                    choice.render()
            with gr.Row(elem_id="fixed-controls"):
                for control in (controls.source, controls.destination, controls.preset):
                    control.render()
            with gr.Row(elem_id="adaptive-controls"):
                controls.picker.mixer.render()
                controls.picker.upload.render()
        self.origin = html(views.render("page.origin", controls.offer.default.settings[0]), elem_id="origin")
        controls.prompt.render()
        with gr.Row(elem_id="examples"):
            chips = [gr.Button(example.title, size="sm", min_width=0, scale=0) for example in examples()]
        with gr.Row():
            start = gr.Button("Compare", variant="primary", scale=3, elem_id="compare")
            self.jobs.stop_button(elem_id="stop")
        self.status = self.jobs.status_line("status")
        with gr.Accordion("More options", open=False):
            for row in (
                (controls.length, controls.temperature, controls.seed),
                (controls.beta, controls.ramp, controls.prefill),
                (controls.bos, controls.time_exact),
            ):
                with gr.Row():
                    for option in row:
                        option.render()
            html(views.render("page.limits", MAX_PROMPT_TOKENS, MAX_PROMPT_CHARACTERS))
        return start, chips

    def compare(self, values: Values, example: Example | None = None) -> Updates:
        controls, visit = self.controls, values[self.jobs.visit]
        card = controls.card(values)
        if example:
            filled: Values = {controls.prompt: example.prompt(card.chats), controls.time_exact: example.is_long}
            if example.harmful:
                filled |= controls.showing_setting(harmful_setting(card.layers))
            elif self._is_unfit_for_examples(values):
                filled |= controls.showing_setting(card.settings[0].setting)
            values = values | filled
            yield filled
        job = self.jobs.service.compare(card.name, controls.request(values))
        visit.owns_run = True

        def show(answers: Answers) -> Values:
            # The last result stays until there is something to put in its place.
            cleared = self.result.showing(visit, None) if visit.run else {}
            return cleared | self.result.showing_answers(answers)

        run = yield from self.jobs.follow(values, job, show)
        yield {self.status: views.render("result.finished", run)} | self.result.showing(visit, run)

    def _is_unfit_for_examples(self, values: Values) -> bool:
        """Whether the visitor's setting is unusable, or was left there by the example that does harm."""
        try:
            return self.controls.setting(values) == harmful_setting(self.controls.card(values).layers)
        except InputError:
            return True
