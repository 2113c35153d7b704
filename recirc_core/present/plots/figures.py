"""What all figures share: colours, the blank figure, titles, labels and the bar chart.

Figures are transparent, and assets/scripts/chart.js gives their text the theme's colour. That
script also reads these keys of a layout's `meta`:

- `picks` says which of the page's controls takes each coordinate of a clicked point.
- `with` holds fixed values that such a click gives to other controls.
- `reports` names the coordinates of a click that is only announced, and sets no control.
- `minWidth` is the width in pixels below which the figure scrolls.
"""

import html
from collections.abc import Iterable
from typing import Any

import plotly.graph_objects as go

from recirc_core.present import sentences
from recirc_core.present.summary import Bars, Interval
from recirc_core.results.maps import Cell, Sweep

# Blue and orange can be told apart with every common kind of colour blindness.
BETTER = "#1f6fd0"
WORSE = "#d9620a"
# Purple stands for the loop and its second pass.
ACCENT = "#8b5cf6"
GREY = "#8a8f98"
# This is translucent, so that it is the faintest colour on a dark page too.
FAINT_GREY = "rgba(128,134,145,0.3)"
_HOVER_BACKGROUND = "#22262e"
_TRANSPARENT = "rgba(0,0,0,0)"

# No scale zooms in further than this, so that a small effect looks small.
SMALLEST_PERCENT_SCALE = 0.5
# An axis reaches this many times as far as its largest value.
_HEADROOM = 1.1
_PALE_OPACITY = 0.3
_LONGEST_TEXT_NAME = 50
_SIGNS_FOR_WHITE_SPACE = str.maketrans(
    {" ": "␣", "\n": "↵", "\t": "⇥", "\r": "␍", "\N{NO-BREAK SPACE}": "⍽", "\u3000": "␣"}
)


def blank_figure(*traces: Any) -> go.Figure:
    """Make a transparent figure of these traces, which can't be zoomed."""
    axis = {
        "zeroline": False,
        "gridcolor": FAINT_GREY,
        "zerolinecolor": GREY,
        "fixedrange": True,
        "automargin": True,
        "title_standoff": 6,
    }
    # Without a layout of its own, the figure would first spend 10 ms on Plotly's default template.
    layout = go.Layout(
        template="none",
        paper_bgcolor=_TRANSPARENT,
        plot_bgcolor=_TRANSPARENT,
        xaxis=axis,
        yaxis=axis,
        margin={"l": 44, "r": 8, "t": 46, "b": 40},
        hovermode="closest",
        hoverlabel={"bgcolor": _HOVER_BACKGROUND, "font_color": "white", "bordercolor": GREY},
        legend={"bgcolor": _TRANSPARENT, "font_size": 11},
    )
    return go.Figure(traces, layout)


def colour_of(change: float) -> str:
    """Return the colour for a change in loss or perplexity, in which lower is better."""
    return BETTER if change < 0 else WORSE


def axis_reach(values: Iterable[float], at_least: float = 0) -> float:
    """Return how far from zero an axis must reach to hold the values and `at_least`, plus room."""
    return _HEADROOM * max([at_least, *map(abs, values)])


def change_axis(changes: Iterable[float], smallest: float, in_nats: bool = False) -> dict[str, Any]:
    """Lay out an axis for these changes that is centred on zero and reaches beyond `smallest`."""
    reach = axis_reach(changes, at_least=smallest)
    # Perplexity can't fall by more than 100%.
    bottom = -min(reach, 100)
    name = "Change in surprise (nats)" if in_nats else "Change in perplexity (%)"
    return {"title": name, "range": [bottom, reach], "zeroline": True}


def title(heading: str, detail: str) -> dict[str, Any]:
    """Lay out a bold heading above a smaller line. Both are HTML."""
    text = f"<b>{heading}</b><br><span style='font-size:11px'>{detail}</span>"
    return {"text": text, "font_size": 14, "x": 0.01, "y": 1, "yanchor": "top", "pad_t": 16}


