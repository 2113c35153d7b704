"""Intervals for changes in margins, and how many questions a verdict would take."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from recirc_core.results.findings import MeanChange
from recirc_core.results.tasks import Accuracies

# A gain of this many standard errors has a 95% interval that excludes zero four times in five.
_STANDARD_ERRORS_TO_DETECT = 2.8


def mean_change(changes: Sequence[float]) -> MeanChange:
    """Return the mean of two or more changes, with Student's 95% interval."""
    count = len(changes)
    mean = float(np.mean(changes))
    reach = float(
        scipy.special.stdtrit(count - 1, 0.975) * np.std(changes, ddof=1) / math.sqrt(count)
    )
    return MeanChange(items=count, mean=mean, interval=(mean - reach, mean + reach))


def items_to_confirm(accuracies: Accuracies) -> int | None:
    """Return how many held-out items would show a gain of the size seen, or None with no gain."""
    if accuracies.difference <= 0:
        return None
    flipped_share = (accuracies.gained + accuracies.lost) / accuracies.items
    return math.ceil(_STANDARD_ERRORS_TO_DETECT**2 * flipped_share / accuracies.difference**2)
