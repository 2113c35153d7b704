"""How many tokens a second the server writes, for one visitor and for eight at once."""

import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from recirc_core.bench.memory import in_fresh_process
from recirc_core.bench.report import Results
from recirc_core.bench.testbed import Figures, medians
from recirc_core.bench.workload import Workload
from recirc_core.errors import InputError
from recirc_core.jobs import Progress, finish, relay
from recirc_core.results.answers import Answers
from recirc_core.results.requests import Request
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.scheduler import Scheduler
from recirc_core.serving.service import Service

_ANSWER_TOKENS = 128
_VISITORS = {"one visitor": 1, "eight visitors": 8}


def visitors(workload: Workload, repeats: int) -> Results:
    """Measure in a new process, since a server must be the first in its own to compute."""
    return in_fresh_process(partial(_measure, repeats=repeats), workload)


def _measure(workload: Workload, repeats: int) -> Results:
    scheduler = Scheduler()
    scheduler.take_all_cores()
    while_writing: list[Figures] = [{} for _ in range(repeats)]
    overall: list[Figures] = [{} for _ in range(repeats)]
    with tempfile.TemporaryDirectory() as home:
        os.environ["RECIRC_HOME"] = home
        service = Service(Catalog([workload.name]), scheduler)
        # Each visit has a number of its own, so that no score comes from the cache.
        numbers = itertools.count()
        visit = partial(_visit, service, workload)
        visit(next(numbers))  # This loads the model.
        for repeat, (name, count) in itertools.product(range(repeats), _VISITORS.items()):
            started = time.perf_counter()
            with ThreadPoolExecutor(count) as threads:
                visits = threads.map(visit, itertools.islice(numbers, count))
            times = sorted(itertools.chain(*visits))
            overall[repeat][name] = len(times) / (time.perf_counter() - started)
            while_writing[repeat][name] = rate_in_the_middle(times)
    return {"visitors": medians(while_writing), "visitors-overall": medians(overall)}


def rate_in_the_middle(times: list[float]) -> float:
    """Return the rate of the middle half of the tokens, which leaves out reading and scoring."""
    begin = times[len(times) // 4]
    end = times[3 * len(times) // 4]
    if begin == end:
        raise InputError("This model's answers are too short, or come too fast, to be timed.")
    return sum(begin < moment <= end for moment in times) / (end - begin)


def _visit(service: Service, workload: Workload, number: int) -> list[float]:
    """Compare as one visitor, and return the time at which each token of both answers came."""
    prompt = f"Tell a long story about a lighthouse that stood for {number + 2} centuries."
    request = Request(prompt=prompt, setting=workload.setting, max_new_tokens=_ANSWER_TOKENS)
    times: list[float] = []

    def note(answers: Answers) -> None:
        new_tokens = len(answers.plain.ids) + len(answers.recirculated.ids) - len(times)
        times.extend([time.perf_counter()] * new_tokens)

    def note_progress(progress: Progress) -> None:
        if progress.so_far:
            note(progress.so_far)

    run = finish(relay(service.compare(workload.name, request), note_progress))
    note(run.answers)
    return times
