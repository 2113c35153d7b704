import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.data import texts
from recirc_core.engine.steps import finish
from recirc_core.errors import Busy
from recirc_core.experiments.jobs import Progress
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.sweep import sweep
from recirc_core.experiments.windows import Excerpt, on_excerpt
from recirc_core.models import hardware, loading
from recirc_core.models.many import every_pair
from recirc_core.records import Request
from recirc_core.serving import idle, offer, service, shelf
from recirc_core.serving.offer import Offer, card_for
from recirc_core.serving.worker import LONGEST_LINE, RUNNING_IN_A_LINE, Worker
from recirc_core.store import Store
from recirc_core.ui.jobs import in_fair_share
from recirc_core.ui.visit import Visit

REQUEST = Request(prompt="Hello", setting=Recirculation(4, 1, 0.2), max_new_tokens=2)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def model_of(lab):
    yield Progress("")
    return lab.model


@pytest.fixture
def gated_hub(hub, monkeypatch, checkpoint):
    hub.refusal = 401, {"X-Error-Code": "GatedRepo"}
    monkeypatch.setattr(offer, "FALLBACK", checkpoint())


@pytest.mark.usefixtures("gated_hub")
class TestWithoutGemma:
    def test_the_fallback_runs_and_says_why(self, checkpoint):
        offered = Offer.from_owner([])
        assert offered.default.name == checkpoint()
        assert "gated" in offered.notice
        assert "HF_TOKEN" in offered.notice

    def test_a_named_model_is_never_swapped(self, monkeypatch):
        with pytest.raises(ValueError, match="gated"):
            Offer.from_owner(["google/gemma-3-1b-pt"])
        monkeypatch.setenv("RECIRC_MODELS", "google/gemma-3-1b-pt")
        with pytest.raises(ValueError, match="gated"):
            Offer.from_owner([])


def test_visitors_get_only_the_owners_models(serve, checkpoint, monkeypatch):
    monkeypatch.setenv("RECIRC_MODELS", f"{checkpoint()}, {checkpoint('phi')}")
    running = serve()
    assert finish(running.run(checkpoint("phi"), model_of)).checkpoint.name == checkpoint("phi")
    with pytest.raises(ValueError, match="not offered"):
        finish(running.run(checkpoint("llama"), model_of))


def test_jobs_take_turns_on_one_thread_and_can_be_dropped():
    log, closed = [], threading.Event()

    def endless(name):
        try:
            while True:
                log.append((name, threading.get_ident()))
                time.sleep(0.01)
                yield Progress(name)
        finally:
            closed.set()

    worker = Worker()
    first, second = worker.run(endless("a")), worker.run(endless("b"))
    assert [next(job).label for job in (first, second, first)] == ["a", "b", "a"]
    first.close()
    assert closed.wait(10)
    assert len({thread for _, thread in log} - {threading.get_ident()}) == 1


def test_models_are_freed_only_when_room_is_needed(serve, checkpoint, monkeypatch):
    monkeypatch.setattr(shelf, "IN_USE_SECONDS", 0)
    first, second, third = names = checkpoint(), checkpoint(chats=True), checkpoint("llama")
    running = serve(*names)
    kept = finish(running.run(first, model_of))
    finish(running.run(second, model_of))
    running.shelf.budget = int(2.5 * running.shelf.slots[first].size)
    assert finish(running.run(first, model_of)) is kept
    finish(running.run(third, model_of))
    assert set(running.shelf.slots) == {first, third}


def test_idle_time_prepares_the_first_screen_but_gives_way(serve, checkpoint, monkeypatch):
    monkeypatch.setattr(idle, "IDLE_AFTER_SECONDS", 1000)
    running, name = serve(checkpoint()), checkpoint()
    finish(running.run(name, model_of))
    running.start()
    time.sleep(1)
    assert running.offer.default.example is None
    monkeypatch.setattr(idle, "IDLE_AFTER_SECONDS", 0)
    eventually(lambda: not running.has_more_to_show(name))
    after_restart = card_for(name)
    assert after_restart.example == running.offer.default.example is not None
    assert len(after_restart.heatmap.cells) == 15


def endless():
    while True:
        yield Progress("working")


def test_a_full_line_says_busy_and_frees_its_places():
    worker = Worker()
    jobs = [worker.run(endless()) for _ in range(LONGEST_LINE)]
    labels = [next(job).label for job in jobs]
    assert sum("Waiting in line" in label for label in labels) == LONGEST_LINE - RUNNING_IN_A_LINE
    with pytest.raises(ValueError, match="busy"):
        next(worker.run(endless()))
    jobs[0].close()
    assert "Waiting" not in next(jobs[RUNNING_IN_A_LINE]).label


