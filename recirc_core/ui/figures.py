"""What all figures share. They are transparent, and assets/scripts/chart.js gives their text the theme's colour."""

import html
from collections.abc import Mapping
from typing import Any

import plotly.graph_objects as go

from recirc_core import wording
from recirc_core.records import Cell, Effect, Sweep
from recirc_core.studies.results import Average

# Blue against orange can be told apart with every common kind of colour blindness.
BETTER, NEUTRAL, WORSE = "#1f6fd0", "#d9dbe0", "#d9620a"
MARK, LINE = "#8a8f98", "rgba(128,134,145,0.3)"
# Scales never zoom in further than this, so that a small effect looks small.
SMALLEST_PERCENT_SCALE = 0.5


def blank_figure(*traces: Any) -> go.Figure:
    axis = {
        "fixedrange": True,
        "automargin": True,
        "zeroline": False,
        "gridcolor": LINE,
        "zerolinecolor": MARK,
        "title_standoff": 6,
    }
    clear = "rgba(0,0,0,0)"
    return go.Figure(traces).update_layout(
        template="none",
        paper_bgcolor=clear,
        plot_bgcolor=clear,
        margin={"l": 44, "r": 8, "t": 46, "b": 40},
        xaxis=axis,
        yaxis=axis,
        hovermode="closest",
        hoverlabel={"bgcolor": "#22262e", "font_color": "white", "bordercolor": MARK},
        legend={"bgcolor": clear, "font_size": 11},
    )


def title(subject: str, detail: str) -> dict[str, Any]:
    text = f"<b>{subject}</b><br><span style='font-size:11px'>{detail}</span>"
    return {"text": text, "font_size": 14, "x": 0.01, "y": 1, "yanchor": "top", "pad_t": 16}


def effect_bars(effects: Mapping[str, Effect], axis: str) -> go.Figure:
    values = {name: (each.change_percent, each.interval_percent) for name, each in effects.items()}
    return _bars(values, axis, "Change in perplexity (%)", SMALLEST_PERCENT_SCALE)


def average_bars(averages: Mapping[str, Average], axis: str) -> go.Figure:
    values = {name: (each.mean, each.interval) for name, each in averages.items()}
    return _bars(values, axis, "Change in surprise (nats)", SMALLEST_PERCENT_SCALE / 100)


def _bars(
    values: Mapping[str, tuple[float, tuple[float, float] | None]], axis: str, unit: str, smallest_scale: float
) -> go.Figure:
    """A bar for each change, with its interval. One within noise is pale."""
    changes, intervals = zip(*values.values(), strict=True)
    lows, highs = zip(*(interval or (change, change) for change, interval in values.values()), strict=True)
    bars = go.Bar(
        x=list(map(literal, values)),
        y=changes,
        marker_color=[BETTER if change < 0 else WORSE for change in changes],
        marker_opacity=[1 if interval and interval[0] * interval[1] > 0 else 0.3 for interval in intervals],
        error_y={
            "array": [high - change for high, change in zip(highs, changes, strict=True)],
            "arrayminus": [change - low for low, change in zip(lows, changes, strict=True)],
            "color": MARK,
        },
        hovertemplate="%{y:.3g}<extra></extra>",
    )
    reach = 1.1 * max(smallest_scale, *map(abs, lows + highs))
    return blank_figure(bars).update_layout(
        height=320,
        xaxis={"title": f"{axis} (pale if within noise)", "type": "category"},
        yaxis={"title": unit, "range": [-min(reach, 100), reach], "zeroline": True},
    )


def literal(text: str) -> str:
    """Plotly reads labels as HTML."""
    return html.escape(text, quote=False).replace("\n", "↵")


def sweep_title(subject: str, measured: Sweep | None) -> dict[str, Any]:
    detail = "Nothing measured yet. You can still pick any cell."
    if measured and measured.cells:
        name = measured.text.name if len(measured.text.name) <= 60 else measured.text.name[:59] + "…"
        detail = f"{measured.text.tokens:,} tokens of {literal(name)}{'' if measured.text.bos else ', no BOS'}"
    return title(subject, detail)


def describe_cell(cell: Cell) -> str:
    early = f"<br>approximate: stopped after {cell.tokens} tokens" if cell.approximate else ""
    noise = "beyond noise" if cell.beyond_noise else "within noise"
    return f"{wording.percent(cell.change_percent)}, {noise}<br>95% interval: {wording.interval(cell)}{early}"
