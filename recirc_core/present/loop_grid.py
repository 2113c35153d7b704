"""The shapes in which the page draws an answer map and a range of strengths, with no Plotly.

The map's cells are buttons, so that a keyboard and a screen reader reach each of them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from recirc_core.present import answer_maps
from recirc_core.results.answer_maps import AnswerMap, StrengthRange
from recirc_core.results.findings import Finding

# The curve's drawing is this large, in the units of its own picture.
CURVE_WIDTH = 400
CURVE_HEIGHT = 56
_TYPICAL_STRENGTH = 0.25


class Tile(NamedTuple):
    """How one cell is drawn."""

    says: str
    # This is from -1 to 1. The sign picks the colour, and the size how full it is.
    push: float = 0
    # It is "measured", "estimated", or empty where nothing is known.
    state: str = ""
    is_changed: bool = False
    # The number of the cell's group, among those of `answer_maps.groups_of`.
    group: int | None = None


Tiles = dict[tuple[int, int], Tile]  # by source and destination


def answer_tiles(found: AnswerMap) -> Tiles:
    scale = answer_maps.scale_of(found)
    numbers = {group.answer: number for number, group in enumerate(answer_maps.groups_of(found))}
    tiles = {}
    for cell in found.cells:
        estimated = "" if cell.slope is None else "estimated"
        tiles[cell.source, cell.destination] = Tile(
            says=answer_maps.about_cell(found, cell),
            push=_clamped(answer_maps.push_of(found, cell) / scale),
            state="measured" if cell.measured else estimated,
            is_changed=found.changes_answer(cell),
            group=None if cell.answer is None else numbers[cell.answer],
        )
    return tiles


def mean_tiles(finding: Finding) -> Tiles:
    """Draw the mean slopes of a list, as the change that they suggest at a typical strength."""
    tiles = {}
    for cell in finding.cells:
        push = (cell.slope or 0) * _TYPICAL_STRENGTH / answer_maps.SMALLEST_SCALE
        favoured = "right" if push > 0 else "wrong"
        says = (
            f"Layer {cell.source} back to {cell.destination} is not measured. "
            f"Above strength zero, it seems to favour the {favoured} answers."
        )
        tiles[cell.source, cell.destination] = Tile(says, _clamped(push), "estimated")
    return tiles


def _clamped(push: float) -> float:
    return max(-1, min(push, 1))


class Curve:
    """Places a range's strengths from left to right, and their shares from the bottom up."""

    def __init__(self, measured: StrengthRange) -> None:
        self._points = measured.points

    def x(self, alpha: float) -> float:
        lowest = self._points[0].alpha
        highest = self._points[-1].alpha
        return round(CURVE_WIDTH * (alpha - lowest) / (highest - lowest), 1)

    def y(self, margin: float) -> float:
        return round(CURVE_HEIGHT * (1 - answer_maps.share(margin)), 1)

    def line(self, control: bool = False) -> str:
        """Return the points of an SVG line, for the loop or for its control."""
        margins = [point.control_margin if control else point.margin for point in self._points]
        pairs = zip(self._points, margins, strict=True)
        return " ".join(f"{self.x(point.alpha)},{self.y(margin)}" for point, margin in pairs)

    def broken_stretches(self) -> Sequence[tuple[float, float]]:
        """Return the left end and the width around each strength that breaks the model down."""
        places = [self.x(point.alpha) for point in self._points]
        between = [(left + right) / 2 for left, right in pairwise(places)]
        borders = pairwise([0, *between, CURVE_WIDTH])
        return [
            (left, right - left)
            for (left, right), point in zip(borders, self._points, strict=True)
            if point.is_broken
        ]
