"""The table that the page's jobs and the endpoints' jobs share."""

import contextvars
import threading
import time

import pytest

from recirc_core.errors import Busy, InputError
from recirc_core.jobs import Progress, finish
from recirc_core.jobs.pace import Pace
from recirc_core.serving import job_table
from recirc_core.serving.job_table import JOBS_FOR_A_VISITOR, LONG_JOBS_FOR_A_VISITOR, JobTable
from recirc_core.serving.visitors import current_visitor
from tests.serving.helpers import PATIENCE_SECONDS


def endless(_=None):
    while True:
        time.sleep(0.002)
        yield Progress("working")


def brief(_=None):
    yield Progress("", so_far="half")
    return "whole"


@pytest.fixture
def table():
    table = JobTable()
    yield table
    for owner, _ in list(table._jobs):
        table.forget(owner)


def final_state(job):
    assert job.ended.wait(PATIENCE_SECONDS)
    return job.state


def test_a_first_result_ends_one_wait_of_its_watcher(table):
    def writing(_):
        yield Progress("", so_far="first")
        yield from endless()

    job = table.start("ada", "a", writing)
    table.watch("ada", ["a"], PATIENCE_SECONDS)
    assert (job.state, job.latest.result) == ("running", "first")
    assert not job.has_news()


def test_stop_ends_one_job_of_one_owner(table):
    stopped = table.start("ada", "a", endless)
    others = [table.start("ada", "b", endless), table.start("bob", "a", endless)]
    table.stop("ada", "a")
    assert final_state(stopped) == "stopped"
    assert [job.state for job in others] == ["running", "running"]
    assert table.watch("bob", ["a", "b"]) == {"a": others[1]}


def test_a_job_that_nobody_looks_at_ends(table, monkeypatch):
    monkeypatch.setattr(job_table, "UNWATCHED_SECONDS", 0.01)
    job = table.start("ada", "a", endless)
    assert final_state(job) == "paused"
    assert "while the page was away" in job.message


def test_a_stop_that_overtakes_its_start_still_holds(table):
    table.stop("ada", "a")
    job = table.start("ada", "a", brief)
    assert final_state(job) == "stopped"
    assert job.latest.result is None


def test_a_result_waits_until_its_page_has_it(table, monkeypatch):
    monkeypatch.setattr(job_table, "KEPT_AFTER_COLLECTION_SECONDS", 0)
    assert final_state(table.start("ada", "a", brief)) == "done"
    assert table.watch("ada", ["a"])["a"].latest == (2, "whole", True)
    table.stop("ada", "a")
    assert table.watch("ada", ["a"]) == {}


def test_watching_ends_with_the_first_job_to_end_even_one_that_had_yet_to_arrive(table):
    table.start("ada", "long", endless)
    threading.Timer(0.01, table.start, ["ada", "late", brief]).start()
    began = time.monotonic()
    jobs = table.watch("ada", ["long", "late"], PATIENCE_SECONDS)
    assert time.monotonic() - began < PATIENCE_SECONDS
    assert [job.state for job in jobs.values()] == ["running", "done"]


def test_forgetting_a_visitor_ends_and_drops_only_their_jobs(table):
    running = table.start("ada", "running", endless)
    final_state(table.start("ada", "done", brief))
    table.start("bob", "running", endless)
    table.forget("ada")
    assert running.state == "stopped"
    assert list(table._jobs) == [("bob", "running")]


def test_one_job_too_many_is_paused(table):
    for number in range(JOBS_FOR_A_VISITOR):
        table.start("ada", str(number), endless)
    assert final_state(table.start("ada", "extra", endless)) == "paused"
    assert final_state(table.start("bob", "first", brief)) == "done"


def test_one_visitor_cannot_fill_the_long_queue(table):
    def started_by(visitor):
        """Return a long job, and the first label that it reports."""
        context = contextvars.copy_context()
        context.run(current_visitor.set, visitor)
        job = table.share_fairly(endless())
        return job, context.run(next, job).label

    allowed = [started_by("ada") for _ in range(LONG_JOBS_FOR_A_VISITOR)]
    assert {label for _, label in allowed} == {"working"}
    extra, label = started_by("ada")
    assert "your other jobs" in label
    assert started_by("bob")[1] == "working"
    allowed[0][0].close()
    assert next(extra).label == "working"


class TestAnEndpointsJob:
    def test_gives_its_result_and_leaves_nothing_behind(self, table):
        assert finish(table.follow("client", brief)) == "whole"
        assert table._jobs == {}

    def test_raises_its_error(self, table):
        def refused():
            raise InputError("The prompt is empty.")

        with pytest.raises(InputError, match="The prompt is empty"):
            finish(table.follow("client", refused))

    def test_ends_when_its_client_leaves(self, table):
        followed = table.follow("client", endless)
        next(followed)
        (job,) = table._jobs.values()
        followed.close()
        assert final_state(job) == "stopped"
        table.remove_expired()
        assert table._jobs == {}

    def test_shares_the_servers_limit_with_the_page(self, table, monkeypatch):
        monkeypatch.setattr(job_table, "JOBS_AT_ONCE", 1)
        table.start("ada", "a", endless)
        with pytest.raises(Busy, match="The server is busy"):
            finish(table.follow("client", brief))

    def test_carries_its_requests_context(self, table):
        token = contextvars.ContextVar("token")

        def read_token():
            yield Progress("")
            return token.get()

        token.set("the visitor's")
        assert finish(table.follow("client", read_token)) == "the visitor's"


def test_the_time_left_ignores_a_rush_through_the_cache():
    pace = Pace()
    for second, fraction in enumerate([0, 0.5, 0.51, 0.52, 0.53, 0.54]):
        pace.note(second, fraction)
        assert (pace.seconds_left() is None) == (second < 3)
    assert pace.seconds_left() == pytest.approx(46)
