"""One visitor's state, and how their jobs start, show progress and stop."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from recirc_core.engine.steps import Result, relay
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Lab, Progress
from recirc_core.records import Run, Score, Sweep
from recirc_core.serving.service import Service
from recirc_core.settings import Recirculation
from recirc_core.ui import views
from recirc_core.ui.widgets import INSTANT, Values

JOBS_AT_ONCE = 24
Updates = Generator[Values, None, None]


@dataclass
class Ticket:
    stopped: bool = False


@dataclass
class Visit:
    model: str
    run: Run | None = None
    heatmap: Sweep | None = None
    score: Score | None = None
    found: Recirculation | None = None
    curve: Sweep | None = None
    pinned: list[Run] = field(default_factory=list)
    # Once visitors have results of their own, the stored ones no longer replace them.
    owns_run: bool = False
    owns_heatmap: bool = False
    tickets: dict[object, Ticket] = field(default_factory=dict)  # by the line that shows the job's progress

    def stop(self) -> None:
        for ticket in list(self.tickets.values()):
            ticket.stopped = True


class Jobs:
    """Wires long jobs to the page. Stop is a flag that a job reads at its next turn, so the job has the last word."""

    def __init__(self, service: Service, visit: gr.State) -> None:
        self.service, self.visit = service, visit

    def on(
        self,
        trigger: Callable[..., Any],
        job: Callable[[Values], Updates],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        status: gr.HTML,
    ) -> None:
        """A job takes over from the same visitor's earlier one with the same status line."""

        def handle(values: Values) -> Iterator[Values]:
            visit: Visit = values[self.visit]
            ticket = visit.tickets[status] = Ticket()
            try:
                with closing(job(values)) as updates:
                    for update in updates:
                        if visit.tickets.get(status) is not ticket:
                            yield {status: gr.skip()}
                            return
                        if ticket.stopped:
                            yield {status: views.notice("Stopped.")}
                            return
                        yield update
            except InputError as error:
                yield {status: views.problem(str(error))}

        trigger(
            handle,
            {self.visit, *inputs},
            list(dict.fromkeys([status, *outputs])),
            show_progress="hidden",
            api_visibility="private",
            trigger_mode="multiple",
            concurrency_limit=JOBS_AT_ONCE,
            concurrency_id="jobs",
        )

    def run(
        self,
        model: str,
        experiment: Callable[[Lab], Job[Result]],
        status: gr.HTML,
        show: Callable[[Any], Values] = lambda so_far: {},
    ) -> Generator[Values, None, Result]:
        """An experiment's progress as updates to the page. `show` draws each new partial result."""
        shown = None

        def update(progress: Progress) -> Values:
            nonlocal shown
            fresh = progress.so_far is not None and progress.so_far is not shown
            shown = progress.so_far
            return {status: views.render("page.progress", progress)} | (show(shown) if fresh else {})

        yield update(Progress("Starting"))
        return (yield from relay(self.service.run(model, experiment), update))

    def stop_button(self, elem_id: str | None = None) -> None:
        gr.Button("Stop", min_width=80, elem_id=elem_id).click(Visit.stop, self.visit, **INSTANT)
