"""How many tokens a second the server writes, for one visitor and for eight at once."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from recirc_core.bench.memory import in_fresh_process
from recirc_core.bench.testbed import Figures, medians
from recirc_core.bench.workload import Workload
from recirc_core.jobs import Progress, finish, relay
from recirc_core.results.answers import Answers
from recirc_core.results.requests import Request
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.scheduler import Scheduler
from recirc_core.serving.service import Service

_ANSWER_TOKENS = 128
_VISITORS = {"one visitor": 1, "eight visitors": 8}


class _Report(NamedTuple):
    """How many tokens one visitor's two answers had at some moment."""

    time: float
    tokens: int


def visitors(workload: Workload, repeats: int) -> Figures:
    """Measure in a new process, since a server must be the first in its own to compute."""
    return in_fresh_process(partial(_measure, repeats=repeats), workload)


def _measure(workload: Workload, repeats: int) -> Figures:
    scheduler = Scheduler()
    scheduler.take_all_cores()
    with tempfile.TemporaryDirectory() as home:
        os.environ["RECIRC_HOME"] = home
        service = Service(Catalog([workload.name]), scheduler)
        rate = partial(_tokens_per_second, service, workload)
        rate(visitors=1)  # This loads the model.
        laps = [{name: rate(count) for name, count in _VISITORS.items()} for _ in range(repeats)]
    return medians(laps)


def _tokens_per_second(service: Service, workload: Workload, visitors: int) -> float:
    """Have so many compare at once. The time runs from anyone's first token to anyone's last."""
    with ThreadPoolExecutor(visitors) as threads:
        visits = list(threads.map(partial(_visit, service, workload), range(visitors)))
    first = min(reports[0] for reports in visits)
    last = max(reports[-1] for reports in visits)
    tokens = sum(reports[-1].tokens for reports in visits) - first.tokens
    return tokens / (last.time - first.time)


def _visit(service: Service, workload: Workload, number: int) -> list[_Report]:
    """Compare as one visitor, and return each report that brought new tokens."""
    prompt = f"Tell a long story about a lighthouse that stood for {number + 2} centuries."
    request = Request(prompt=prompt, setting=workload.setting, max_new_tokens=_ANSWER_TOKENS)
    reports: list[_Report] = []

    def note(answers: Answers) -> None:
        tokens = len(answers.plain.ids) + len(answers.recirculated.ids)
        if not reports or tokens > reports[-1].tokens:
            reports.append(_Report(time.perf_counter(), tokens))

    def note_progress(progress: Progress) -> None:
        if progress.so_far:
            note(progress.so_far)

    run = finish(relay(service.compare(workload.name, request), note_progress))
    note(run.answers)
    return reports
