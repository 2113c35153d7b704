"""How a visitor's jobs start, show their progress and stop."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import gradio as gr

from recirc_core.engine.steps import Result, relay
from recirc_core.errors import InputError, Paused
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.experiments.lab import Experiment
from recirc_core.serving.service import Service
from recirc_core.serving.worker import LONGEST_LINE, RUNNING_IN_A_LINE, TURN_SECONDS
from recirc_core.ui import views
from recirc_core.ui.visit import Ticket, Visit
from recirc_core.ui.widgets import INSTANT, Values, html, script

JOBS_AT_ONCE = 3 * LONGEST_LINE + 8  # more than the worker takes, so that it is the one to say "busy"
Updates = Generator[Values, None, None]
_QUEUED: dict[str, Any] = {
    "show_progress": "hidden",
    "api_visibility": "private",
    "trigger_mode": "multiple",
    "concurrency_limit": JOBS_AT_ONCE,
    "concurrency_id": "jobs",
}
_log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


def in_fair_share(visit: Visit, job: Job[Result]) -> Job[Result]:
    """One visitor's long jobs always leave a place in their line for somebody else's."""
    visit.long_jobs.append(job)
    try:
        while visit.long_jobs.index(job) >= RUNNING_IN_A_LINE - 1:
            yield Progress("Waiting for one of your other jobs to end")
            time.sleep(TURN_SECONDS)
        return (yield from job)
    finally:
        visit.long_jobs.remove(job)


class Jobs:
    """Wires long jobs to the page. Stop is a flag that a job reads at its next turn, so the job has the last word."""

    def __init__(self, service: Service, visit: gr.State) -> None:
        self.service, self.visit = service, visit
        self._outputs: dict[gr.HTML, list[Any]] = {}  # of all the jobs that share a status line

    @staticmethod
    def status_line(elem_id: str | None = None) -> gr.HTML:
        return html(elem_id=elem_id, js_on_load=script("status"))

    def on(
        self,
        trigger: Callable[..., Any],
        job: Callable[[Values], Updates],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        status: gr.HTML,
    ) -> None:
        """A job takes over from the same visitor's earlier one with the same status line."""

        def start(values: Values, event: gr.EventData) -> Iterator[Values]:
            yield from self._attempt(job, values | {gr.EventData: event}, status)

        trigger(start, {self.visit, *inputs}, list(dict.fromkeys([status, *outputs])), **_QUEUED)
        self._outputs.setdefault(status, []).extend(outputs)

    def wire_go_on(self) -> None:
        """Once every job is wired. A paused job goes on with the values that it began with."""

        def go_on(status: gr.HTML, visit: Visit) -> Iterator[Values]:
            ticket = visit.tickets.get(status)
            if ticket and ticket.resume and not ticket.stopped:
                yield from ticket.resume()
            else:
                yield {status: views.notice("That job has ended. Start it again: what was measured is kept.")}

        for status, outputs in self._outputs.items():
            status.submit(partial(go_on, status), self.visit, list(dict.fromkeys([status, *outputs])), **_QUEUED)

    def _attempt(self, job: Callable[[Values], Updates], values: Values, status: gr.HTML) -> Iterator[Values]:
        tickets, ticket = values[self.visit].tickets, Ticket(status)
        if earlier := tickets.get(status):
            earlier.stopped = earlier.replaced = True
        tickets[status] = ticket
        try:
            yield from job(values | {Ticket: ticket})
        except _Stopped:
            yield {status: gr.skip() if ticket.replaced else views.notice("Stopped.")}
        except Paused as error:
            ticket.resume = partial(self._attempt, job, values, status)
            yield {status: views.render("page.paused", str(error))}
        except InputError as error:
            yield {status: views.problem(str(error))}
        except Exception as error:  # Gradio would leave the progress bar standing.
            _log.exception("A job failed")
            said = f"Something went wrong on the server ({type(error).__name__}). Your input is kept."
            yield {status: views.problem(said)}

    def run(
        self,
        values: Values,
        model: str,
        experiment: Experiment[Result],
        show: Callable[[Any], Values] = lambda so_far: {},
    ) -> Generator[Values, None, Result]:
        return self.follow(values, in_fair_share(values[self.visit], self.service.run(model, experiment)), show)

    def follow(
        self, values: Values, job: Job[Result], show: Callable[[Any], Values] = lambda so_far: {}
    ) -> Generator[Values, None, Result]:
        """A job's progress as updates to the page. `show` draws each new partial result.

        Once the job is stopped nothing more is shown or returned, so it can't disturb what the visitor did next.
        """
        ticket: Ticket = values[Ticket]
        shown = None

        def update(progress: Progress) -> Values:
            nonlocal shown
            if ticket.stopped:
                raise _Stopped
            fresh = progress.so_far is not None and progress.so_far is not shown
            shown = progress.so_far
            return {ticket.status: views.render("page.progress", progress)} | (show(shown) if fresh else {})

        yield update(Progress("Starting"))
        result = yield from relay(job, update)
        if ticket.stopped:
            raise _Stopped
        return result

    def stop_button(self, elem_id: str | None = None) -> None:
        gr.Button("Stop", min_width=80, elem_id=elem_id).click(Visit.stop, self.visit, **INSTANT)
