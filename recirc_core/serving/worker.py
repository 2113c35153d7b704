"""One thread does all the computing, in short turns, first come first served.

So a visitor's sweep delays another's comparison by a turn at a time, and no other job runs beside a timed step.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from recirc_core.engine.steps import Result
from recirc_core.experiments.jobs import Job, Progress

TURN_SECONDS = 0.2


class Worker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="recirc-worker")

    def run(self, job: Job[Result]) -> Job[Result]:
        """The job, reporting once a turn. Nothing is held between turns, so it can be dropped at any of them."""
        try:
            while True:
                progress, finished = self._thread.submit(_turn, job).result()
                if progress is None:
                    return finished[0]
                yield progress
        finally:
            with suppress(RuntimeError):  # The interpreter is shutting down.
                self._thread.submit(job.close)


def _turn(job: Job[Result]) -> tuple[Progress | None, list[Result]]:
    deadline = time.monotonic() + TURN_SECONDS
    try:
        while True:
            progress = next(job)
            if time.monotonic() >= deadline:
                return progress, []
    except StopIteration as done:
        return None, [done.value]
