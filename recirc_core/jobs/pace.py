"""Forecasting how long a job will still take."""

from typing import NamedTuple

_SECONDS_BETWEEN_SAMPLES = 0.5
_SECONDS_BEFORE_A_FORECAST = 3


class _Sample(NamedTuple):
    time: float
    fraction: float


class Pace:
    """How quickly a job's finished fraction grows.

    One thread may note progress while others ask for the forecast.
    """

    def __init__(self) -> None:
        self._samples: list[_Sample] = []
        self._last_fraction = 0.0

    def note(self, now: float, fraction: float | None) -> None:
        """Record the fraction at this time. One that is unknown or has fallen starts afresh."""
        if fraction is None or fraction < self._last_fraction:
            self._samples = []
        elif not self._samples or now - self._samples[-1].time >= _SECONDS_BETWEEN_SAMPLES:
            self._samples.append(_Sample(now, fraction))
        self._last_fraction = fraction or 0

    def seconds_left(self) -> float | None:
        """Return the forecast, or None while there is too little to go by.

        Only the later half of the samples counts, since a job that resumes first rushes through
        what the cache holds.
        """
        samples = list(self._samples)
        if not samples or samples[-1].time - samples[0].time < _SECONDS_BEFORE_A_FORECAST:
            return None
        middle = samples[len(samples) // 2]
        last = samples[-1]
        if last.fraction <= middle.fraction:
            return None
        seconds_for_whole_job = (last.time - middle.time) / (last.fraction - middle.fraction)
        return (1 - last.fraction) * seconds_for_whole_job
