"""The temperature control: a gain that merely softens or sharpens every prediction needs no recirculation."""

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from recirc_core.records import Record
from recirc_core.stats.intervals import SHORTEST_TO_JUDGE, Change, Losses, paired_change

# A token's loss is smooth in the inverse temperature, so a few of them, measured in one pass, give the rest.
_INVERSES = np.array([1, 0.55, 0.7, 0.85, 1.15, 1.3])
TEMPERATURES = tuple((1 / _INVERSES).tolist())


class TemperatureControl(Record):
    temperature: float  # the best for the plain model on this text
    alone_percent: float  # what that temperature does to the plain model's perplexity
    remaining: Change  # what recirculation changes when each side has its own best temperature

    @property
    def at_limit(self) -> bool:
        """Whether the search ended at its edge, so that a better temperature may lie beyond."""
        return not _INVERSES.min() + 1e-6 < 1 / self.temperature < _INVERSES.max() - 1e-6


def temperature_control(
    plain: Losses, recirculated: Losses, documents: NDArray[np.integer] | None = None
) -> TemperatureControl | None:
    """From each side's losses [TEMPERATURES, tokens]. None if the text is too short to judge."""
    if plain.shape[1] < SHORTEST_TO_JUDGE:
        return None
    temperature, tuned_plain = _tuned(plain)
    alone = paired_change(plain[0], tuned_plain).change_percent
    remaining = paired_change(tuned_plain, _tuned(recirculated)[1], documents)
    return TemperatureControl(temperature=temperature, alone_percent=alone, remaining=remaining)


def _tuned(losses: Losses) -> tuple[float, Losses]:
    curves = polynomial.polyfit(_INVERSES, losses.astype(np.float64), len(_INVERSES) - 1)
    grid = np.linspace(_INVERSES.min(), _INVERSES.max(), 751)
    best = grid[polynomial.polyval(grid, curves.mean(axis=1)).argmin()]
    return float(1 / best), np.asarray(polynomial.polyval(best, curves))
