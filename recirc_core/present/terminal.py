"""Warnings, progress and a model's text, on a terminal."""

import re
import sys
import time
from collections.abc import Iterable

from tqdm import tqdm

from recirc_core.jobs import Job, Progress, Result, finish, relay
from recirc_core.jobs.pace import Pace
from recirc_core.results.mixers import LossCurve

# These are all the control characters but the tab and the line feed.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {elapsed}{postfix}"
# The bar is redrawn this often, and far more seldom in a log, where every redrawing stays.
_TERMINAL_SECONDS = 0.2
_LOG_SECONDS = 10


def warn(sentences: Iterable[str]) -> None:
    """Print each sentence to standard error."""
    for sentence in sentences:
        print(sentence, file=sys.stderr)


def printable(text: str) -> str:
    """Replace control characters, so that text from a model or a file can't steer the terminal."""
    return _CONTROL_CHARACTER.sub("\ufffd", text)


def with_progress(job: Job[Result], seconds_apart: float | None = None) -> Result:
    """Run a job to its end and return its result, with a progress bar if it takes over a second.

    `seconds_apart` is the least time between redrawings of the bar.
    """
    usual_seconds = _TERMINAL_SECONDS if sys.stderr.isatty() else _LOG_SECONDS
    pace = Pace()
    with tqdm(
        total=1,
        bar_format=_BAR_FORMAT,
        delay=1,
        mininterval=seconds_apart or usual_seconds,
        miniters=0,
        leave=False,
    ) as bar:

        def show(progress: Progress) -> None:
            bar.set_description_str(_description(progress), refresh=False)
            # tqdm's own forecast would count what a resumed job takes from the cache.
            pace.note(time.monotonic(), progress.fraction)
            seconds = pace.seconds_left()
            left = "" if seconds is None else f"about {tqdm.format_interval(seconds)} left"
            bar.set_postfix_str(left, refresh=False)
            bar.update((progress.fraction or 0) - bar.n)

        return finish(relay(job, show))


def _description(progress: Progress) -> str:
    """Return the job's label, with the latest losses if it is a training."""
    curve = progress.so_far
    if not isinstance(curve, LossCurve) or not curve.trained:
        return progress.label
    losses = f"{curve.trained[-1]:.3f} (plain {curve.plain[-1]:.3f})"
    return f"{progress.label}; last loss with feedback {losses}"
