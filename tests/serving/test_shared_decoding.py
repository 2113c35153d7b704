"""Visitors whose answers are written at the same time."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from recirc_core import Recirculation
from recirc_core.experiments.answers import answering
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.jobs import Progress, finish
from recirc_core.models import decoding_group
from recirc_core.present import sentences
from recirc_core.results.requests import Request
from recirc_core.serving.scheduler import RUNNING_PER_QUEUE, RUNNING_WITH_SHARED_STEPS
from recirc_core.serving.service import SHORT_PROMPT_CHARACTERS
from recirc_core.storage.cache import MemoryCache

REQUESTS = [
    Request(
        prompt="The river" + " runs" * number,
        setting=Recirculation(5 - number % 2, number % 3, 0.9),
        max_new_tokens=8 + number,
        temperature=0.3,
        seed=number,
    )
    for number in range(RUNNING_WITH_SHARED_STEPS)
]


@pytest.fixture
def context(model):
    return Context(model, MemoryCache())


def in_turns(jobs):
    """Advance the jobs one after another until all have ended, and return their results."""
    results = {}
    while unfinished := [job for job in jobs if job not in results]:
        for job in unfinished:
            try:
                next(job)
            except StopIteration as end:
                results[job] = end.value
    return [results[job] for job in jobs]


def written(run):
    return [answer.ids for _, answer in run.answers]


def until_it_has_written(job, tokens):
    for progress in job:
        if progress.so_far and len(progress.so_far.plain.ids) >= tokens:
            break
    return job


def test_each_gets_what_it_gets_alone_and_its_timing_says_that_it_was_shared(context):
    alone = [finish(run_request(context, request)) for request in REQUESTS[:4]]
    jobs = [run_request(context, request) for request in REQUESTS[:4]]
    together = in_turns([until_it_has_written(job, tokens=1) for job in jobs])
    assert [written(run) for run in together] == [written(run) for run in alone]
    for run in alone:
        assert sentences.sharing(*(answer.timing for _, answer in run.answers)) == ""
    for run in together:
        plain, recirculated = (answer.timing for _, answer in run.answers)
        assert plain.shared.other_jobs == 3
        assert plain.tokens_per_second is None
        assert "can't be compared" in sentences.sharing(plain, recirculated)


@pytest.mark.slow
def test_beside_few_others_a_job_is_first_timed_alone(context, monkeypatch):
    monkeypatch.setattr(answering, "TIMED_TOKENS", 2)
    request = REQUESTS[0].model_copy(update={"max_new_tokens": 40})
    early = until_it_has_written(run_request(context, request), tokens=1)
    run, _ = in_turns([early, run_request(context, REQUESTS[1])])
    plain, recirculated = (answer.timing for _, answer in run.answers)
    assert plain.timed_tokens == 2
    assert "taken before that" in sentences.sharing(plain, recirculated)
    assert written(run) == written(finish(run_request(context, request)))


@pytest.mark.slow
def test_stopping_most_jobs_leaves_the_last_one_whole(context):
    requests = [request.model_copy(update={"max_new_tokens": 30}) for request in REQUESTS[:4]]
    jobs = [run_request(context, request) for request in requests]
    for tokens in (1, 3):
        for job in jobs:
            until_it_has_written(job, tokens)
    for job in jobs[1:]:
        job.close()
    run = finish(jobs[0])
    assert run.answers.plain.timing.shared.other_jobs == 3
    assert written(run) == written(finish(run_request(context, requests[0])))


@pytest.mark.slow
def test_a_long_text_keeps_to_itself(context, monkeypatch):
    monkeypatch.setattr(decoding_group, "LONGEST_SHARED_TEXT", 40)
    long = REQUESTS[0].model_copy(update={"max_new_tokens": 40})
    jobs = [run_request(context, request) for request in (long, *REQUESTS[:3])]
    runs = in_turns([until_it_has_written(job, tokens=1) for job in jobs])
    assert [bool(run.answers.plain.timing.shared) for run in runs] == [False, True, True, True]


@pytest.mark.slow
@pytest.mark.usefixtures("instant_loading")
def test_eight_visitors_of_a_server_get_what_they_get_alone(serve, checkpoint):
    service = serve(checkpoint())

    def ask(request):
        return written(finish(service.compare(checkpoint(), request)))

    alone = [ask(request) for request in REQUESTS]
    with ThreadPoolExecutor(len(REQUESTS)) as visitors:
        assert list(visitors.map(ask, REQUESTS)) == alone


@pytest.mark.slow
@pytest.mark.usefixtures("instant_loading")
@pytest.mark.parametrize(
    ("prompt", "running"),
    [("Hi", RUNNING_WITH_SHARED_STEPS), ("a" * (SHORT_PROMPT_CHARACTERS + 1), RUNNING_PER_QUEUE)],
    ids=["short", "long"],
)
def test_more_short_comparisons_than_long_ones_run_at_once(serve, checkpoint, prompt, running):
    def endless(context):
        while True:
            yield Progress("Running")

    service = serve(checkpoint())
    finish(service.compare(checkpoint(), REQUESTS[0]))
    request = REQUESTS[0].model_copy(update={"prompt": prompt})
    jobs = [service.answer(checkpoint(), endless, request) for _ in range(running + 1)]
    assert ["Waiting" in next(job).label for job in jobs] == [False] * running + [True]
    for job in jobs:
        job.close()
