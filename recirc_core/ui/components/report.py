"""A run as one HTML file that needs nothing else."""

from recirc_core.paths import bundled
from recirc_core.storage import Run, Sweep
from recirc_core.ui.components.views import render
from recirc_core.ui.plots.curves import token_deltas
from recirc_core.ui.plots.heatmap import layer_map


def report(run: Run, heatmap: Sweep | None, layers: int) -> str:
    figures = [token_deltas(run.score)]
    if heatmap and heatmap.provenance.model == run.score.provenance.model:
        figures.append(layer_map(layers, heatmap).update_traces(xgap=9, ygap=7, selector={"meta": "shrink"}))
    charts = [
        figure.to_html(full_html=False, include_plotlyjs=index == 0, config={"displayModeBar": False})
        for index, figure in enumerate(figures)
    ]
    style = (bundled("assets") / "style.css").read_text(encoding="utf-8")
    return render("report.document", run, charts, style)
