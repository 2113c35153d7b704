"""Loading models, sharing the memory between them, and working while idle."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from recirc_core.errors import Busy
from recirc_core.experiments.context import Context
from recirc_core.experiments.maps.sweep import sweep
from recirc_core.jobs import Progress, finish
from recirc_core.models import hardware, loading
from recirc_core.results.presets import Preset
from recirc_core.serving import idle, model_pool
from recirc_core.serving.catalog import ModelInfo
from recirc_core.serving.job_table import LONG_JOBS_FOR_A_VISITOR
from recirc_core.settings import Strength
from recirc_core.storage.cache import DiskCache
from recirc_core.storage.presets import PREPARED, save_preset
from recirc_core.ui.page import Page
from tests.serving.helpers import (
    PATIENCE_SECONDS,
    REQUEST,
    SETTING,
    changes_by_pair,
    eventually,
    model_of,
)


@pytest.fixture
def never_in_use(monkeypatch):
    """Let a model be unloaded straight after its last job."""
    monkeypatch.setattr(model_pool, "IN_USE_SECONDS", 0)


class HeldLoading:
    """Holds every model that loads from now on in mid-course, until `release` is set."""

    def __init__(self, monkeypatch):
        self.has_begun = threading.Event()
        self.release = threading.Event()
        monkeypatch.setattr(loading, "tune_for_cpu", self._tune_until_released)
        monkeypatch.setattr(hardware, "choose_device", lambda name: torch.device("cpu"))

    def _tune_until_released(self, stack, *_):
        self.has_begun.set()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.release.wait(0.001) and time.monotonic() < deadline:
            yield 0
        return stack


@pytest.mark.usefixtures("instant_loading")
def test_only_long_jobs_count_against_a_visitors_share(serve, checkpoint):
    def endless(context):
        while True:
            yield Progress("working")

    def reaches_its_work(job):
        for progress in job:
            if progress.label == "working" or "your other jobs" in progress.label:
                return progress.label == "working"
        return False

    service = serve(checkpoint())
    allowed = [service.run(checkpoint(), endless) for _ in range(LONG_JOBS_FOR_A_VISITOR)]
    assert all(reaches_its_work(job) for job in allowed)
    assert not reaches_its_work(service.run(checkpoint(), endless))
    assert reaches_its_work(service.run(checkpoint(), endless, "medium"))


@pytest.mark.slow
@pytest.mark.usefixtures("never_in_use")
def test_models_are_freed_only_when_room_is_needed(serve, checkpoint):
    first = checkpoint()
    second = checkpoint(chats=True)
    third = checkpoint("llama")
    service = serve(first, second, third)
    kept = finish(service.run(first, model_of))
    finish(service.load(second))
    service.pool.budget = int(2.5 * service.pool.slots[first].size)
    assert finish(service.run(first, model_of)) is kept
    finish(service.load(third))
    assert set(service.pool.slots) == {first, third}


@pytest.mark.slow
@pytest.mark.usefixtures("never_in_use", "instant_loading")
def test_opening_the_page_unloads_nobodys_model(serve, checkpoint):
    default = checkpoint()
    in_memory = checkpoint("llama")
    service = serve(default, in_memory)
    service.pool.budget = 1
    finish(service.load(default))
    finish(service.load(in_memory))
    page = Page(service)
    page.calls.model(default, opening=True)
    assert list(service.pool.slots) == [in_memory]
    service.pool.budget = 2**40
    page.calls.model(default, opening=True)
    assert service.pool.slots[default].settled.wait(PATIENCE_SECONDS)


@pytest.mark.slow
@pytest.mark.usefixtures("instant_loading")
def test_a_map_that_was_prepared_in_another_dtype_goes_once_the_model_loads(
    serve, checkpoint, context
):
    measured = finish(sweep(context, strength=Strength(), max_tokens=4))
    in_bfloat16 = measured.provenance.model_copy(update={"dtype": "bfloat16"})
    prepared = measured.model_copy(update={"provenance": in_bfloat16})
    save_preset(Preset(model=checkpoint(), heatmap=prepared), PREPARED)
    service = serve(checkpoint())
    info = service.catalog.default
    assert info.heatmap == prepared
    finish(service.load(checkpoint()))
    assert info.heatmap is None
    assert info.lacks_heatmap


@pytest.mark.usefixtures("instant_loading")
def test_idle_work_waits_until_the_visitors_have_been_quiet(serve, checkpoint, monkeypatch):
    begun_at = []

    def note_the_time(context, info):
        begun_at.append(time.monotonic())
        yield Progress("Preparing")

    monkeypatch.setattr(idle, "prepare_first_screen", note_the_time)
    monkeypatch.setattr(idle, "IDLE_AFTER_SECONDS", 0.1)
    service = serve(checkpoint())
    finish(service.run(checkpoint(), model_of))
    last_visit = time.monotonic()
    finish(service.run(checkpoint(), model_of))
    service.start()
    eventually(lambda: not service.has_more_to_show(checkpoint()))
    assert begun_at[0] >= last_visit + idle.IDLE_AFTER_SECONDS


@pytest.mark.slow
@pytest.mark.usefixtures("instant_loading", "short_texts", "brief_search")
def test_idle_time_prepares_the_first_screen_for_good(serve, checkpoint):
    service = serve(checkpoint())
    service.start()
    eventually(lambda: not service.has_more_to_show(checkpoint()))
    after_restart = ModelInfo(checkpoint())
    assert after_restart.tour == service.catalog.default.tour is not None
    assert len(after_restart.heatmap.screen.cells) == 15
    assert after_restart.showcases == service.catalog.default.showcases
    assert [showcase.task for showcase in after_restart.showcases.tried] == ["yes-or-no"]


@pytest.mark.slow
def test_a_comparison_goes_on_while_another_model_loads(serve, checkpoint, monkeypatch):
    service = serve(checkpoint(), checkpoint("phi"))
    finish(service.load(checkpoint()))
    held_loading = HeldLoading(monkeypatch)
    slot = service.pool.request(checkpoint("phi"))
    assert held_loading.has_begun.wait(PATIENCE_SECONDS)
    finish(service.compare(checkpoint(), REQUEST))
    assert slot.model is None
    held_loading.release.set()
    assert slot.settled.wait(PATIENCE_SECONDS)
    assert slot.model is not None


@pytest.mark.slow
def test_a_comparison_takes_the_room_of_a_sweep_which_then_resumes(
    serve, checkpoint, model, monkeypatch
):
    monkeypatch.setattr("recirc_core.serving.scheduler.TURN_SECONDS", 0)
    monkeypatch.setattr("recirc_core.serving.service.PAUSE_SECONDS", 1000)
    swept = checkpoint()
    compared = checkpoint("llama")
    service = serve(swept, compared)
    service.pool.budget = 1
    experiment = partial(sweep, strength=SETTING.strength, max_tokens=16, window=8)
    job = service.run(swept, experiment)
    next(progress for progress in job if progress.so_far)

    with ThreadPoolExecutor() as threads:
        comparison = threads.submit(finish, service.compare(compared, REQUEST))
        eventually(lambda: not service.pool.holds(swept))
        assert any("Paused" in progress.label for progress in job)
    assert comparison.result().score.provenance.model == compared

    monkeypatch.setattr("recirc_core.serving.service.PAUSE_SECONDS", 0)
    monkeypatch.setattr(model_pool, "IN_USE_SECONDS", 0)
    resumed = finish(job)
    unbroken = finish(experiment(Context(model, DiskCache(None))))
    assert changes_by_pair(resumed) == pytest.approx(changes_by_pair(unbroken), abs=1e-2)


@pytest.mark.slow
@pytest.mark.usefixtures("instant_loading")
def test_a_comparison_keeps_its_room_and_the_other_model_has_not_failed(
    serve, checkpoint, monkeypatch
):
    monkeypatch.setattr(model_pool, "IN_USE_SECONDS", 1000)
    monkeypatch.setattr(model_pool, "LONGEST_WAIT_FOR_ROOM_SECONDS", 0)
    service = serve(checkpoint(), checkpoint("llama"))
    service.pool.budget = 1
    finish(service.compare(checkpoint(), REQUEST))
    with pytest.raises(Busy, match="taken by another model"):
        finish(service.compare(checkpoint("llama"), REQUEST))
    assert service.state(checkpoint("llama")).phase == "ready"


def test_stopping_the_only_job_that_waits_for_a_model_stops_its_loading(
    serve, checkpoint, monkeypatch
):
    service = serve(checkpoint())
    held_loading = HeldLoading(monkeypatch)
    first = service.load(checkpoint())
    second = service.load(checkpoint())
    next(first)
    next(second)
    assert held_loading.has_begun.wait(PATIENCE_SECONDS)
    slot = service.pool.slots[checkpoint()]
    first.close()
    assert not slot.settled.wait(0.05)
    second.close()
    assert slot.settled.wait(PATIENCE_SECONDS)
    assert service.state(checkpoint()).text == "It loads when it is needed."
