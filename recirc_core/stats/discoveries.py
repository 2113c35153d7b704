"""Many estimates at once, as in a map: their intervals, and which of them are reliable.

A map has a cell for each pair of layers, which holds a measured change or, in a *screen*, a slope.
Among hundreds of cells, some intervals exclude zero by luck. A cell is *reliable* if it survives
control of the false discovery rate.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from recirc_core.results.effects import Effect
from recirc_core.results.maps import Screen
from recirc_core.stats.intervals import FEWEST_DOCUMENTS, Losses, effective_count

FALSE_DISCOVERY_RATE = 0.05
# Fewer groups than this give no interval.
FEWEST_GROUPS = 3
_TINY = 1e-12


class Estimate(NamedTuple):
    """A number with its 95% interval, if it has one."""

    value: float
    interval: tuple[float, float] | None
    groups: int | None  # how many independent parts of the text the interval rests on

    @property
    def standard_errors(self) -> float:
        """The t statistic: how many standard errors the value lies above zero."""
        if self.interval is None or self.value == 0:
            return 0
        low, high = self.interval
        half_width_toward_zero = self.value - low if self.value > 0 else high - self.value
        half_widths = self.value / max(half_width_toward_zero, _TINY)
        return half_widths * _critical_t(self.degrees_of_freedom)

    @property
    def degrees_of_freedom(self) -> int:
        # A map that was stored without its number of groups had at least FEWEST_DOCUMENTS.
        groups = self.groups or FEWEST_DOCUMENTS
        return max(groups - 1, 1)


def reliable(estimates: Sequence[Estimate]) -> list[bool]:
    """Mark the estimates that survive Benjamini and Hochberg's procedure.

    On average, at most 5% of those that are marked are luck.
    """
    if not estimates:
        return []
    distances = [abs(estimate.standard_errors) for estimate in estimates]
    degrees_of_freedom = [estimate.degrees_of_freedom for estimate in estimates]
    p_values = 2 * scipy.stats.t.sf(distances, degrees_of_freedom)
    adjusted = scipy.stats.false_discovery_control(p_values)
    marks: list[bool] = (adjusted < FALSE_DISCOVERY_RATE).tolist()
    return marks


def estimates(screen: Screen) -> list[Estimate]:
    """Return the slope of each of a screen's cells."""
    return [
        Estimate(cell.slope_percent, cell.interval_percent, screen.groups) for cell in screen.cells
    ]


def reliable_slopes(screen: Screen) -> list[bool]:
    """Mark the reliable cells of a screen."""
    return reliable(estimates(screen))


def reliable_cells(cells: Sequence[Effect]) -> list[bool]:
    """Mark the reliable cells of a measured map."""
    changes = [Estimate(cell.change_percent, cell.interval_percent, cell.groups) for cell in cells]
    return reliable(changes)


class GroupedMeans(NamedTuple):
    """Means with their 95% intervals. With too few groups, `half_widths` and `groups` are None."""

    means: Losses
    half_widths: Losses | None  # half of each interval's width
    groups: int | None  # how many independent parts of the text the intervals rest on
    by_document: bool  # whether those parts are documents, and not windows


def grouped_means(
    sums: Losses, sizes: NDArray[np.integer], documents: NDArray[np.integer]
) -> GroupedMeans:
    """Return the mean per token of each of many quantities, with an interval by Student's t.

    `sums` is [windows, ...], and `sizes` and `documents` give each window's tokens and document.
    Windows of one document gain and lose together, so they are one observation. With too few
    documents of like size, each window is one, and the interval holds for these documents alone.
    """
    tokens = sizes.sum()
    means = sums.sum(0) / tokens

    _, document_numbers = np.unique(documents, return_inverse=True)
    document_sizes = np.bincount(document_numbers, weights=sizes)
    # Taking off 0.5 allows for documents whose sizes differ a little.
    by_document = effective_count(document_sizes) >= FEWEST_DOCUMENTS - 0.5
    groups = document_numbers if by_document else np.arange(len(sizes))
    group_sizes = np.bincount(groups, weights=sizes)
    group_count = round(effective_count(group_sizes))
    if group_count < FEWEST_GROUPS:
        return GroupedMeans(means, half_widths=None, groups=None, by_document=False)

    window_residuals = sums - np.multiply.outer(sizes, means)
    group_residuals = np.zeros((len(group_sizes), *means.shape))
    np.add.at(group_residuals, groups, window_residuals)
    # Each group has pulled the mean towards itself, by its share, and so shrunk its own residual.
    shrinkage = 1 - group_sizes / tokens
    variance = (group_residuals.T**2 / shrinkage).sum(-1).T
    reach = _critical_t(group_count - 1) * np.sqrt(variance) / tokens
    return GroupedMeans(means, reach, group_count, by_document)


@cache
def _critical_t(degrees_of_freedom: int) -> float:
    """Return how many standard errors make half of a 95% interval."""
    return float(scipy.special.stdtrit(degrees_of_freedom, 0.975))