def sweep_title(heading: str, sweep: Sweep | None) -> dict[str, Any]:
    """Lay out a heading above a line that says which text the sweep read."""
    if sweep is None or not (sweep.cells or sweep.screen):
        return title(heading, "Nothing measured yet. You can still pick any cell.")
    text = sweep.screen.text if sweep.screen else sweep.text
    name = literal(shortened(text.name, _LONGEST_TEXT_NAME))
    detail = f"{text.tokens:,} tokens of {name}"
    if not text.bos:
        detail += ", no BOS"
    # Only a map that someone else published has a credit.
    if sweep.credit:
        return title(heading, f"Not ours: {detail}")
    if sweep.screen:
        return title(heading, f"Screened on {detail}")
    return title(heading, detail)


def literal(text: str) -> str:
    """Escape text for a label, which Plotly would otherwise read as HTML."""
    return html.escape(text, quote=False).replace("\n", "↵")


def visible(piece: str) -> str:
    """Put signs in place of a token's white space, which by itself would show as a blank."""
    return piece.translate(_SIGNS_FOR_WHITE_SPACE)


def shortened(text: str, characters: int) -> str:
    """Cut text down to this many characters, ending in an ellipsis if it was longer."""
    if len(text) <= characters:
        return text
    return text[: characters - 1] + "…"


def token_label(piece: str, characters: int = 30) -> str:
    """Write a token as a label of at most this many characters, with its white space shown."""
    return literal(visible(shortened(piece, characters)))


def tight_token_label(piece: str, characters: int = 12) -> str:
    """Write a token as a label with no white space around it, unless that is all that it has."""
    return token_label(piece.strip() or piece, characters)


def describe_cell(cell: Cell, reliable: bool, published: bool = False) -> str:
    """Write the hover text of a map's cell, which is one pair of layers at one strength.

    `reliable` says that its change is beyond noise, and `published` that others measured it.
    """
    change = sentences.percent(cell.change_percent)
    if cell.interval_percent is None:
        return f"{change}, as published" if published else f"{change}, too short to judge"
    noise = "beyond noise" if reliable else "could be chance"
    lines = [f"{change}, {noise}", f"95% interval: {sentences.interval(cell)}"]
    if cell.approximate:
        lines.append(f"approximate: stopped after {cell.tokens} tokens")
    return "<br>".join(lines)


def bar_chart(chart: Bars, detail: str = "") -> go.Figure:
    """Draw a bar for each change, with its interval.

    A bar that is within noise is pale, and one that has no interval is hatched too.
    """
    rows = list(chart.values.values())
    changes = [change for change, _ in rows]
    intervals = [interval for _, interval in rows]
    above = [interval[1] - change if interval else None for change, interval in rows]
    below = [change - interval[0] if interval else None for change, interval in rows]
    bars = go.Bar(
        x=[literal(label) for label in chart.values],
        y=changes,
        marker_color=[colour_of(change) for change in changes],
        marker_opacity=[1 if _excludes_zero(interval) else _PALE_OPACITY for interval in intervals],
        marker_pattern_shape=["" if interval else "/" for interval in intervals],
        error_y={"array": above, "arrayminus": below, "color": GREY},
        hovertemplate="%{y:.3g}<extra></extra>",
    )

    key = "pale if within noise"
    if None in intervals:
        key += "; hatched if too short to judge"
    extremes: list[float] = []
    for change, interval in rows:
        extremes.extend(interval or [change])
    in_nats = chart.unit == "nats"
    # A change of one percent in perplexity is about a hundredth of a nat.
    smallest = SMALLEST_PERCENT_SCALE / 100 if in_nats else SMALLEST_PERCENT_SCALE
    return blank_figure(bars).update_layout(
        title=title(chart.title, detail),
        height=320,
        xaxis={"title": f"{chart.axis} ({key})", "type": "category"},
        yaxis=change_axis(extremes, smallest, in_nats),
    )


def _excludes_zero(interval: Interval | None) -> bool:
    if interval is None:
        return False
    low, high = interval
    return low > 0 or high < 0
