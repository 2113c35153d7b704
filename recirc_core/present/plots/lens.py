"""The logit lens as a grid of layers by tokens: what the model would predict at each layer."""

from typing import Literal, NamedTuple

import plotly.graph_objects as go

from recirc_core.present.plots.figures import (
    ACCENT,
    blank_figure,
    tight_token_label,
    title,
    token_label,
)
from recirc_core.results.inside import Lens, LensCell

# The grid shows the first pass, the second pass, or what the second changed.
LensView = Literal["first", "second", "difference"]


class _Style(NamedTuple):
    """How one view of the grid is headed and coloured."""

    heading: str
    about_colour: str
    rgb: str
    # The probability that gets full colour. It is fixed, so that a small effect looks small.
    full_colour: float


_TEAL_RGB = "13,148,136"
_PURPLE_RGB = "139,92,246"
_STYLES: dict[LensView, _Style] = {
    "first": _Style(
        heading="First pass: the likeliest next token",
        about_colour="Colour is its probability.",
        rgb=_TEAL_RGB,
        full_colour=1,
    ),
    "second": _Style(
        heading="Second pass: the likeliest next token",
        about_colour="Colour is its probability. Below the loop it is the first pass.",
        rgb=_TEAL_RGB,
        full_colour=1,
    ),
    "difference": _Style(
        heading="What the second pass changed",
        about_colour=(
            "Colour is the share of the probability that moved, "
            "and the word is the one that gained most."
        ),
        rgb=_PURPLE_RGB,
        full_colour=0.25,
    ),
}
# A cell names the token that gained most only if it gained at least this much probability.
_SMALLEST_GAIN_NAMED = 0.001
_CELL_CHARACTERS = 6
# The size of a cell, and the room around the grid for its title and axes, in pixels.
_CELL_WIDTH = 42
_CELL_HEIGHT = 17
_FRAME_WIDTH = 110
_FRAME_HEIGHT = 130


def lens_grid(lens: Lens, view: LensView) -> go.Figure:
    """Draw one view of the lens. A click reports its cell's layer and token."""
    start, end = lens.window
    columns = end - start
    style = _STYLES[view]

    figure = blank_figure(_coloured_cells(lens, view), _words_in_cells(lens, view))
    figure.update_xaxes(
        title="The token that was read",
        range=[-0.5, columns - 0.5],
        showgrid=False,
        tickvals=list(range(columns)),
        ticktext=[tight_token_label(piece) for piece in lens.pieces[start:end]],
    )
    figure.update_yaxes(title="Layer", range=[-0.5, lens.layers - 0.5], showgrid=False)
    for edge_of_loop in (lens.setting.destination - 0.5, lens.setting.source + 0.5):
        figure.add_hline(edge_of_loop, line={"color": ACCENT, "width": 1, "dash": "dot"})
    return figure.update_layout(
        title=title(style.heading, f"{style.about_colour} The dotted lines enclose the loop."),
        height=_FRAME_HEIGHT + _CELL_HEIGHT * lens.layers,
        meta={
            "minWidth": _FRAME_WIDTH + _CELL_WIDTH * columns,
            "reports": {"x": "token", "y": "layer"},
        },
        showlegend=False,
    )


def _coloured_cells(lens: Lens, view: LensView) -> go.Heatmap:
    start, _ = lens.window
    probabilities = []
    hover_texts = []
    for layer, row in enumerate(lens.rows):
        probabilities.append([_probability_in(cell, view) for cell in row])
        hover_texts.append(
            [
                _hover_text(cell, view, layer, lens.pieces[position])
                for position, cell in enumerate(row, start)
            ]
        )
    style = _STYLES[view]
    return go.Heatmap(
        z=probabilities,
        hovertext=hover_texts,
        hoverinfo="text",
        zmin=0,
        zmax=style.full_colour,
        colorscale=[f"rgba({style.rgb},0.04)", f"rgba({style.rgb},0.75)"],
        colorbar={"tickformat": ".0%", "thickness": 10, "outlinewidth": 0, "len": 0.5},
        xgap=1,
        ygap=1,
    )


def _words_in_cells(lens: Lens, view: LensView) -> go.Scatter:
    columns = []
    layers = []
    words = []
    for layer, row in enumerate(lens.rows):
        for column, cell in enumerate(row):
            columns.append(column)
            layers.append(layer)
            words.append(tight_token_label(_token_in(cell, view), _CELL_CHARACTERS))
    return go.Scatter(
        x=columns, y=layers, text=words, mode="text", textfont_size=10, hoverinfo="skip"
    )


def _token_in(cell: LensCell, view: LensView) -> str:
    """Return the token that a cell shows: the likeliest, or the one that gained most."""
    if view == "difference":
        token, gain = cell.gained
        return token if gain >= _SMALLEST_GAIN_NAMED else ""
    token, _ = cell.likeliest(view)[0]
    return token


def _probability_in(cell: LensCell, view: LensView) -> float:
    """Return the probability that colours a cell: its likeliest token's, or all that moved."""
    if view == "difference":
        return cell.moved
    _, probability = cell.likeliest(view)[0]
    return probability


def _hover_text(cell: LensCell, view: LensView, layer: int, piece: str) -> str:
    lines = [f"layer {layer}, after “{token_label(piece)}”"]
    if view == "difference":
        token, gain = cell.gained
        lines.append(f"{cell.moved:.1%} moved; “{token_label(token)}” gained {gain:.1%}")
    else:
        for token, probability in cell.likeliest(view):
            lines.append(f"{probability:.1%} {token_label(token)}")
    return "<br>".join(lines)
