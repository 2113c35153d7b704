"""The map of layer pairs, on which a change within noise is drawn small."""

import statistics
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from recirc_core.storage.schemas import Cell, NamedSetting, Sweep
from recirc_core.ui.plots import figures
from recirc_core.ui.plots.figures import BETTER, LINE, MARK, NEUTRAL, SMALLEST_PERCENT_SCALE, WORSE, describe_cell

_COLOUR_BAR = {"x": 0.79, "y": 0.02, "yanchor": "bottom", "len": 0.55, "thickness": 10, "outlinewidth": 0, "xpad": 0}


def colour_limit(changes: Sequence[float]) -> float:
    """Wide enough for most gains and, up to 1%, for the typical cell. Ruinous cells just saturate."""
    if not changes:
        return SMALLEST_PERCENT_SCALE
    gain = -sorted(changes)[len(changes) // 20]
    wanted = max(gain, min(statistics.median(map(abs, changes)), 1))
    return next((limit for limit in (SMALLEST_PERCENT_SCALE, 1, 2, 5, 10, 20) if limit >= wanted), 50)


def layer_map(
    layers: int, measured: Sweep | None, settings: Sequence[NamedSetting] = (), limit: float | None = None
) -> go.Figure:
    cells = {(cell.source, cell.destination): cell for cell in (measured.cells if measured else [])}
    sources, destinations = list(range(1, layers)), list(range(layers - 1))

    def grid(value: Any) -> list[list[Any]]:
        return [[value(s, d, cells.get((s, d))) if s > d else None for d in destinations] for s in sources]

    def tiles(value: Any, **style: Any) -> go.Heatmap:
        return go.Heatmap(x=destinations, y=sources, z=grid(value), **{"hoverinfo": "skip"} | style)

    def changes(beyond_noise: bool) -> Any:
        return lambda s, d, cell: cell.change_percent if cell and cell.beyond_noise == beyond_noise else None

    def marks(name: str, places: Sequence[Any], **marker: Any) -> go.Scatter:
        x, y = [place.destination for place in places] or [None], [place.source for place in places] or [None]
        return go.Scatter(x=x, y=y, name=name, mode="markers", marker=marker, hoverinfo="skip")

    outline, hover = {"width": 1, "color": "black"}, {"hoverongaps": False, "hoverinfo": "text", "text": grid(_hover)}
    figure = figures.blank_figure(
        _outlines(layers),
        tiles(changes(True), name="beyond noise", coloraxis="coloraxis", xgap=1, ygap=1),
        tiles(changes(False), name="within noise", coloraxis="coloraxis", meta="shrink"),
        # Gaps send no clicks, so an unseen layer over every valid pair takes them, measured or not.
        tiles(lambda *_: 0, name="pairs", opacity=0, showscale=False, **hover),
        marks("beyond noise", [], symbol="square", size=13, color=MARK),
        marks("within noise", [], symbol="square", size=6, color=MARK),
        marks("not measured", [], symbol="square-open", size=12, color=MARK),
    )
    if early := [cell for cell in cells.values() if cell.approximate]:
        figure.add_trace(marks("approximate", early, symbol="line-ne", size=7, line=outline))
    if published := [named.setting for named in settings if named.published]:
        figure.add_trace(marks("published setting", published, symbol="star", size=12, color="#ffd93b", line=outline))
    limit = limit or colour_limit([cell.change_percent for cell in cells.values()])
    ticks = [f"≤ −{limit:g}%<br>better", "0", f"≥ +{limit:g}%<br>worse"]
    return figure.update_layout(
        title=figures.sweep_title("Change in perplexity", measured),
        height=440,
        meta={"picks": {"x": "destination", "y": "source"}, "with": {"method": "Fixed"}},
        xaxis={"title": "Destination layer (shallow)", "range": [-0.55, layers - 1.45], "showgrid": False},
        yaxis={"title": "Source layer (deep)", "range": [0.45, layers - 0.45], "showgrid": False},
        legend={"x": 0.78, "xanchor": "right", "y": 0.01, "itemclick": False, "itemdoubleclick": False},
        coloraxis={"cmin": -limit, "cmax": limit, "colorscale": [BETTER, NEUTRAL, WORSE], "showscale": bool(cells)},
        coloraxis_colorbar=_COLOUR_BAR | {"tickvals": [-limit, 0, limit], "ticktext": ticks},
    )


def _outlines(layers: int) -> go.Scatter:
    x: list[float | None] = []
    y: list[float | None] = []
    for index in range(layers):
        x += [-0.5, min(index, layers - 2) + 0.5, None, index - 0.5, index - 0.5, None]
        y += [index + 0.5, index + 0.5, None, max(index - 1, 0) + 0.5, layers - 0.5, None]
    return go.Scatter(x=x, y=y, mode="lines", line={"color": LINE, "width": 0.7}, hoverinfo="skip", showlegend=False)


def _hover(source: int, destination: int, cell: Cell | None) -> str:
    return f"source {source} → destination {destination}<br>{describe_cell(cell) if cell else 'not measured'}"
