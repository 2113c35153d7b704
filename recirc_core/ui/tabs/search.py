"""Looking for a setting: the strength curve of one pair, and the whole search with its held-out verdict."""

from functools import partial

import gradio as gr

from recirc_core.experiments.sweep import DEFAULT_SWEEP_TOKENS, every_strength, strength_curve
from recirc_core.experiments.tune import tune, tuning_seconds
from recirc_core.serving.idle import QUICK_MAP_TOKENS
from recirc_core.storage import Sweep
from recirc_core.ui.components import Controls, Jobs, OwnText, Session, Updates, views
from recirc_core.ui.components.map_panel import MapPanel
from recirc_core.ui.components.widgets import INSTANT, Values, budget_picker, chart, drawing, html
from recirc_core.ui.plots.curves import strength_plot


class SearchTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText, heatmap: MapPanel) -> None:
        self.jobs, self.controls, self.own, self.heatmap = jobs, controls, own, heatmap
        self.current_setting = html()
        with gr.Row():
            self.text = own.chooser()
            sizes, hint = [QUICK_MAP_TOKENS, 512, 1024], "The later stages use more."
            self.budget = budget_picker("Text for each pair in the search", sizes, QUICK_MAP_TOKENS, hint)
        with gr.Row():
            with gr.Column():
                html(views.render("page.about_search"))
                self.find_button = self.jobs.start_button("Find a good setting", "tune")
                self.verdict = self.jobs.status_line("tune-status")
                self.use_button = gr.Button("Use this setting", visible=False, elem_id="use-found")
            with gr.Column():
                html(views.render("page.about_curve"))
                self.curve_button = gr.Button("Draw the strength curve", elem_id="draw-curve")
                self.curve_status = self.jobs.status_line()
                self.curve = chart(elem_id="curve")
        self.outputs = [self.verdict, self.use_button, self.curve_status, self.curve]

        inputs = [*controls.of_measuring, *own.inputs, self.text, self.budget]
        jobs.on(self.find_button.click, self.find, inputs, [*self.outputs, *heatmap.outputs], self.verdict)
        jobs.on(self.curve_button.click, self.draw_curve, inputs, [self.curve], self.curve_status)
        self.use_button.click(self.use_found, jobs.session, controls.showing_outputs, **INSTANT)
        self.curve.select(self.use_point, jobs.session, controls.showing_outputs, **INSTANT)

    def cleared(self, session: Session) -> Values:
        session.found = None
        blank = {self.verdict: "", self.curve_status: "", self.use_button: gr.update(visible=False)}
        return blank | self._showing_curve(session, None)

    def estimate(self, values: Values) -> Values:
        info, setting = self.controls.info(values), self.controls.fixed(values)
        layers, estimate = info.layers, partial(self.jobs.estimate, info.name)
        search = estimate(lambda speed: tuning_seconds(speed, layers, setting, values[self.budget]))
        curve = estimate(lambda speed: speed.seconds(layers, every_strength(setting), DEFAULT_SWEEP_TOKENS))
        return {
            self.find_button: f"Find a good setting{search}",
            self.curve_button: f"Draw the strength curve for {setting.source}→{setting.destination}{curve}",
        }

    def find(self, values: Values) -> Updates:
        controls, session = self.controls, values[self.jobs.session]
        info, dataset = controls.info(values), self.own.dataset(values, values[self.text])
        options = {"strength": controls.strength(values), "max_tokens": values[self.budget]} | controls.reading(values)
        show = partial(self.heatmap.showing_own, session, info)
        yield {self.use_button: gr.update(visible=False)}
        tuning = yield from self.jobs.run(values, info.name, partial(tune, dataset=dataset, **options), show)
        session.found = tuning.setting
        label = f"Use {tuning.setting}" if tuning.helps else f"Try {tuning.setting} anyway"
        button = gr.update(value=label, visible=True)
        verdict = {self.verdict: views.render("score.tuning", tuning), self.use_button: button}
        yield verdict | show(tuning.heatmap) | self._showing_curve(session, tuning.curve)

    def draw_curve(self, values: Values) -> Updates:
        controls, session = self.controls, values[self.jobs.session]
        setting, dataset = controls.fixed(values), self.own.dataset(values, values[self.text])
        spec = partial(strength_curve, dataset=dataset, setting=setting, **controls.reading(values))
        measured = yield from self.jobs.run(values, values[controls.model], spec)
        yield {self.curve_status: views.render("score.curve", measured)} | self._showing_curve(session, measured)

    def use_found(self, session: Session) -> object:
        return self.controls.showing_setting(session.found) if session.found else gr.skip()

    def use_point(self, session: Session, event: gr.EventData) -> object:
        if session.curve is None or not isinstance(getattr(event, "x", None), int | float):
            return gr.skip()
        cell = min(session.curve.cells, key=lambda cell: abs(cell.alpha - event.x))
        return self.controls.showing_setting(session.curve.setting_of(cell))

    def _showing_curve(self, session: Session, measured: Sweep | None) -> Values:
        session.curve = measured
        return {self.curve: drawing(measured and strength_plot(measured))}
