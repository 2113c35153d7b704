"""Looking for a setting: the strength curve of one pair, and the whole search with its held-out verdict."""

from functools import partial

import gradio as gr

from recirc_core import wording
from recirc_core.data import texts
from recirc_core.experiments.sweep import every_strength, sweep
from recirc_core.experiments.tune import Plan, split, tune
from recirc_core.experiments.windows import Excerpt, on_excerpt
from recirc_core.records import Sweep
from recirc_core.serving.preparation import QUICK_MAP_TOKENS
from recirc_core.settings import Recirculation
from recirc_core.ui import plots, views
from recirc_core.ui.controls import Controls
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.map_panel import MapPanel
from recirc_core.ui.own_text import BUNDLED, OwnText
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values, budget_picker, chart, drawing, html

CURVE_TOKENS = 1024


class SearchTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText, heatmap: MapPanel) -> None:
        self.jobs, self.controls, self.own, self.heatmap = jobs, controls, own, heatmap
        self.current_setting = html()
        with gr.Row():
            self.text = own.chooser()
            self.budget = budget_picker(
                "Text for each pair in the search",
                [QUICK_MAP_TOKENS, 512, 1024],
                QUICK_MAP_TOKENS,
                "The later stages use more.",
            )
        with gr.Row():
            with gr.Column():
                html(views.render("page.about_search"))
                with gr.Row():
                    self.find_button = gr.Button("Find a good setting", variant="primary", scale=4, elem_id="tune")
                    jobs.stop_button()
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
        self.use_button.click(self.use_found, jobs.visit, controls.showing_outputs, **INSTANT)
        self.curve.select(self.use_point, jobs.visit, controls.showing_outputs, **INSTANT)

    def cleared(self, visit: Visit) -> Values:
        visit.found = None
        return {
            self.verdict: "",
            self.curve_status: "",
            self.use_button: gr.update(visible=False),
        } | self._showing_curve(visit, None)

    def offer(self, values: Values) -> Values:
        card, setting = self.controls.card(values), self.controls.fixed(values)
        search = curve = ""
        if pace := self.jobs.service.pace(card.name):
            search = f" (about {wording.duration(Plan(setting, values[self.budget]).seconds(pace, card.layers))})"
            curve = f" (about {wording.duration(pace.seconds(card.layers, every_strength(setting), CURVE_TOKENS))})"
        return {
            self.find_button: f"Find a good setting{search}",
            self.curve_button: f"Draw the strength curve for {setting.source}→{setting.destination}{curve}",
        }

    def find(self, values: Values) -> Updates:
        controls, visit = self.controls, values[self.jobs.visit]
        card, corpus = controls.card(values), self.own.corpus(values, values[self.text])
        parts = (corpus, texts.passages("held-out")) if values[self.text] == BUNDLED else split(corpus)
        plan = Plan(
            controls.strength(values), values[self.budget], prefill=values[controls.prefill], bos=values[controls.bos]
        )

        def show(measured: Sweep) -> Values:
            visit.owns_heatmap = True
            return self.heatmap.showing(visit, card, measured)

        yield {self.use_button: gr.update(visible=False)}
        tuning = yield from self.jobs.run(
            values, card.name, partial(tune, tuning=parts[0], held_out=parts[1], plan=plan), show
        )
        visit.found = tuning.setting
        label = f"Use {tuning.setting}" if tuning.helps else f"Try {tuning.setting} anyway"
        verdict = {
            self.verdict: views.render("score.tuning", tuning),
            self.use_button: gr.update(value=label, visible=True),
        }
        yield verdict | show(tuning.heatmap) | self._showing_curve(visit, tuning.curve)

    def draw_curve(self, values: Values) -> Updates:
        controls, visit = self.controls, values[self.jobs.visit]
        strengths, corpus = every_strength(controls.fixed(values)), self.own.corpus(values, values[self.text])
        excerpt = Excerpt(corpus, CURVE_TOKENS, bos=values[controls.bos], spread=True)
        options = {"settings": strengths, "prefill": values[controls.prefill], "stop_early": False}
        experiment = partial(on_excerpt, experiment=sweep, excerpt=excerpt, **options)
        measured = yield from self.jobs.run(values, values[controls.model], experiment)
        yield {self.curve_status: views.render("score.curve", measured)} | self._showing_curve(visit, measured)

    def use_found(self, visit: Visit) -> object:
        return self.controls.showing_setting(visit.found) if visit.found else gr.skip()

    def use_point(self, visit: Visit, event: gr.EventData) -> object:
        if visit.curve is None or not isinstance(getattr(event, "x", None), int | float):
            return gr.skip()
        cell = min(visit.curve.cells, key=lambda cell: abs(cell.alpha - event.x))
        return self.controls.showing_setting(
            Recirculation(cell.source, cell.destination, cell.alpha, visit.curve.beta, visit.curve.ramp)
        )

    def _showing_curve(self, visit: Visit, measured: Sweep | None) -> Values:
        visit.curve = measured
        return {self.curve: drawing(measured and plots.strength_curve(measured))}
