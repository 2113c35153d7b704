"""The heatmap: picking a pair on it, and measuring it."""

from functools import partial
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from recirc_core.errors import InputError
from recirc_core.experiments.sweep import sweep
from recirc_core.models import every_pair
from recirc_core.serving.catalog import ModelInfo
from recirc_core.serving.idle import QUICK_MAP_TOKENS
from recirc_core.storage import Sweep, csv_export
from recirc_core.ui.components.controls import Controls
from recirc_core.ui.components.jobs import Jobs, Updates
from recirc_core.ui.components.mixer_picker import FIXED
from recirc_core.ui.components.own_text import OwnText
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.views import render
from recirc_core.ui.components.widgets import Values, budget_picker, chart, download, drawing, html
from recirc_core.ui.plots.heatmap import layer_map

MARK_PAIR = f"(source, destination, method) => recirc.markPair(method === '{FIXED}' ? source : null, destination)"


class MapPanel:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        info = controls.catalog.default
        self.chart = chart(_pickable(info, info.heatmap), elem_id="heatmap")
        self.measure_button = gr.Button("Measure the map", size="md", elem_id="measure")
        self.status = self.jobs.status_line("map-status")
        with gr.Accordion("About this map, and what to measure it on", open=False):
            self.about = html(render("page.about_map", info.heatmap))
            self.text = own.chooser()
            sizes, hint = [QUICK_MAP_TOKENS, 512, 1024, 4096], "More text means less noise, and a longer wait."
            self.budget = budget_picker("Text for each cell", sizes, QUICK_MAP_TOKENS, hint)
            download("Download the map (CSV)", _cells_csv, jobs.session, self.status)
        self.outputs = [self.chart, self.about]

        # These two stay in the browser, so that a click is answered at once however busy the server is.
        pair = [controls.source, controls.destination]
        clicked = f"() => [recirc.clicked.y, recirc.clicked.x, '{FIXED}']"
        self.chart.select(None, None, [*pair, controls.picker.method], js=clicked)
        self.marking: list[Any] = [*pair, controls.picker.method]
        gr.on([control.change for control in self.marking], None, self.marking, js=MARK_PAIR)
        inputs = [*controls.of_measuring, *own.inputs, self.text, self.budget]
        jobs.on(self.measure_button.click, self.measure, inputs, self.outputs, self.status)

    def showing(self, session: Session, info: ModelInfo, measured: Sweep | None) -> Values:
        session.heatmap = measured
        return {self.chart: drawing(_pickable(info, measured)), self.about: render("page.about_map", measured)}

    def showing_own(self, session: Session, info: ModelInfo, measured: Sweep) -> Values:
        session.owns_heatmap = True
        return self.showing(session, info, measured)

    def estimate(self, values: Values) -> Values:
        """The button names the strength that it would measure, and how long that takes."""
        info, like = self.controls.info(values), self.controls.strength(values)
        pairs = every_pair(info.layers, like)
        estimate = self.jobs.estimate(info.name, lambda speed: speed.seconds(info.layers, pairs, values[self.budget]))
        return {self.measure_button: f"Measure the map at strength {like.alpha:g}{estimate}"}

    def measure(self, values: Values) -> Updates:
        controls, session = self.controls, values[self.jobs.session]
        info, dataset = controls.info(values), self.own.dataset(values, values[self.text])
        options = {"max_tokens": values[self.budget]} | controls.reading(values)
        show = partial(self.showing_own, session, info)
        spec = partial(sweep, dataset=dataset, strength=controls.strength(values), spread=True, **options)
        measured = yield from self.jobs.run(values, info.name, spec, show)
        yield {self.status: render("page.warnings", measured.provenance, measured.text)} | show(measured)


def _pickable(info: ModelInfo, measured: Sweep | None) -> go.Figure:
    return layer_map(info.layers, measured, info.settings).update_layout(meta={"marksPair": True})


def _cells_csv(session: Session) -> tuple[str, str]:
    if session.heatmap is None:
        raise InputError("The map has no measured cells yet.")
    return "heatmap.csv", csv_export.to_csv(csv_export.cell_table(session.heatmap))
