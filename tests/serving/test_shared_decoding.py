"""Visitors whose answers are written at the same time."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.multiprocessing.reductions import StorageWeakRef

from recirc_core import Recirculation
from recirc_core.engine import joint_decoding
from recirc_core.experiments.answers import answering
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.jobs import Progress, finish
from recirc_core.models import decoding_group
from recirc_core.models.generation import Continuation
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


def jobs_in_mid_answer(context, requests):
    jobs = [run_request(context, request) for request in requests]
    for tokens in (1, 3):
        for job in jobs:
            until_it_has_written(job, tokens)
    return jobs


def written_alone(context, requests):
    return [written(finish(run_request(context, request))) for request in requests]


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
    jobs = jobs_in_mid_answer(context, requests)
    for job in jobs[1:]:
        job.close()
    run = finish(jobs[0])
    assert run.answers.plain.timing.shared.other_jobs == 3
    assert written(run) == written(finish(run_request(context, requests[0])))


@pytest.mark.slow
def test_jobs_that_do_not_fit_in_one_step_go_on_apart(context, monkeypatch):
    jobs = jobs_in_mid_answer(context, REQUESTS[:4])
    ordinary_pending = joint_decoding._pending

    def pending_for_two_answers_only(decoder, new_states, item):
        if item >= 2:
            raise MemoryError
        return ordinary_pending(decoder, new_states, item)

    monkeypatch.setattr(joint_decoding, "_pending", pending_for_two_answers_only)
    assert [written(run) for run in in_turns(jobs)] == written_alone(context, REQUESTS[:4])


@pytest.mark.slow
def test_a_failure_in_another_jobs_turn_is_its_owners_alone(context, monkeypatch):
    first, failing, *others = jobs_in_mid_answer(context, REQUESTS[:4])
    ordinary_choice = Continuation.choose_token

    def choose_token(row, logits):
        if row.request.sampling.seed == REQUESTS[1].seed:
            raise MemoryError
        return ordinary_choice(row, logits)

    monkeypatch.setattr(Continuation, "choose_token", choose_token)
    runs = in_turns([first, *others])
    assert [written(run) for run in runs] == written_alone(context, [REQUESTS[0], *REQUESTS[2:4]])
    with pytest.raises(MemoryError):
        finish(failing)


@pytest.mark.slow
def test_the_joint_cache_is_freed_once_most_of_its_answers_have_ended(context, monkeypatch):
    keys_of_caches = []
    ordinary_cache = joint_decoding._JointCache

    def watched_cache(*arguments):
        cache = ordinary_cache(*arguments)
        keys_of_caches.append(StorageWeakRef(cache.blocks[0][0].untyped_storage()))
        return cache

    monkeypatch.setattr(joint_decoding, "_JointCache", watched_cache)
    long = REQUESTS[0].model_copy(update={"max_new_tokens": 40})
    jobs = jobs_in_mid_answer(context, [long, *REQUESTS[1:4]])
    # The other jobs get no turn in which to end, so they still hold their decoders.
    until_it_has_written(jobs[0], tokens=30)
    *earlier, newest = keys_of_caches
    assert earlier
    assert all(keys.expired() for keys in earlier)
    assert not newest.expired()


@pytest.mark.slow
def test_jobs_that_cannot_share_cost_no_one_their_timing(context, monkeypatch):
    monkeypatch.setattr(decoding_group, "LONGEST_SHARED_TEXT", 40)
    long = REQUESTS[1].model_copy(update={"max_new_tokens": 40})
    others = [until_it_has_written(run_request(context, long), tokens=1) for _ in range(3)]
    run = finish(run_request(context, REQUESTS[0]))
    assert run.answers.plain.timing.tokens_per_second
    for job in others:
        job.close()


@pytest.mark.slow
def test_a_long_text_keeps_to_itself(context, monkeypatch):
    monkeypatch.setattr(decoding_group, "LONGEST_SHARED_TEXT", 40)
    long = REQUESTS[0].model_copy(update={"max_new_tokens": 40})
    jobs = [run_request(context, request) for request in (long, *REQUESTS[:4])]
    runs = in_turns([until_it_has_written(job, tokens=1) for job in jobs])
    assert [bool(run.answers.plain.timing.shared) for run in runs] == [False] + [True] * 4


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
