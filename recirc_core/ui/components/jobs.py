"""How a visitor's jobs start, show their progress and stop."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import gradio as gr

from recirc_core.errors import InputError, Paused
from recirc_core.experiments import JobSpec, formatting
from recirc_core.jobs import Job, Progress, Result, relay
from recirc_core.models import Throughput
from recirc_core.serving.scheduler import LONGEST_QUEUE, RUNNING_PER_QUEUE, TURN_SECONDS
from recirc_core.serving.service import Service
from recirc_core.ui.components import views
from recirc_core.ui.components.session import CancelToken, Session
from recirc_core.ui.components.widgets import INSTANT, UNLISTED, Options, Values, html, script

JOBS_AT_ONCE = 3 * LONGEST_QUEUE + 8  # more than the worker takes, so that it is the one to say "busy"
Updates = Generator[Values, None, None]
UpdatesThen = Generator[Values, None, Result]
Handler = Callable[[Values], Updates]
Show = Callable[[Any], Values]
_QUEUED: Options = UNLISTED | {"trigger_mode": "multiple", "concurrency_limit": JOBS_AT_ONCE, "concurrency_id": "jobs"}
_log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


def in_fair_share(session: Session, job: Job[Result]) -> Job[Result]:
    """One visitor's long jobs always leave a place in their queue for somebody else's."""
    session.long_jobs.append(job)
    try:
        while session.long_jobs.index(job) >= RUNNING_PER_QUEUE - 1:
            yield Progress("Waiting for one of your other jobs to end")
            time.sleep(TURN_SECONDS)
        return (yield from job)
    finally:
        session.long_jobs.remove(job)


class Jobs:
    """Wires long jobs to the page. Stop is a flag that a job reads at its next turn, so the job has the last word."""

    def __init__(self, service: Service, session: gr.State) -> None:
        self.service, self.session = service, session
        self._outputs: dict[gr.HTML, list[Any]] = {}  # of all the jobs that share a status line

    @staticmethod
    def status_line(elem_id: str | None = None) -> gr.HTML:
        return html(elem_id=elem_id, js_on_load=script("status"))

    def on(self, trigger: Any, job: Handler, inputs: Sequence[Any], outputs: Sequence[Any], status: gr.HTML) -> None:
        """A job takes over from the same visitor's earlier one with the same status line."""

        def start(values: Values, event: gr.EventData) -> Iterator[Values]:
            yield from self._attempt(job, values | {gr.EventData: event}, status)

        trigger(start, {self.session, *inputs}, list(dict.fromkeys([status, *outputs])), **_QUEUED)
        self._outputs.setdefault(status, []).extend(outputs)

    def wire_go_on(self) -> None:
        """Once every job is wired. A paused job goes on with the values that it began with."""

        def go_on(status: gr.HTML, session: Session) -> Iterator[Values]:
            token = session.tokens.get(status)
            if token and token.resume and not token.stopped:
                yield from token.resume()
            else:
                yield {status: views.notice("That job has ended. Start it again: what was measured is kept.")}

        for status, outputs in self._outputs.items():
            status.submit(partial(go_on, status), self.session, list(dict.fromkeys([status, *outputs])), **_QUEUED)

    def _attempt(self, job: Handler, values: Values, status: gr.HTML) -> Iterator[Values]:
        tokens, token = values[self.session].tokens, CancelToken(status)
        if earlier := tokens.get(status):
            earlier.stopped = earlier.replaced = True
        tokens[status] = token
        try:
            yield from job(values | {CancelToken: token})
        except _Stopped:
            yield {status: gr.skip() if token.replaced else views.notice("Stopped.")}
        except Paused as error:
            token.resume = partial(self._attempt, job, values, status)
            yield {status: views.render("page.paused", str(error))}
        except InputError as error:
            yield {status: views.problem(str(error))}
        except Exception as error:  # Gradio would leave the progress bar standing.
            _log.exception("A job failed")
            said = f"Something went wrong on the server ({type(error).__name__}). Your input is kept."
            yield {status: views.problem(said)}

    def run(self, values: Values, model: str, spec: JobSpec[Result], show: Show = lambda _: {}) -> UpdatesThen[Result]:
        return self.follow(values, in_fair_share(values[self.session], self.service.run(model, spec)), show)

    def follow(self, values: Values, job: Job[Result], show: Show = lambda _: {}) -> UpdatesThen[Result]:
        """A job's progress as updates to the page. `show` draws each new partial result.

        Once the job is stopped nothing more is shown or returned, so it can't disturb what the visitor did next.
        """
        token: CancelToken = values[CancelToken]
        shown = None

        def update(progress: Progress) -> Values:
            nonlocal shown
            if token.stopped:
                raise _Stopped
            fresh = progress.so_far is not None and progress.so_far is not shown
            shown = progress.so_far
            return {token.status: views.render("page.progress", progress)} | (show(shown) if fresh else {})

        yield update(Progress("Starting"))
        result = yield from relay(job, update)
        if token.stopped:
            raise _Stopped
        return result

    def estimate(self, model: str, seconds: Callable[[Throughput], float]) -> str:
        """For a button's label. Nothing is known until the model has warmed up."""
        slot = self.service.pool.slots.get(model)
        return f" (about {formatting.duration(seconds(slot.throughput))})" if slot and slot.throughput else ""

    def start_button(self, label: str, elem_id: str, stop_id: str | None = None) -> gr.Button:
        """With Stop beside it."""
        with gr.Row():
            start = gr.Button(label, variant="primary", scale=3, elem_id=elem_id)
            gr.Button("Stop", min_width=80, elem_id=stop_id).click(Session.stop, self.session, **INSTANT)
        return start
