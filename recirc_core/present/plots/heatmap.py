"""The map of layer pairs.

A measured cell is a square. A screened one is a dot: only its slope is known, which is how fast
perplexity changes as the strength leaves zero. Either is large if it is reliable, which means
beyond chance even among so many cells, and small otherwise.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import plotly.graph_objects as go

from recirc_core.present import sentences
from recirc_core.present.plots.figures import (
    BETTER,
    FAINT_GREY,
    GREY,
    SMALLEST_PERCENT_SCALE,
    WORSE,
    blank_figure,
    describe_cell,
    sweep_title,
)
from recirc_core.results.maps import Cell, Slope, Sweep
from recirc_core.results.stored_settings import NamedSetting
from recirc_core.settings import PAPER_ALPHA, loops_of
from recirc_core.stats.discoveries import reliable_cells, reliable_slopes

# A source layer and a destination layer.
Pair = tuple[int, int]

_COLOUR_SCALE = [BETTER, FAINT_GREY, WORSE]
# The colour scale ends at one of these changes, in percent.
_COLOUR_LIMITS = (SMALLEST_PERCENT_SCALE, 1, 2, 5, 10, 20, 50)
_SMALLEST_SLOPE_SCALE = SMALLEST_PERCENT_SCALE / PAPER_ALPHA
_BLACK_OUTLINE = {"width": 1, "color": "black"}

# The margins are fixed, so that the size of a cell follows from that of the figure.
_MARGIN = {"l": 50, "r": 8, "t": 46, "b": 46, "autoexpand": False}
# The room around the grid, as a share of a cell.
_PADDING = 0.05
_STANDALONE_PIXELS = 520

# A trace's `meta` gives the size of its marks, which chart.js or `standalone` turns into pixels.
# Marks in the legend follow the size of a cell too. Plotly caps those at 16 pixels, so a small mark
# must stay well below that to look smaller than a large one.
_LARGE = {"shareOfCell": 0.95}
_SMALL = {"shareOfCell": 0.45, "mostPixels": 8}
_WHOLE_CELL = {"shareOfCell": 1}


class _Findings:
    """A sweep's cells and slopes by their pairs of layers, and which of them are reliable."""

    def __init__(self, sweep: Sweep | None) -> None:
        cells = sweep.cells if sweep else []
        self.cells: dict[Pair, Cell] = {_pair_of(cell): cell for cell in cells}
        self.reliable_cells = set(compress(self.cells, reliable_cells(list(self.cells.values()))))
        self.slopes: dict[Pair, Slope] = {}
        self.reliable_slopes: set[Pair] = set()
        if sweep and sweep.screen:
            self.slopes = {_pair_of(slope): slope for slope in sweep.screen.cells}
            self.reliable_slopes = set(compress(self.slopes, reliable_slopes(sweep.screen)))
        # Published figures are not ours, and came with no intervals.
        self.is_published = bool(sweep and sweep.credit)

    def is_only_screened(self, pair: Pair) -> bool:
        return pair in self.slopes and pair not in self.cells

    def describe(self, pair: Pair) -> str:
        """Write the text that shows while the pointer is on a pair."""
        source, destination = pair
        lines = [f"source {source} → destination {destination}"]
        if pair in self.cells:
            reliable = pair in self.reliable_cells
            lines.append(describe_cell(self.cells[pair], reliable, self.is_published))
        if pair in self.slopes:
            lines.append(self._describe_slope(pair))
        if pair not in self.cells and pair not in self.slopes:
            lines.append("not measured")
        return "<br>".join(lines)

    def _describe_slope(self, pair: Pair) -> str:
        slope = self.slopes[pair]
        status = "Screened" if pair in self.cells else "Screened, not measured"
        direction = "down" if slope.slope_percent < 0 else "up"
        certainty = "reliably" if pair in self.reliable_slopes else "but that could be chance"
        figure = f"{sentences.percent(slope.slope_percent)} ({sentences.interval(slope)})"
        return f"{status}: slopes {direction}, {certainty}<br>slope for a strength of 1: {figure}"


def layer_map(
    layers: int,
    sweep: Sweep | None,
    settings: Sequence[NamedSetting] = (),
    limit: float | None = None,
) -> go.Figure:
    """Draw every pair of a model's layers, with what the sweep found. A click picks a pair.

    Any published `settings` get a star. `limit` is the change in percent that gets full colour,
    and by default it suits the sweep.
    """
    findings = _Findings(sweep)
    cells = list(findings.cells.values())
    figure = blank_figure(
        _grid_lines(layers), *_squares(layers, findings), _click_catcher(layers, findings)
    )
    if findings.slopes:
        figure.add_traces(_dots(findings) + _key_to_dots(findings))
    else:
        figure.add_traces(_key_to_squares(findings))
    figure.add_traces(_slashes(cells) + _stars(settings))

    limit = limit or colour_limit([cell.change_percent for cell in cells])
    return figure.update_layout(
        title=sweep_title(_heading(sweep), sweep),
        height=440,
        margin=_MARGIN,
        meta={
            "picks": {"x": "destination", "y": "source", "z": "screened"},
            "with": {"method": "Fixed"},
        },
        xaxis=_axis("Destination layer (shallow)", first=0, last=layers - 2),
        yaxis=_axis("Source layer (deep)", first=1, last=layers - 1),
        legend={
            "x": 0.78,
            "xanchor": "right",
            "y": 0.01,
            "itemclick": False,
            "itemdoubleclick": False,
        },
        coloraxis=_colour_axis(limit, findings),
    )


