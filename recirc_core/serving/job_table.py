"""The one table of jobs, for the page's visitors and the endpoints' clients alike.

Each job runs on a thread of its own, apart from the request that began it, so a page can reload
and find it again. That thread computes nothing: it waits for the scheduler or for ZeroGPU, and
notes the progress in a `BackgroundJob`, which the requests' threads read.

A job's *owner* is the key of the visitor or client who started it.
"""

import contextvars
import logging
import math
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from recirc_core.errors import Busy, InputError, ServerFault
from recirc_core.jobs import Job, Progress, Result, finish, relay
from recirc_core.jobs.pace import Pace
from recirc_core.serving.scheduler import (
    LONGEST_QUEUE,
    RUNNING_PER_QUEUE,
    SERVER_IS_BUSY,
    TURN_SECONDS,
)
from recirc_core.serving.visitors import current_visitor, tag_of

# This is more than the scheduler's quick, medium and long queues hold, so the scheduler is the one
# to say "busy".
JOBS_AT_ONCE = 3 * LONGEST_QUEUE + 8
JOBS_FOR_A_VISITOR = 8
# One visitor always leaves a running place in the long queue for somebody else.
LONG_JOBS_FOR_A_VISITOR = RUNNING_PER_QUEUE - 1

# A job that nobody has watched for this long is paused. It outlasts a reload or a hiccup, and costs
# little of a visitor's GPU quota.
UNWATCHED_SECONDS = 30
# An ended job is kept until its page collects it, and then briefly for the browser's other tabs.
KEPT_SECONDS = 3600
KEPT_AFTER_COLLECTION_SECONDS = 20
ENDED_JOBS_KEPT = 200
_LONGEST_WAIT_TO_STOP_SECONDS = 30

_log = logging.getLogger(__name__)

State = Literal["running", "done", "stopped", "paused", "failed"]


class Revision(NamedTuple):
    """A job's result so far. The number grows with each new one."""

    number: int = 0
    result: Any = None
    final: bool = False


class _Stopped(Exception):
    """Raised on a job's thread to end the job, once someone has asked for that."""


@dataclass(eq=False)
class BackgroundJob:
    """What is known of a job that runs, or has ended.

    Only the job's own thread writes the first group of fields, and any thread may read them with
    no lock. It writes `state` last, so a reader who sees an ended state sees the last result too.
    The table writes the second group, under its lock.
    """

    owner: Hashable
    state: State = "running"
    message: str = ""  # why it is paused or has failed
    error_type: type[InputError] = InputError
    progress: Progress = field(default_factory=lambda: Progress("Starting"))
    latest: Revision = field(default_factory=Revision)
    about: Any = None  # whatever the job's maker wants to describe it by
    _pace: Pace = field(default_factory=Pace)

    stopping: bool = False
    first_result_watched: bool = False
    watched_at: float = field(default_factory=time.monotonic)
    kept_seconds: float = KEPT_SECONDS  # for how long the table keeps it after its end
    expires_at: float = math.inf
    ended: threading.Event = field(default_factory=threading.Event)

    def seconds_left(self) -> float | None:
        return self._pace.seconds_left()

    def has_news(self) -> bool:
        """Tell whether the job has ended, or has a first result that no watcher knows of."""
        return self.ended.is_set() or (self.latest.number > 0 and not self.first_result_watched)

    def run(self, job: Job[Any], on_news: Callable[[], None]) -> None:
        """Run the job to its end on this thread, and record how it ended."""

        def note(progress: Progress) -> None:
            self._note(progress)
            if self.has_news():
                on_news()

        try:
            result = finish(relay(job, note))
        except _Stopped:
            self.state = "stopped"
        except InputError as error:
            self.message = str(error)
            self.error_type = type(error)
            self.state = "paused" if isinstance(error, Busy) else "failed"
        except Exception as error:
            # Whatever it was, the visitor must hear that the job is over.
            _log.exception("A job failed")
            cause = type(error).__name__
            self.message = f"Something went wrong on the server ({cause}). Your input is kept."
            self.error_type = ServerFault
            self.state = "failed"
        else:
            self.latest = Revision(self.latest.number + 1, result, final=True)
            self.state = "done"

    def _note(self, progress: Progress) -> None:
        """Record the progress, or end the job if it was stopped or nobody looks at it."""
        now = time.monotonic()
        if self.stopping:
            raise _Stopped
        if now - self.watched_at > UNWATCHED_SECONDS:
            raise Busy("It was paused while the page was away.")
        if progress.so_far is not None and progress.so_far is not self.latest.result:
            self.latest = Revision(self.latest.number + 1, progress.so_far)
        self._pace.note(now, progress.fraction)
        self.progress = progress


JobMaker = Callable[[BackgroundJob], Job[Any]]


