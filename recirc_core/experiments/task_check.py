"""A short check that a setting which lowers perplexity does not harm answers."""

from collections.abc import Mapping
from typing import Any

from recirc_core.data import TextFile
from recirc_core.engine import Intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Context
from recirc_core.experiments.harness.evaluation import BUNDLED_TASKS, run_benchmark
from recirc_core.experiments.tasks.results import TaskResult
from recirc_core.jobs import Job, stage
from recirc_core.records import Record, count_of
from recirc_core.settings import Prefill

Options = Mapping[str, Any]  # of `run_benchmark`


class TaskCheck(Record):
    results: tuple[TaskResult, ...] = ()
    problems: tuple[str, ...] = ()  # why a task could not run

    @property
    def harms(self) -> bool:
        return any(each.difference < 0 and each.p_value < 0.05 for each in self.results)

    def __str__(self) -> str:
        said = [f"The task check could not run: {problem}" for problem in self.problems]
        if not self.results:
            return " ".join(said) or "No task was checked, and a lower perplexity can go with worse answers."
        finding = "can't tell" if all(each.at_chance for each in self.results) else "found no harm"
        finding = "Warning: it harms a task." if self.harms else f"The task check {finding}."
        return " ".join([finding, *map(_sentence, self.results), *said])


def tasks_to_check(name: str | None, data: TextFile | None, limit: int) -> list[Options]:
    own: list[Options] = [{"name": name, "data": data}] if name or data else [each.options for each in BUNDLED_TASKS]
    return [{**options, "limit": limit} for options in own] if limit else []


def check_tasks(context: Context, tasks: list[Options], intervention: Intervention, prefill: Prefill) -> Job[TaskCheck]:
    """A task that fails to run must not cost the search its result."""
    results, problems = [], []
    for done, options in enumerate(tasks):
        job = run_benchmark(context, **options, intervention=intervention, prefill=prefill)
        try:
            results.append((yield from stage(job, "", done / len(tasks), (done + 1) / len(tasks))))
        except InputError as error:
            problems.append(str(error))
    return TaskCheck(results=tuple(results), problems=tuple(dict.fromkeys(problems)))


def _sentence(result: TaskResult) -> str:
    plain, recirculated = (round(result.items * each) for each in (result.plain_accuracy, result.recirculated_accuracy))
    counts = (
        f"Of {count_of(result.items, 'item')} of {result.title}, {plain} were right plain and {recirculated} with it"
    )
    if result.at_chance:
        return f"{counts}, but the plain model does too badly there for harm to show."
    return f"{counts}, which leaves room for a loss of {max(-100 * result.interval[0], 0):.0f} points."
