"""The no-feedback control: only what a setting gains beyond it is owed to what comes down from the source."""

import numpy as np
from numpy.typing import NDArray

from recirc_core.records import Record
from recirc_core.stats.intervals import Change, Losses, paired_change
from recirc_core.stats.temperature import temperature_control


class FeedbackControl(Record):
    alone: Change  # the control against the plain model
    remaining: Change  # the setting against its control
    after_temperature: Change | None  # the same, with each of the two at its best temperature

    @property
    def credits_feedback(self) -> bool:
        return self.remaining.helps and self.after_temperature is not None and self.after_temperature.helps


def feedback_control(
    plain: Losses, control: Losses, recirculated: Losses, documents: NDArray[np.integer] | None = None
) -> FeedbackControl:
    """From each side's losses [TEMPERATURES, tokens]."""
    tuned = temperature_control(control, recirculated, documents)
    return FeedbackControl(
        alone=paired_change(plain[0], control[0], documents),
        remaining=paired_change(control[0], recirculated[0], documents),
        after_temperature=tuned.remaining if tuned else None,
    )
