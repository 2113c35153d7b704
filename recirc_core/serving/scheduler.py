"""One thread does all the computing, in short turns, so nothing ever runs beside a timed step.

That thread is the *worker*. Each job also has a thread of its own, which iterates `Scheduler.run`:
it waits in its priority's queue, then hands the job to the worker for one turn after another. The
worker takes turns in the order in which they come.
"""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, get_args

import torch

from recirc_core.errors import Busy
from recirc_core.jobs import Job, Progress, Result
from recirc_core.models import hardware

Priority = Literal["quick", "medium", "long", "idle", "loading"]

TURN_SECONDS = 0.2
# While a quick job runs, the medium, long and idle jobs together get one turn in this many seconds.
LONG_JOBS_PAUSE_SECONDS = 3
RUNNING_PER_QUEUE = 3
# Jobs that share their steps of decoding slow each other little, so more of them may run.
RUNNING_WITH_SHARED_STEPS = 8
LONGEST_QUEUE = 16
SERVER_IS_BUSY = "The server is busy. Your input is kept: please try again in a minute."

_NEVER_HELD_BACK = ("quick", "loading")
# A job reports at least this often, even while its turn is still to come, so that it can stop.
_LONGEST_SILENCE_SECONDS = 3 * TURN_SECONDS
# After this long a held-back job's turn passes to the next, since idle work may never ask for it.
_SECONDS_TO_CLAIM_A_TURN = 2 * TURN_SECONDS


@dataclass(frozen=True)
class Finished(Generic[Result]):
    """What a turn gives in place of progress when the job has ended."""

    result: Result


class Scheduler:
    """The worker, and a queue for each priority. Any thread but the worker may call its methods."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="recirc-worker")
        # The first few jobs of each queue take turns, and the rest wait.
        self._queues: dict[Priority, list[Job[Any]]] = {
            priority: [] for priority in get_args(Priority)
        }
        # The jobs that are giving way to quick ones, in the order in which they will get a turn.
        self._held_back: list[Job[Any]] = []
        self._held_back_until = 0.0
        # This guards all three, and is notified whenever a job leaves its queue.
        self._changed = threading.Condition()

    def call(self, function: Callable[[], Result]) -> Result:
        """Call a function on the worker, between two turns, and wait for its result."""
        return self._worker.submit(function).result()

    def take_all_cores(self) -> None:
        """Give the worker all cores, and every other thread one. Call it before any computing.

        GNU OpenMP gives each calling thread its own team of threads. Once all those outnumber the
        cores, even if some are idle, they sleep between operations instead of spinning, which
        halves decoding speed.
        """
        if sys.platform == "linux":
            hardware.limit_threads()
            self.call(torch.get_num_threads)  # A thread keeps the number that it first sees.
            torch.set_num_threads(1)

    def run(
        self, job: Job[Result], priority: Priority = "long", places: int = RUNNING_PER_QUEUE
    ) -> Job[Result]:
        """Run the job once it is in the first `places` of its queue, and report about once a turn.

        It computes only while this generator is iterated, and closing the generator ends it.
        """
        queue = self._queues[priority]
        with self._changed:
            if len(queue) >= LONGEST_QUEUE:
                raise Busy(SERVER_IS_BUSY)
            queue.append(job)
        try:
            yield from self._wait_in_line(job, queue, places)
            return (yield from self._take_turns(job, priority))
        finally:
            with self._changed:
                queue.remove(job)
                if job in self._held_back:
                    self._held_back.remove(job)
                self._changed.notify_all()
            # The job may be in mid-turn, so the worker closes it. That fails only at shutdown.
            with suppress(RuntimeError):
                self._worker.submit(job.close)

    def _wait_in_line(self, job: Job[Any], queue: list[Job[Any]], places: int) -> Job[None]:
        def may_run() -> bool:
            return queue.index(job) < places

        while True:
            with self._changed:
                if self._changed.wait_for(may_run, TURN_SECONDS):
                    return
                jobs_ahead = queue.index(job)
            yield Progress(f"Waiting in line, behind {jobs_ahead}")

    def _take_turns(self, job: Job[Result], priority: Priority) -> Job[Result]:
        progress = Progress("Starting")
        awaits_result = True
        while True:
            if priority in _NEVER_HELD_BACK or self._give_way_to_quick_jobs(job):
                turn = self._worker.submit(_turn, job, self._turn_seconds(priority), awaits_result)
                while not wait([turn], timeout=_LONGEST_SILENCE_SECONDS).done:
                    yield progress
                outcome = turn.result()
                if isinstance(outcome, Finished):
                    return outcome.result
                progress = outcome
                awaits_result = awaits_result and progress.so_far is None
            yield progress

    def _turn_seconds(self, priority: Priority) -> float:
        """Return the length of a turn. Quick jobs divide one, so that each keeps moving."""
        if priority != "quick":
            return TURN_SECONDS
        return TURN_SECONDS / min(len(self._queues["quick"]), RUNNING_WITH_SHARED_STEPS)

    def _give_way_to_quick_jobs(self, job: Job[Any]) -> bool:
        """Wait while quick jobs run, for a turn's time at most. Return whether to take a turn."""

        def may_take_turn() -> bool:
            if not self._queues["quick"]:
                return True
            jobs_ahead = self._held_back.index(job)
            return time.monotonic() >= self._held_back_until + jobs_ahead * _SECONDS_TO_CLAIM_A_TURN

        with self._changed:
            if job not in self._held_back:
                self._held_back.append(job)
            if not self._changed.wait_for(may_take_turn, TURN_SECONDS):
                return False
            self._held_back.remove(job)
            self._held_back_until = time.monotonic() + LONG_JOBS_PAUSE_SECONDS
            return True


def _turn(job: Job[Result], seconds: float, awaits_result: bool) -> Progress | Finished[Result]:
    """Advance the job on the worker, by one step at least, until it ends or its turn is over.

    If its first partial result is awaited, that ends the turn, so that it is shown at once.
    """
    deadline = time.monotonic() + seconds
    so_far = None
    while True:
        try:
            progress = next(job)
        except StopIteration as end:
            return Finished(end.value)
        if progress.so_far is not None:
            so_far = progress.so_far
        if time.monotonic() >= deadline or (awaits_result and so_far is not None):
            # A later stage may report no result, as scoring does after an answer's last words.
            return replace(progress, so_far=so_far)
