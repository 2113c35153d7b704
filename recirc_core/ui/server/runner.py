"""Starting the browser's jobs, and telling it how they stand."""

from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from recirc_core.errors import InputError
from recirc_core.jobs import Job
from recirc_core.models.hardware import usable_cores
from recirc_core.present import sentences
from recirc_core.results.history import Entry
from recirc_core.results.provenance import TextUse
from recirc_core.results.record import Record
from recirc_core.serving.job_table import BackgroundJob
from recirc_core.serving.service import Service
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import all_features, all_large_controls
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.drawing import entry_with_html

# The server does the waiting between reports, since a browser slows the timers of a tab that is
# out of sight. Each report takes about 40 ms of a core to send and draw, and the model waits for
# that where no core is spare.
_SECONDS_BETWEEN_REPORTS = 0.5 if usable_cores() <= 2 else 0.2
# Drawing a partial result holds up the job that is making it, so drawing gets only this share
# of the time.
_DRAWING_SHARE = 0.05
# The search for the texts that a job has read skips these fields. A setting may be a mixer, which
# names the texts of its own training.
_FIELDS_WITHOUT_TEXTS_READ = {"setting", "settings", "tokens"}


class _Started(NamedTuple):
    """What the runner knows of a job once it is planned, which it keeps as the job's `about`."""

    plan: Plan
    entry: Entry  # with no result yet


class Runner:
    def __init__(self, service: Service, menus: Mapping[str, Sequence[object]]) -> None:
        self._service = service
        self._menus = menus
        self._next_drawing_at = WeakKeyDictionary[BackgroundJob, float]()

    def start(self, login: str, request: JobRequest) -> None:
        """Start a job. It is planned on its own thread, so bad input fails the job itself."""

        def make_job(background: BackgroundJob) -> Job[Any]:
            started = self._plan(request)
            background.about = started
            return started.plan.job

        self._service.jobs.start((login, request.visitor), request.name, make_job)

    def reports(self, login: str, visitor: str, seen: Mapping[str, int]) -> dict[str, Any]:
        """Wait a moment, or until a job has news, and say how each named job stands.

        Each new partial or final result of a job has the next revision number. `seen` has the last
        one that the page got, by the job's name. An unknown job is left out.
        """
        jobs = self._service.jobs.watch((login, visitor), seen, _SECONDS_BETWEEN_REPORTS)
        return {name: self._report(job, seen[name]) for name, job in jobs.items()}

    def _plan(self, request: JobRequest) -> _Started:
        feature = all_features().get(request.kind)
        if feature is None:
            raise InputError("This page is from another release of the app. Please reload it.")
        controls = ControlValues(self._service, self._menus, request.controls, request.mixer_path)
        plan = feature.plan(controls, request)
        layers = controls.model().layers
        # The browser puts a fingerprint in the place of each large value.
        large = all_large_controls()
        used = {name: None if name in large else value for name, value in controls.used.items()}
        entry = Entry(
            id=request.id,
            kind=request.kind,
            label=plan.label,
            layers=layers,
            controls=used,
            result="",
        )
        return _Started(plan, entry)

    def _report(self, job: BackgroundJob, seen_revision: int) -> dict[str, Any]:
        """Say how a job stands, with its result if that has changed since `seen_revision`."""
        # The state is read before the result, so a job that has ended comes with its last one.
        state = job.state
        latest = job.latest
        seconds_left = job.seconds_left()
        report: dict[str, Any] = {
            "state": "done" if latest.final else state,
            "message": job.message,
            "revision": seen_revision,
            "progress": job.progress.label,
            "fraction": job.progress.fraction,
            "left": "",
        }
        if seconds_left is not None:
            report["left"] = f"about {sentences.duration(seconds_left)} left"
        if job.about:
            report["label"] = job.about.plan.label
        if latest.result is None or latest.number == seen_revision:
            return report

        may_wait = state == "running" and not latest.final and seen_revision > 0
        if may_wait and monotonic() < self._next_drawing_at.get(job, 0):
            return report
        drawing_began = monotonic()
        entry = _entry_of(job.about, latest.result, finished=latest.final)
        report |= entry_with_html(self._service.catalog, entry)
        report["revision"] = latest.number
        drawing_seconds = monotonic() - drawing_began
        self._next_drawing_at[job] = drawing_began + drawing_seconds / _DRAWING_SHARE
        return report


def _entry_of(started: _Started, result: Record, finished: bool) -> Entry:
    """Put a job's result into its entry."""
    plan = started.plan
    text = _name_of_text_read(plan.label.text, result) if finished else plan.label.text
    if plan.text_opening:
        # The marks keep a right-to-left opening from turning the rest of the label around.
        text += f" \N{FIRST STRONG ISOLATE}{plan.text_opening}\N{POP DIRECTIONAL ISOLATE}"
    changes = {
        "label": plan.label.model_copy(update={"text": text}),
        "result": result.model_dump_json(),
        "finished": finished,
    }
    entry = started.entry.model_copy(update=changes)
    return plan.amend_entry(entry, result) if plan.amend_entry else entry


def _name_of_text_read(planned_name: str, result: Record) -> str:
    """Name the text that a job read, whose budget of tokens may end before the last file.

    The result's own name is used if it has just one, and that only extends the planned name.
    """
    names = set(_texts_named_in(result.model_dump()))
    if len(names) != 1:
        return planned_name
    name = names.pop()
    return name if name.startswith(planned_name) else planned_name


def _texts_named_in(data: object) -> Iterator[str]:
    """Yield the name of each `TextUse` in a dumped record, however deep it lies."""
    if isinstance(data, list):
        for element in data:
            yield from _texts_named_in(element)
    elif isinstance(data, dict) and data.keys() == TextUse.model_fields.keys():
        yield data["name"]
    elif isinstance(data, dict):
        for field in data.keys() - _FIELDS_WITHOUT_TEXTS_READ:
            yield from _texts_named_in(data[field])