class JobTable:
    """Jobs by their owner, and by a name that the owner chose. Any thread may call any method.

    The page calls `start`, then `watch` over and over, and at last `stop`. An endpoint, whose
    client stays connected, calls `follow`, which does all three.
    """

    def __init__(self) -> None:
        self._jobs: dict[tuple[Hashable, str], BackgroundJob] = {}
        self._long_jobs: dict[str, list[Job[Any]]] = defaultdict(list)  # by visitor, oldest first
        # This guards both, and is notified whenever a job has news or leaves the long jobs.
        self._changed = threading.Condition()

    def start(self, owner: Hashable, name: str, make: JobMaker) -> BackgroundJob:
        """Make and run a job on a new thread, unless the owner has one of this name already.

        The thread gets a copy of the caller's context, where ZeroGPU finds the visitor's token.
        A job for which there is no room is paused at once, with the reason.
        """
        with self._changed:
            self.remove_expired()
            if (owner, name) in self._jobs:
                return self._jobs[owner, name]
            refusal = self._reason_to_refuse(owner)
            background = BackgroundJob(owner)
            self._jobs[owner, name] = background

        def job() -> Job[Any]:
            if refusal:
                raise Busy(refusal)
            return (yield from make(background))

        def run() -> None:
            current_visitor.set(tag_of(owner))
            background.run(job(), on_news=self._wake_watchers)
            self._mark_ended(background)

        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[run], daemon=True).start()
        return background

    def watch(
        self, owner: Hashable, names: Collection[str], seconds: float = 0
    ) -> dict[str, BackgroundJob]:
        """Return those of the named jobs that are known. Being watched keeps a job running.

        It first waits until one of them has news, for `seconds` at most.
        """

        def known_jobs() -> dict[str, BackgroundJob]:
            return {name: self._jobs[owner, name] for name in names if (owner, name) in self._jobs}

        def one_has_news() -> bool:
            return any(job.has_news() for job in known_jobs().values())

        with self._changed:
            self._changed.wait_for(one_has_news, seconds)
            self.remove_expired()
            jobs = known_jobs()
            for job in jobs.values():
                job.watched_at = time.monotonic()
                job.first_result_watched = job.latest.number > 0
            return jobs

    def stop(self, owner: Hashable, name: str) -> BackgroundJob:
        """Tell a job to stop, and return at once.

        A job that has ended is soon forgotten. If `start` has yet to be called for this name, the
        job will never run.
        """
        with self._changed:
            job = self._jobs.get((owner, name))
            if job is None:
                job = BackgroundJob(owner, state="stopped")
                self._jobs[owner, name] = job
                self._mark_ended(job)
            job.stopping = True
            if job.ended.is_set():
                soon = time.monotonic() + KEPT_AFTER_COLLECTION_SECONDS
                job.expires_at = min(job.expires_at, soon)
            self.remove_expired()
            return job

    def stop_and_wait(self, owner: Hashable, name: str) -> None:
        self.stop(owner, name).ended.wait(_LONGEST_WAIT_TO_STOP_SECONDS)

    def follow(self, client: Hashable, make: Callable[[], Job[Result]]) -> Job[Result]:
        """Run a job for a client who stays connected, and pass on its progress, result or error.

        The limits for a visitor hold for each `client`. Closing this generator stops the job and
        does not block, so an event loop may do it. If the generator is only abandoned, the job
        ends as any does that nobody watches.
        """
        owner = ("endpoint", client)
        name = uuid.uuid4().hex
        background = self.start(owner, name, lambda _: make())
        try:
            while True:
                self.watch(owner, [name], TURN_SECONDS)
                if background.ended.is_set():
                    break
                yield background.progress
        finally:
            self._stop_and_drop(background)
        if background.state != "done":
            raise background.error_type(background.message)
        result: Result = background.latest.result
        return result

    def forget(self, owner: Hashable) -> None:
        """Stop all of a visitor's jobs, wait for them, and drop all that is known of them."""
        with self._changed:
            jobs = [job for job in self._jobs.values() if job.owner == owner]
        for job in jobs:
            self._stop_and_drop(job)
        for job in jobs:
            job.ended.wait(_LONGEST_WAIT_TO_STOP_SECONDS)

    def share_fairly(self, job: Job[Result]) -> Job[Result]:
        """Run a long job of the current visitor, once few enough of theirs are ahead of it."""
        visitor = current_visitor.get()

        def may_run() -> bool:
            return self._long_jobs[visitor].index(job) < LONG_JOBS_FOR_A_VISITOR

        with self._changed:
            self._long_jobs[visitor].append(job)
        try:
            while not self._wait_a_turn_for(may_run):
                yield Progress("Waiting for one of your other jobs to end")
            return (yield from job)
        finally:
            with self._changed:
                self._long_jobs[visitor].remove(job)
                if not self._long_jobs[visitor]:
                    del self._long_jobs[visitor]
                self._changed.notify_all()

    def remove_expired(self) -> None:
        """Drop the ended jobs that have expired. If too many remain, drop the next to expire."""
        with self._changed:
            ended = [(key, job) for key, job in self._jobs.items() if job.ended.is_set()]
            ended.sort(key=lambda entry: entry[1].expires_at, reverse=True)
            for rank, (key, job) in enumerate(ended):
                if rank >= ENDED_JOBS_KEPT or job.expires_at <= time.monotonic():
                    del self._jobs[key]

    def _reason_to_refuse(self, owner: Hashable) -> str | None:
        """Say why this owner may not start another job, if so. The caller holds the lock."""
        owners = [job.owner for job in self._jobs.values() if job.state == "running"]
        if owners.count(owner) >= JOBS_FOR_A_VISITOR:
            return (
                f"You have {JOBS_FOR_A_VISITOR} jobs running. "
                "Go on with this one when another has ended."
            )
        if len(owners) >= JOBS_AT_ONCE:
            return SERVER_IS_BUSY
        return None

    def _wake_watchers(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _mark_ended(self, job: BackgroundJob) -> None:
        with self._changed:
            job.expires_at = time.monotonic() + job.kept_seconds
            job.ended.set()
            self.remove_expired()
            self._changed.notify_all()

    def _stop_and_drop(self, job: BackgroundJob) -> None:
        """Stop a job that nobody will ask about again. It leaves the table as soon as it ends."""
        with self._changed:
            job.stopping = True
            job.kept_seconds = 0
            if job.ended.is_set():
                self._mark_ended(job)

    def _wait_a_turn_for(self, condition: Callable[[], bool]) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, TURN_SECONDS)
