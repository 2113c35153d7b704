"""Turns on the one computing thread, and the queues before it."""

import itertools
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch

from recirc_core.errors import Busy
from recirc_core.jobs import Progress
from recirc_core.serving.scheduler import (
    LONG_JOBS_PAUSE_SECONDS,
    LONGEST_QUEUE,
    RUNNING_PER_QUEUE,
    Scheduler,
)
from tests.serving.helpers import PATIENCE_SECONDS


def counting():
    for step in itertools.count():
        yield Progress(str(step))


def test_jobs_take_turns_on_one_thread_and_can_be_dropped():
    threads = set()
    closed = threading.Event()

    def endless(name):
        try:
            while True:
                threads.add(threading.current_thread())
                yield Progress(name)
        finally:
            closed.set()

    scheduler = Scheduler()
    first = scheduler.run(endless("a"))
    second = scheduler.run(endless("b"))
    assert [next(job).label for job in (first, second, first)] == ["a", "b", "a"]
    first.close()
    assert closed.wait(PATIENCE_SECONDS)
    assert threads == {scheduler.call(threading.current_thread)}
    assert threading.current_thread() not in threads


def test_a_full_line_says_busy_and_frees_its_places():
    scheduler = Scheduler()
    jobs = [scheduler.run(counting()) for _ in range(LONGEST_QUEUE)]
    labels = [next(job).label for job in jobs]
    assert sum("Waiting in line" in label for label in labels) == LONGEST_QUEUE - RUNNING_PER_QUEUE
    with pytest.raises(Busy, match="busy"):
        next(scheduler.run(counting()))
    jobs[0].close()
    assert "Waiting" not in next(jobs[RUNNING_PER_QUEUE]).label


def test_long_jobs_give_way_to_quick_ones(monkeypatch):
    monkeypatch.setattr("recirc_core.serving.scheduler.LONG_JOBS_PAUSE_SECONDS", 1000)
    scheduler = Scheduler()
    long = scheduler.run(counting())
    quick = scheduler.run(counting(), "quick")
    reached = next(progress for progress in long if progress.label.isdigit())
    next(quick)
    assert [next(long), next(long)] == [reached, reached]
    quick.close()
    assert any(progress != reached for progress in itertools.islice(long, 50))


def test_held_back_jobs_get_their_turns_in_rotation_and_an_absent_one_blocks_none(monkeypatch):
    now = 0
    monkeypatch.setattr("recirc_core.serving.scheduler.time", Mock(monotonic=lambda: now))
    monkeypatch.setattr("recirc_core.serving.scheduler.TURN_SECONDS", 0)
    monkeypatch.setattr("recirc_core.serving.scheduler._LONGEST_SILENCE_SECONDS", PATIENCE_SECONDS)
    scheduler = Scheduler()
    quick = scheduler.run(counting(), "quick")
    next(quick)
    eager, patient, stopped = (scheduler.run(counting()) for _ in range(3))
    assert [next(job).label for job in (eager, stopped, patient)] == ["0", "Starting", "Starting"]
    stopped.close()

    now += LONG_JOBS_PAUSE_SECONDS
    assert [next(job).label for job in (eager, patient)] == ["0", "0"]
    now += LONG_JOBS_PAUSE_SECONDS
    assert [next(job).label for job in (patient, eager)] == ["0", "1"]

    # Nobody asks `patient` for its turn any more, as happens to idle work when a visitor comes.
    now += 2 * LONG_JOBS_PAUSE_SECONDS
    assert next(eager).label == "2"


def test_a_first_result_ends_its_turn_and_later_ones_do_not(monkeypatch):
    def writing():
        yield Progress("Reading")
        for words in range(1, 4):
            yield Progress("Writing", so_far=words)

    monkeypatch.setattr("recirc_core.serving.scheduler.TURN_SECONDS", PATIENCE_SECONDS)
    assert [progress.so_far for progress in Scheduler().run(writing(), "quick")] == [1]


def test_the_last_partial_result_of_a_turn_outlives_a_stage_that_has_none():
    def writing_and_scoring():
        yield Progress("Writing", so_far="one")
        yield Progress("Writing", so_far="one two")
        while True:
            yield Progress("Scoring")

    reports = itertools.islice(Scheduler().run(writing_and_scoring(), "quick"), 50)
    assert "one two" in (progress.so_far for progress in reports)


def cores_seen_by_threads():
    """Return the cores of the worker, of this thread and of a later one, in a process with 3."""
    os.environ["OMP_NUM_THREADS"] = "1"  # With this set, the machine's own cores don't lower the 3.
    torch.set_num_threads(3)
    scheduler = Scheduler()
    scheduler.take_all_cores()
    of_a_later_thread = ThreadPoolExecutor().submit(torch.get_num_threads).result()
    return scheduler.call(torch.get_num_threads), torch.get_num_threads(), of_a_later_thread


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_only_the_worker_computes_on_several_cores():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        assert process.submit(cores_seen_by_threads).result() == (3, 1, 1)