def test_long_jobs_give_way_to_quick_ones(monkeypatch):
    monkeypatch.setattr("recirc_core.serving.worker.LONG_JOBS_PAUSE_SECONDS", 1000)
    worker = Worker()
    long, quick = worker.run(Progress(str(step)) for step in itertools.count()), worker.run(endless(), "quick")
    reached = next(progress for progress in long if progress.label.isdigit())
    next(quick)
    assert [next(long), next(long)] == [reached, reached]
    quick.close()
    assert any(progress != reached for progress in itertools.islice(long, 50))


def test_a_comparison_goes_on_while_another_model_loads(serve, checkpoint, monkeypatch):
    running, packing, compared = serve(checkpoint(), checkpoint("phi")), threading.Event(), threading.Event()
    finish(running.run(checkpoint(), model_of))

    def tune_until_compared(stack):
        packing.set()
        while not compared.wait(0.01):
            yield 0
        return stack

    monkeypatch.setattr(loading, "tune_for_cpu", tune_until_compared)
    monkeypatch.setattr(hardware, "choose_device", lambda name: torch.device("cpu"))
    slot, deadline = running.shelf.ask_for(checkpoint("phi")), threading.Timer(60, compared.set)
    deadline.start()
    assert packing.wait(60)
    finish(running.compare(checkpoint(), REQUEST))
    assert slot.model is None
    compared.set()
    deadline.cancel()
    eventually(lambda: slot.model)


THREAD_COUNTS = """
import concurrent.futures, torch
from recirc_core.engine.steps import finish
from recirc_core.serving.worker import Worker
def count():
    yield from ()
    return torch.get_num_threads()
torch.set_num_threads(3)
worker = Worker()
worker.take_all_cores()
later = concurrent.futures.ThreadPoolExecutor().submit(finish, count()).result()
print(finish(worker.run(count())), finish(count()), later)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP")
def test_only_the_worker_computes_on_several_cores():
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # so that the machine's own cores don't lower the three
    counts = subprocess.check_output([sys.executable, "-c", THREAD_COUNTS], env=environment, text=True)
    assert counts.split() == ["3", "1", "1"]


def test_a_comparison_takes_the_room_of_a_sweep_which_then_resumes(serve, checkpoint, lab, monkeypatch):
    monkeypatch.setattr("recirc_core.serving.worker.TURN_SECONDS", 0)
    monkeypatch.setattr(service, "PAUSE_SECONDS", 1000)
    swept, other = checkpoint(), checkpoint("llama")
    running = serve(swept, other)
    running.shelf.budget = 1
    excerpt = Excerpt(texts.passages("tuning"), 64, 32)
    experiment = partial(on_excerpt, experiment=sweep, excerpt=excerpt, settings=every_pair(6, REQUEST.setting))
    job = running.run(swept, experiment)
    next(progress for progress in job if progress.so_far)

    with ThreadPoolExecutor() as pool:
        comparison = pool.submit(finish, running.compare(other, REQUEST))
        while not comparison.done():
            with suppress(KeyError):
                running.shelf.slots[swept].touch(comparing=False)  # as each of its turns does
            time.sleep(0.05)
    assert comparison.result().score.provenance.model == other
    assert "Paused" in next(job).label
    monkeypatch.setattr(service, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(shelf, "IN_USE_SECONDS", 0)
    resumed, whole = (
        [cell.change_percent for cell in finish(each).cells] for each in (job, experiment(Lab(lab.model, Store(None))))
    )
    assert resumed == pytest.approx(whole, abs=1e-2)


def test_a_comparison_keeps_its_room_and_the_other_model_has_not_failed(serve, checkpoint, monkeypatch):
    monkeypatch.setattr(shelf, "IN_USE_SECONDS", 1000)
    monkeypatch.setattr(shelf, "LONGEST_WAIT_FOR_ROOM_SECONDS", 0)
    running = serve(checkpoint(), checkpoint("llama"))
    running.shelf.budget = 1
    finish(running.compare(checkpoint(), REQUEST))
    with pytest.raises(Busy, match="taken by another model"):
        finish(running.compare(checkpoint("llama"), REQUEST))
    assert running.state(checkpoint("llama")).phase == "ready"


def test_one_visitor_cannot_fill_a_line():
    worker, greedy = Worker(), Visit("")
    own = [in_fair_share(greedy, worker.run(endless())) for _ in range(RUNNING_IN_A_LINE)]
    assert "your other jobs" in [next(job).label for job in own][-1]
    assert "Waiting" not in next(in_fair_share(Visit(""), worker.run(endless()))).label
    own[0].close()
    assert "Waiting" not in next(own[-1]).label
