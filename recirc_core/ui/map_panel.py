"""The heatmap: picking a pair on it, and measuring it."""

from functools import partial
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from recirc_core import tables, wording
from recirc_core.errors import InputError
from recirc_core.experiments.sweep import sweep
from recirc_core.experiments.windows import Excerpt, on_excerpt
from recirc_core.models.many import every_pair
from recirc_core.records import Sweep
from recirc_core.serving.offer import Card
from recirc_core.serving.preparation import QUICK_MAP_TOKENS
from recirc_core.ui.controls import Controls
from recirc_core.ui.heatmap import layer_map
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.mixer_picker import FIXED
from recirc_core.ui.own_text import OwnText
from recirc_core.ui.views import render
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import Values, budget_picker, chart, download, drawing, html

MARK_PAIR = f"(source, destination, method) => recirc.markPair(method === '{FIXED}' ? source : null, destination)"


class MapPanel:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        card = controls.offer.default
        self.chart = chart(_pickable(card, card.heatmap), elem_id="heatmap")
        self.measure_button = gr.Button("Measure the map", size="md", elem_id="measure")
        self.status = self.jobs.status_line("map-status")
        with gr.Accordion("About this map, and what to measure it on", open=False):
            self.about = html(render("page.about_map", card.heatmap))
            self.text = own.chooser()
            self.budget = budget_picker(
                "Text for each cell",
                [QUICK_MAP_TOKENS, 512, 1024, 4096],
                QUICK_MAP_TOKENS,
                "More text means less noise, and a longer wait.",
            )
            download("Download the map (CSV)", _cells_csv, jobs.visit, self.status)
        self.outputs = [self.chart, self.about]

        # These two stay in the browser, so that a click is answered at once however busy the server is.
        pair = [controls.source, controls.destination]
        clicked = f"() => [recirc.clicked.y, recirc.clicked.x, '{FIXED}']"
        self.chart.select(None, None, [*pair, controls.picker.method], js=clicked)
        self.marking: list[Any] = [*pair, controls.picker.method]
        gr.on([control.change for control in self.marking], None, self.marking, js=MARK_PAIR)
        inputs = [*controls.of_measuring, *own.inputs, self.text, self.budget]
        jobs.on(self.measure_button.click, self.measure, inputs, self.outputs, self.status)

    def showing(self, visit: Visit, card: Card, measured: Sweep | None) -> Values:
        visit.heatmap = measured
        return {self.chart: drawing(_pickable(card, measured)), self.about: render("page.about_map", measured)}

    def offer(self, values: Values) -> Values:
        """The button names the strength that it would measure, and how long that takes."""
        card, like = self.controls.card(values), self.controls.strength(values)
        pace = self.jobs.service.pace(card.name)
        seconds = pace and pace.seconds(card.layers, every_pair(card.layers, like), values[self.budget])
        estimate = f" (about {wording.duration(seconds)})" if seconds else ""
        return {self.measure_button: f"Measure the map at strength {like.alpha:g}{estimate}"}

    def measure(self, values: Values) -> Updates:
        controls, visit = self.controls, values[self.jobs.visit]
        card, corpus = controls.card(values), self.own.corpus(values, values[self.text])
        pairs = every_pair(card.layers, controls.strength(values))

        def show(measured: Sweep) -> Values:
            visit.owns_heatmap = True
            return self.showing(visit, card, measured)

        excerpt = Excerpt(corpus, values[self.budget], bos=values[controls.bos], spread=True)
        experiment = partial(
            on_excerpt, experiment=sweep, excerpt=excerpt, settings=pairs, prefill=values[controls.prefill]
        )
        measured = yield from self.jobs.run(values, card.name, experiment, show)
        yield {self.status: render("page.warnings", measured.provenance, measured.text)} | show(measured)


def _pickable(card: Card, measured: Sweep | None) -> go.Figure:
    return layer_map(card.layers, measured, card.settings).update_layout(meta={"marksPair": True})


def _cells_csv(visit: Visit) -> tuple[str, str]:
    if visit.heatmap is None:
        raise InputError("The map has no measured cells yet.")
    return "heatmap.csv", tables.to_csv(tables.cell_table(visit.heatmap))
