"""Every kind of job across the worker's boundary, with a stand-in for ZeroGPU that really forks."""

import importlib
from functools import partial
from pathlib import Path

import pytest
import torch

from recirc_core import Recirculation, texts
from recirc_core.adaptive.course import Course, take_course
from recirc_core.adaptive.material import Material
from recirc_core.adaptive.training import Design, recipe_for
from recirc_core.engine.steps import finish
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.score import score
from recirc_core.experiments.sweep import sweep
from recirc_core.experiments.tune import Plan, tune
from recirc_core.experiments.windows import Excerpt, on_excerpt
from recirc_core.models.many import every_pair
from recirc_core.records import Request
from recirc_core.serving import zero_gpu
from recirc_core.serving.offer import Offer
from recirc_core.serving.service import Service
from recirc_core.store import Store, TravellingStore
from recirc_core.ui.studies import STUDIES, Choices

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
SETTING, TUNING, HELD_OUT = Recirculation(4, 1, 0.2), texts.passages("tuning"), texts.passages("held-out")
SWEEP = partial(on_excerpt, experiment=sweep, excerpt=Excerpt(TUNING, 256, 32), settings=every_pair(6, SETTING))


@pytest.fixture
def spaces(monkeypatch):
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.syspath_prepend(Path(__file__).parent / "stand_ins")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP's threads don't survive a fork.
    yield (module := importlib.reload(importlib.import_module("spaces")))
    for worker, _ in module.idle:
        worker.kill()
    torch.set_num_threads(threads)


@pytest.fixture
def running(spaces, checkpoint):
    service = Service(Offer.from_owner([checkpoint(), checkpoint("phi"), "/no/such/model"]))
    service.start()
    return service


def test_the_offered_models_load_at_the_start_and_nothing_runs(running, spaces):
    assert [running.state(name).phase for name in running.offer.names] == ["ready", "ready", "failed"]
    assert not running.has_more_to_show(running.offer.default.name)
    assert spaces.requested == []


def experiments(mixer):
    chosen = Choices(6, mixer, SETTING, "auto", True, HELD_OUT, position=3)
    return {name: study.start(chosen) for name, study in STUDIES.items()} | {
        "score": partial(on_excerpt, experiment=score, excerpt=Excerpt(TUNING, 200), setting=mixer),
        "sweep": SWEEP,
        "tune": partial(tune, tuning=TUNING, held_out=HELD_OUT, plan=Plan(SETTING, 40)),
    }


@pytest.mark.parametrize("kind", ["score", "sweep", "tune", *STUDIES])
def test_a_job_crosses_the_boundary_and_is_free_once_stored(running, spaces, model, mixer, checkpoint, kind):
    experiment = experiments(mixer)[kind]
    smaller = {"limit": 3, "max_tokens": 200, "samples": 4, "settings": [SETTING]}
    experiment = partial(experiment, **{name: value for name, value in smaller.items() if name in experiment.keywords})
    expected = finish(experiment(Lab(model, TravellingStore()))).model_dump()
    assert finish(running.run(checkpoint(), experiment)).model_dump() == expected
    calls = len(spaces.requested)
    assert finish(running.run(checkpoint(), experiment)).model_dump() == expected
    assert len(spaces.requested) == calls > 0


def test_a_comparison_is_one_call_sized_to_it(running, spaces, model, checkpoint):
    for length in (4, 150):
        run = finish(running.compare(checkpoint(), Request(prompt="Hello", setting=SETTING, max_new_tokens=length)))
    assert run.answers.recirculated.ids[:8] == model.generate(model.text.prompt("Hello").ids, SETTING, 8)
    with pytest.raises(ValueError, match="too long"):
        finish(running.compare(checkpoint(), Request(prompt="🦀" * 600, setting=SETTING)))
    short, long = spaces.requested
    assert short < long
    assert len(spaces.idle) == 1


def test_long_jobs_go_in_slices_that_keep_their_results(running, spaces, lab, checkpoint, tmp_path, monkeypatch):
    ticks = iter(range(10**9))
    # A clock that counts readings, so that the slices fall alike on any machine.
    monkeypatch.setattr(zero_gpu, "time", type("Clock", (), {"monotonic": lambda: next(ticks) / 60}))
    sliced, whole = finish(running.run(checkpoint(), SWEEP)), finish(SWEEP(Lab(lab.model, Store(None))))
    first, second = ({(c.source, c.destination): c.change_percent for c in each.cells} for each in (sliced, whole))
    assert first == pytest.approx(second, abs=1e-2)
    assert len(spaces.requested) > 1


def test_training_crosses_the_boundary(running, spaces, lab, checkpoint, tmp_path):
    recipe = recipe_for("conditional", steps=4, window=32)
    course = Course(checkpoint(), Design(4, 1), recipe, Material.of(TUNING), Material.of(HELD_OUT))
    there, _ = finish(
        running.run(checkpoint(), partial(take_course, course=course, folder=tmp_path / "a", end_here=False))
    )
    here, _ = finish(take_course(lab, course, tmp_path / "b", False))
    assert there.digest == here.digest
    assert spaces.requested


def test_running_out_of_quota_is_explained(running, checkpoint, monkeypatch):
    monkeypatch.setenv("GPU_QUOTA", "1")
    with pytest.raises(ValueError, match=r"You have exceeded your quota.*minutes a day.*is kept"):
        finish(running.run(checkpoint(), SWEEP))