def standalone(figure: go.Figure, layers: int) -> go.Figure:
    """Size a map and its marks for use without the page's script, as in a notebook."""
    cell_pixels = _STANDALONE_PIXELS / (layers - 1 + 2 * _PADDING)
    for trace in figure.select_traces(lambda trace: trace.meta):
        most_pixels = trace.meta.get("mostPixels", math.inf)
        mark_pixels = min(cell_pixels * trace.meta["shareOfCell"], most_pixels)
        if trace.type == "heatmap":
            gap = cell_pixels - mark_pixels
            trace.update(xgap=gap, ygap=gap)
        else:
            trace.marker.size = mark_pixels
    margin = figure.layout.margin
    return figure.update_layout(
        width=_STANDALONE_PIXELS + margin.l + margin.r,
        height=_STANDALONE_PIXELS + margin.t + margin.b,
    )


def colour_limit(changes: Sequence[float]) -> float:
    """Choose the change in percent that gets full colour.

    The scale covers all but the best twentieth of the cells and, up to 1%, the median size of a
    change. Very harmful cells just saturate it.
    """
    if not changes:
        return SMALLEST_PERCENT_SCALE
    large_gain = -sorted(changes)[len(changes) // 20]
    typical_size = statistics.median(abs(change) for change in changes)
    needed = max(large_gain, min(typical_size, 1))
    return next((limit for limit in _COLOUR_LIMITS if limit >= needed), _COLOUR_LIMITS[-1])


def _heading(sweep: Sweep | None) -> str:
    if sweep is None or sweep.screen is None:
        return "Change in perplexity"
    if sweep.is_failed_screen:
        return "A screen that did not pass its check"
    return "Which way perplexity starts to move"


def _axis(name: str, first: int, last: int) -> dict[str, Any]:
    beyond = 0.5 + _PADDING
    return {"title": name, "range": [first - beyond, last + beyond], "showgrid": False}


def _colour_axis(limit: float, findings: _Findings) -> dict[str, Any]:
    """Lay out the squares' colour scale, and the bar that explains it."""
    bar = {
        "x": 0.79,
        "y": 0.02,
        "yanchor": "bottom",
        "len": 0.55,
        "thickness": 10,
        "outlinewidth": 0,
        "xpad": 0,
        "tickvals": [-limit, 0, limit],
        "ticktext": [f"≤ −{limit:g}%<br>better", "0", f"≥ +{limit:g}%<br>worse"],
        # The empty line leaves room for the top label, whose two lines reach above the bar.
        "title": {"text": "Squares:<br> " if findings.slopes else "", "font_size": 11},
    }
    return {
        "cmin": -limit,
        "cmax": limit,
        "colorscale": _COLOUR_SCALE,
        "showscale": bool(findings.cells),
        "colorbar": bar,
    }


def _grid_lines(layers: int) -> go.Scatter:
    """Outline the triangle of cells whose source is above their destination."""
    x: list[float | None] = []
    y: list[float | None] = []
    for layer in range(layers):
        # One line runs above this source's row, and one left of this destination's column.
        # None lifts the pen after each.
        right_end = min(layer, layers - 2) + 0.5
        x += [-0.5, right_end, None]
        y += [layer + 0.5, layer + 0.5, None]
        lower_end = max(layer - 1, 0) + 0.5
        x += [layer - 0.5, layer - 0.5, None]
        y += [lower_end, layers - 0.5, None]
    line = {"color": FAINT_GREY, "width": 0.7}
    return go.Scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", showlegend=False)


def _squares(layers: int, findings: _Findings) -> list[go.Heatmap]:
    """Draw the measured cells: one trace of large squares, and one of small."""
    reliable = {}
    unreliable = {}
    for pair, cell in findings.cells.items():
        if pair in findings.reliable_cells:
            reliable[pair] = cell.change_percent
        else:
            unreliable[pair] = cell.change_percent
    style = {"coloraxis": "coloraxis", "hoverinfo": "skip"}
    return [
        _tiles(layers, reliable, name="reliable", xgap=1, ygap=1, **style),
        _tiles(layers, unreliable, name="could be chance", meta=_SMALL, **style),
    ]


def _click_catcher(layers: int, findings: _Findings) -> go.Heatmap:
    """Cover every pair with an unseen tile that takes clicks, since an empty cell sends none.

    A tile's value is 1 if its pair is only screened, which tells the page to measure it.
    """
    pairs = [(source, destination) for source in range(layers) for destination in range(source)]
    return _tiles(
        layers,
        {pair: int(findings.is_only_screened(pair)) for pair in pairs},
        name="pairs",
        opacity=0,
        showscale=False,
        hoverongaps=False,
        hoverinfo="text",
        text=_as_rows(layers, {pair: findings.describe(pair) for pair in pairs}),
    )


def _tiles(layers: int, values: Mapping[Pair, object], **style: Any) -> go.Heatmap:
    sources = list(range(1, layers))
    destinations = list(range(layers - 1))
    return go.Heatmap(x=destinations, y=sources, z=_as_rows(layers, values), **style)


def _as_rows(layers: int, values: Mapping[Pair, object]) -> list[list[object]]:
    """Arrange values in a row for each source, with None for each pair that has none."""
    return [
        [values.get((source, destination)) for destination in range(layers - 1)]
        for source in range(1, layers)
    ]


def _dots(findings: _Findings) -> list[go.Scatter]:
    """Draw a dot on each pair that is only screened, and a frame around each that is measured.

    The dots' colour has no scale in percent, since slope times strength overstates every gain.
    """
    sizes = sorted(abs(slope.slope_percent) for slope in findings.slopes.values())
    ninetieth_percentile = sizes[len(sizes) * 9 // 10]
    limit = max(ninetieth_percentile, _SMALLEST_SLOPE_SCALE)

    def dots_on(pairs: list[Pair], name: str) -> go.Scatter:
        slopes = [findings.slopes[pair].slope_percent for pair in pairs]
        return _marks(name, pairs, color=slopes, cmin=-limit, cmax=limit, colorscale=_COLOUR_SCALE)

    screened = [pair for pair in findings.slopes if findings.is_only_screened(pair)]
    reliable = [pair for pair in screened if pair in findings.reliable_slopes]
    unreliable = [pair for pair in screened if pair not in findings.reliable_slopes]
    frames = _marks("frames", list(findings.cells), symbol="square-open", color=GREY)
    return [
        dots_on(reliable, "reliable dots").update(showlegend=False, meta=_LARGE),
        dots_on(unreliable, "other dots").update(showlegend=False, meta=_SMALL),
        frames.update(showlegend=False, meta=_WHOLE_CELL),
    ]


def _slashes(cells: Sequence[Cell]) -> list[go.Scatter]:
    """Strike through any cells whose measurement was stopped early."""
    pairs = [_pair_of(cell) for cell in cells if cell.approximate]
    if not pairs:
        return []
    return [_marks("approximate", pairs, symbol="line-ne", size=7, line=_BLACK_OUTLINE)]


def _stars(settings: Sequence[NamedSetting]) -> list[go.Scatter]:
    """Put a star on each loop of any published settings."""
    published = [named.setting for named in settings if named.published]
    pairs = [(loop.source, loop.destination) for setting in published for loop in loops_of(setting)]
    if not pairs:
        return []
    star = {"symbol": "star", "size": 12, "color": "#ffd93b", "line": _BLACK_OUTLINE}
    return [_marks("published setting", pairs, **star)]


def _key_to_squares(findings: _Findings) -> list[go.Scatter]:
    if findings.is_published:
        return [_line_of_key("no interval was published", _SMALL, symbol="square", color=GREY)]
    return [
        _line_of_key("reliable", _LARGE, symbol="square", color=GREY),
        _line_of_key("could be chance", _SMALL, symbol="square", color=GREY),
        _line_of_key("not measured", _LARGE, symbol="square-open", color=GREY),
    ]


def _key_to_dots(findings: _Findings) -> list[go.Scatter]:
    key = [
        _line_of_key("screened: slopes down", _LARGE, color=BETTER),
        _line_of_key("screened: slopes up", _LARGE, color=WORSE),
        _line_of_key("could be chance", _SMALL, color=GREY),
    ]
    if findings.cells:
        key.append(_line_of_key("measured", _LARGE, symbol="square-open", color=GREY))
    return key


def _line_of_key(name: str, size: dict[str, float], **marker: Any) -> go.Scatter:
    """Make a trace that has no marks on the map, and so shows only in the key."""
    return _marks(name, [], **marker).update(meta=size)


def _marks(name: str, pairs: Sequence[Pair], **marker: Any) -> go.Scatter:
    """Put one kind of mark on each of these pairs."""
    # Plotly leaves a trace with no points out of the key, so an empty one gets a blank point.
    points: Sequence[Pair | tuple[None, None]] = pairs or [(None, None)]
    return go.Scatter(
        x=[destination for _, destination in points],
        y=[source for source, _ in points],
        name=name,
        mode="markers",
        marker=marker,
        hoverinfo="skip",
    )


def _pair_of(cell: Cell | Slope) -> Pair:
    return cell.source, cell.destination
