"""A run as one HTML file that needs nothing else."""

from recirc_core.locations import bundled
from recirc_core.records import Run, Sweep
from recirc_core.ui import plots
from recirc_core.ui.heatmap import layer_map
from recirc_core.ui.views import render


def report(run: Run, heatmap: Sweep | None, layers: int) -> str:
    figures = [plots.token_deltas(run.score)]
    if heatmap and heatmap.provenance.model == run.score.provenance.model:
        figures.append(layer_map(layers, heatmap).update_traces(xgap=9, ygap=7, selector={"meta": "shrink"}))
    charts = [
        figure.to_html(full_html=False, include_plotlyjs=index == 0, config={"displayModeBar": False})
        for index, figure in enumerate(figures)
    ]
    style = (bundled("assets") / "style.css").read_text(encoding="utf-8")
    return render("report.document", run, charts, style)
