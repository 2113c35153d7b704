"""The sense meter's plots: which meaning each layer gives a word, and how the loop moves it.

A reading is a number at each layer, about +1 for the word's first meaning and -1 for its second.
The meter is built from example sentences of both. The control, or "no feedback", is the same second
pass with nothing from the source.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from recirc_core.present.plots.figures import (
    ACCENT,
    BETTER,
    FAINT_GREY,
    GREY,
    WORSE,
    axis_reach,
    blank_figure,
    literal,
    title,
)
from recirc_core.results.senses import NEUTRAL_WORD, Curves, SenseReading, Word
from recirc_core.settings import loops_of

_TEAL = "#0d9488"
_LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0, "font_size": 12}
# No scale zooms in further than these, so that a small effect looks small.
_SMALLEST_READING_SCALE = 1.2
_SMALLEST_MOVE_SCALE = 0.25
_SMALLEST_DIFFERENCE_SCALE = 0.125
# The two panels of `both_passes`, each from its bottom to its top as shares of the height.
_UPPER_PANEL = [0.34, 1]
_LOWER_PANEL = [0, 0.24]
# How many characters of a text fit under the title, and in the key.
_TITLE_CHARACTERS = 70
_KEY_CHARACTERS = 58


def both_passes(reading: SenseReading) -> go.Figure:
    """Plot the word's reading at each layer on both passes, above their magnified difference."""
    curves = reading.curves
    assert curves
    source = reading.setting.source
    destination = reading.setting.destination
    # The second pass begins at the destination, and so do its lines.
    lines = [
        _line(curves.first, "first pass", color=_TEAL, width=4),
        _line(curves.second, "second pass", start=destination, color=ACCENT, width=2),
        _line(curves.control, "no feedback", start=destination, color=GREY, width=2, dash="dash"),
        _line(curves.neutral, f"“{NEUTRAL_WORD}” instead", color=GREY, width=1, dash="dot"),
    ]
    if len(reading.text) > _TITLE_CHARACTERS:
        quotation = _ending_of(reading.text, _TITLE_CHARACTERS)
    else:
        quotation = literal(reading.text)

    figure = _figure_of_readings(reading.word, lines, detail=f"“{quotation}”")
    figure.add_vrect(
        destination, source, fillcolor=ACCENT, opacity=0.1, line_width=0, layer="below"
    )
    _add_loop_arrows(figure, loops_of(reading.setting), curves)
    _add_differences(figure, reading, curves)
    return figure


def first_passes(readings: Sequence[SenseReading]) -> go.Figure:
    """Plot the first pass of one word in two texts."""
    lines = []
    for reading, colour in zip(readings, (_TEAL, GREY), strict=True):
        if reading.curves:
            name = _ending_of(reading.text, _KEY_CHARACTERS)
            lines.append(_line(reading.curves.first, name, color=colour, width=3))
    return _figure_of_readings(readings[0].word, lines, detail="")


def moves(reading: SenseReading) -> go.Figure:
    """Draw a bar for how far each of the meter's sentences moves, and a mark for its control."""
    assert reading.moves
    sizes = reading.moves.recirculated
    control_sizes = reading.moves.control
    names = [
        f"{literal(sense.name)} {number}"
        for sense in reading.word.senses
        for number in range(1, len(sense.sentences) + 1)
    ]
    hover = {
        "hovertext": [literal(sentence) for sentence in reading.word.sentences],
        "hovertemplate": "%{y:+.3f} %{hovertext}<extra></extra>",
    }
    colours = [BETTER if size > 0 else WORSE for size in sizes]
    bars = go.Bar(x=names, y=sizes, marker_color=colours, showlegend=False, **hover)
    diamond = {"color": GREY, "size": 9, "symbol": "diamond"}
    control_marks = go.Scatter(
        x=names, y=control_sizes, name="no feedback", mode="markers", marker=diamond, **hover
    )

    figure = blank_figure(bars, control_marks)
    figure.update_xaxes(showgrid=False)
    figure.update_yaxes(
        title="← wrong way · right way →",
        range=_range_around_zero(sizes + control_sizes, _SMALLEST_MOVE_SCALE),
        zeroline=True,
    )
    heading = f"“{literal(reading.word.word)}” in other sentences"
    detail = "How far the second pass moves it, in the loop's layers"
    return figure.update_layout(
        title=title(heading, detail), height=480, legend=_LEGEND, margin_t=76
    )


