"""The first tab: pick a loop, give a prompt, and compare."""

from functools import partial

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.experiments.compare import MAX_PROMPT_TOKENS
from recirc_core.experiments.examples import Example, examples, harmful_setting
from recirc_core.storage.schemas import MAX_PROMPT_CHARACTERS, Answers
from recirc_core.ui.components import Controls, Jobs, OwnText, Updates, views
from recirc_core.ui.components.map_panel import MapPanel
from recirc_core.ui.components.result_panel import ResultPanel
from recirc_core.ui.components.widgets import Values, html, row


class CompareTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls = jobs, controls
        info, first = controls.catalog.default, controls.catalog.default.settings[0]
        with gr.Row(elem_id="first-screen"):
            with gr.Column(scale=2, min_width=220):
                self.diagram = html(views.render("diagram.stack", info.layers, first.setting), elem_id="diagram")
            with gr.Column(scale=5, min_width=320):
                self.map = MapPanel(jobs, controls, own)
            with gr.Column(scale=5, min_width=320):
                start, chips = self._lay_out_request()
        self.result = ResultPanel(jobs.service, jobs.session)

        controls.picker.wire(self.status)
        inputs, outputs = controls.of_request, self.result.outputs
        for trigger in (start.click, controls.prompt.submit):
            jobs.on(trigger, self.compare, inputs, outputs, self.status)
        for chip, example in zip(chips, examples(), strict=True):
            jobs.on(chip.click, partial(self.compare, example=example), inputs, [*inputs, *outputs], self.status)

    def _lay_out_request(self) -> tuple[gr.Button, list[gr.Button]]:
        controls = self.controls
        with gr.Group():
            row(controls.picker.method, controls.alpha)
            row(controls.source, controls.destination, controls.preset, elem_id="fixed-controls")
            row(controls.picker.mixer, controls.picker.upload, elem_id="adaptive-controls")
        self.origin = html(views.render("page.origin", controls.catalog.default.settings[0]), elem_id="origin")
        controls.prompt.render()
        with gr.Row(elem_id="examples"):
            chips = [gr.Button(example.title, size="sm", min_width=0, scale=0) for example in examples()]
        start = self.jobs.start_button("Compare", "compare", "stop")
        self.status = self.jobs.status_line("status")
        with gr.Accordion("More options", open=False):
            row(controls.max_new_tokens, controls.temperature, controls.seed)
            row(controls.beta, controls.ramp, controls.prefill)
            row(controls.bos, controls.time_exact)
            html(views.render("page.limits", MAX_PROMPT_TOKENS, MAX_PROMPT_CHARACTERS))
        return start, chips

    def compare(self, values: Values, example: Example | None = None) -> Updates:
        controls, session = self.controls, values[self.jobs.session]
        info = controls.info(values)
        if example:
            filled: Values = {controls.prompt: example.prompt(info.chats), controls.time_exact: example.is_long}
            if example.harmful:
                filled |= controls.showing_setting(harmful_setting(info.layers))
            elif self._is_unfit_for_examples(values):
                filled |= controls.showing_setting(info.settings[0].setting)
            values = values | filled
            yield filled
        job = self.jobs.service.compare(info.name, controls.request(values))
        session.owns_run = True

        def show(answers: Answers) -> Values:
            # The last result stays until there is something to put in its place.
            cleared = self.result.showing(session, None) if session.run else {}
            return cleared | self.result.showing_answers(answers)

        run = yield from self.jobs.follow(values, job, show)
        yield {self.status: views.render("result.finished", run)} | self.result.showing(session, run)

    def _is_unfit_for_examples(self, values: Values) -> bool:
        """Whether the visitor's setting is unusable, or was left there by the example that does harm."""
        try:
            return self.controls.setting(values) == harmful_setting(self.controls.info(values).layers)
        except InputError:
            return True