def _figure_of_readings(word: Word, lines: Sequence[go.Scatter], detail: str) -> go.Figure:
    """Put these lines on an axis that runs from one of the word's meanings to the other."""
    readings = [value for line in lines for value in line.y]
    positive, negative = (literal(sense.name) for sense in word.senses)
    figure = blank_figure(*lines)
    figure.update_xaxes(title="Layer, from shallow to deep", showgrid=False)
    figure.update_yaxes(
        range=_range_around_zero(readings, _SMALLEST_READING_SCALE),
        zeroline=True,
        tickvals=[-1, 0, 1],
        ticktext=[f"<b>{negative}</b><br>−1", "0", f"<b>{positive}</b><br>+1"],
    )
    heading = f"Which “{literal(word.word)}” does the model have in mind?"
    return figure.update_layout(
        title=title(heading, detail), height=400, hovermode="x unified", legend=_LEGEND, margin_t=84
    )


def _add_loop_arrows(figure: go.Figure, loops: Sequence[Any], curves: Curves) -> None:
    """Draw an arrow from each source to its destination, on the side that the curves leave free."""
    bottom, top = figure.layout.yaxis.range
    free_edge = bottom if sum(curves.first) > 0 else top
    for number, loop in enumerate(loops, start=1):
        # The arrows are spread evenly, between 25% and 95% of the way to the edge.
        height = free_edge * (0.25 + 0.7 * number / (len(loops) + 1))
        figure.add_annotation(
            x=loop.destination,
            y=height,
            ax=loop.source,
            ay=height,
            axref="x",
            ayref="y",
            text="",
            arrowhead=2,
            arrowwidth=2,
            arrowcolor=ACCENT,
        )
        # A lone arrow has its name above it. Several leave room only beside their tails.
        if len(loops) == 1:
            position = {"x": loop.destination, "yshift": 14}
        else:
            position = {"x": loop.source, "xshift": 4}
        name = f"loop {loop.source}→{loop.destination}"
        figure.add_annotation(text=name, y=height, xanchor="left", showarrow=False, **position)


def _add_differences(figure: go.Figure, reading: SenseReading, curves: Curves) -> None:
    """Add a lower panel, with a scale of its own, for the second pass less the first."""
    start = reading.setting.destination
    differences = np.subtract(curves.second, curves.first).tolist()
    control_differences = np.subtract(curves.control, curves.control_first).tolist()
    bars = go.Bar(
        x=list(range(start, len(differences))),
        y=differences[start:],
        marker_color=[_colour_of_move(size, reading.expected) for size in differences[start:]],
        name="moved by",
        hovertemplate="%{y:+.2f}",
    )
    control_line = _line(
        control_differences, "no feedback moved by", start=start, color=GREY, width=2, dash="dash"
    )
    for trace in (bars, control_line):
        figure.add_trace(trace.update(yaxis="y2", showlegend=False))

    caption = "The gap between the passes, magnified"
    if reading.expected is not None:
        caption += " (blue: the right way)"
    figure.add_annotation(
        text=caption,
        font_size=11,
        showarrow=False,
        xref="paper",
        x=0,
        xanchor="left",
        yref="paper",
        y=_LOWER_PANEL[1],
        yanchor="bottom",
    )
    lower_axis = {
        "domain": _LOWER_PANEL,
        "range": _range_around_zero(differences + control_differences, _SMALLEST_DIFFERENCE_SCALE),
        "nticks": 4,
        "fixedrange": True,
        "gridcolor": FAINT_GREY,
        "zerolinecolor": GREY,
    }
    figure.update_layout(
        yaxis_domain=_UPPER_PANEL, yaxis2=lower_axis, xaxis_anchor="y2", height=480
    )


def _colour_of_move(size: float, right_sign: int | None) -> str:
    """Colour a move as better or worse only if the right meaning is known."""
    if right_sign is None:
        return ACCENT
    return BETTER if size * right_sign > 0 else WORSE


def _line(readings: Sequence[float], name: str, start: int = 0, **style: Any) -> go.Scatter:
    """Draw a reading for each layer, from the layer `start` on."""
    layers = list(range(start, len(readings)))
    return go.Scatter(
        x=layers, y=readings[start:], name=name, mode="lines", line=style, hovertemplate="%{y:+.2f}"
    )


def _range_around_zero(values: Iterable[float], smallest: float) -> list[float]:
    reach = max(smallest, axis_reach(values))
    return [-reach, reach]


def _ending_of(text: str, characters: int) -> str:
    """Write an ellipsis and the end of a text, without the word that the cut may have split."""
    ending = text[-characters:]
    _, _, whole_words = ending.partition(" ")
    # Chinese and Japanese have no spaces between their words.
    return f"…{literal(whole_words or ending)}"
