"""Where a model goes and in which dtype, on stand-ins for old, small and several GPUs."""

from dataclasses import replace
from unittest import mock

import pytest
import torch
from transformers import AutoModelForCausalLM

from recirc_core.bench.workload import SHAPES
from recirc_core.cli import resolve
from recirc_core.jobs import finish
from recirc_core.models import hardware, sizing
from recirc_core.models.batching import GenerationRequest, PrefixCache, generation_batches
from recirc_core.models.families import slot_width
from recirc_core.models.hardware import GIB
from recirc_core.models.loading import load
from recirc_core.models.placement import choose_placement
from recirc_core.models.stack_building import build_stack
from recirc_core.serving.model_pool import ModelPool
from recirc_core.serving.scheduler import Scheduler
from tests import tiny
from tests.gpus import a10, p100, plug_in, t4

FIRST = torch.device("cuda:0")
SECOND = torch.device("cuda:1")


@pytest.fixture
def placed(monkeypatch):
    """Places a model of Gemma 3 1B's shape, whose weights take so many GiB in float32."""
    config = SHAPES["1b"].config()

    def place(gib, dtype="auto"):
        monkeypatch.setattr(sizing, "float32_bytes", lambda config: int(gib * GIB))
        devices = hardware.usable_devices("auto")
        free = ((device, hardware.free_memory(device)) for device in devices)
        return choose_placement(config, dtype, free)

    return place


@pytest.fixture
def apple(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


def test_a_gpu_comes_before_mps_and_mps_before_the_cpu(apple, monkeypatch):
    assert hardware.choose_device("auto").type == "mps"
    plug_in(monkeypatch, t4())
    assert hardware.choose_device("auto") == FIRST


@pytest.mark.parametrize(
    ("gpu", "reason"),
    [
        (p100(), "no code for the Tesla P100, which is sm_60: it was built for sm_75, "),
        (t4(error="all CUDA-capable devices are busy or unavailable"), "busy or unavailable."),
    ],
)
def test_a_gpu_that_cannot_compute_is_named_and_the_cpu_runs(
    checkpoint, monkeypatch, caplog, gpu, reason
):
    plug_in(monkeypatch, gpu)
    assert load(checkpoint()).stack.device.type == "cpu"
    assert reason in caplog.text
    assert "Running on the CPU" in caplog.text
    with pytest.raises(ValueError, match=f"{reason}.* Choose the device cpu"):
        load(checkpoint(), "cuda")


def test_an_old_gpu_is_passed_over_for_the_next(monkeypatch):
    plug_in(monkeypatch, p100(), t4())
    assert hardware.choose_device("auto") == SECOND


def test_no_gpu_is_opened_for_the_cpu(checkpoint, monkeypatch):
    gpus = plug_in(monkeypatch, t4(), t4())
    load(checkpoint(), "cpu")
    assert [gpu.opened for gpu in gpus] == [False, False]


def test_no_gpu_is_opened_beyond_the_first_that_holds_the_model(placed, monkeypatch):
    gpus = plug_in(monkeypatch, t4(), t4())
    assert list(placed(4).rooms) == [FIRST]
    assert [gpu.opened for gpu in gpus] == [True, False]


def test_each_of_several_processes_opens_only_its_own_gpu(monkeypatch):
    gpus = plug_in(monkeypatch, t4(), t4())
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert not resolve._runs_on_cpu("auto")
    assert [gpu.opened for gpu in gpus] == [False, True]


def test_a_server_opens_a_second_gpu_only_when_its_budget_is_spent(monkeypatch):
    gpus = plug_in(monkeypatch, t4(10), t4(10))
    pool = ModelPool(Scheduler(), on_load=print)
    assert pool._make_room(6 * GIB, comparing=False)
    assert (pool.budget, gpus[1].opened) == (7 * GIB, False)
    assert pool._make_room(8 * GIB, comparing=False)
    assert (pool.budget, gpus[1].opened) == (14 * GIB, True)


@pytest.mark.parametrize(("gib", "devices"), [(8, [SECOND]), (18, [SECOND]), (23, [FIRST, SECOND])])
def test_a_model_is_spread_only_if_no_gpu_holds_it(placed, monkeypatch, gib, devices):
    plug_in(monkeypatch, a10(6), a10(22))
    assert list(placed(gib, "float32").rooms) == devices


def test_a_spread_model_leaves_room_to_work_on_every_gpu(placed, monkeypatch):
    plug_in(monkeypatch, a10(), a10())
    assert max(placed(30, "float32").rooms.values()) < 21 * GIB


@pytest.mark.parametrize(
    ("gpu", "gib", "dtype"),
    [(t4(), 12, torch.float32), (a10(14.6), 12, torch.bfloat16), (t4(), 16, torch.bfloat16)],
)
def test_emulated_bfloat16_is_the_last_resort(placed, monkeypatch, gpu, gib, dtype):
    plug_in(monkeypatch, gpu)
    assert placed(gib).dtype == dtype


def test_a_model_that_would_leave_no_room_to_work_is_refused(placed, monkeypatch):
    plug_in(monkeypatch, a10(8))
    with pytest.raises(ValueError, match=r"needs 7\.8 GiB in bfloat16.*beside the room to work in"):
        placed(15.6)


def test_blocks_in_torchs_own_cache_are_free(monkeypatch):
    plug_in(monkeypatch, t4(1, allocated_gib=4, reserved_gib=13))
    assert hardware.free_memory(FIRST) == 10 * GIB


def test_a_call_on_zerogpu_has_only_its_share_of_the_card(monkeypatch):
    plug_in(monkeypatch, a10(85, allocated_gib=10, reserved_gib=10))
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert hardware.free_memory(FIRST) == 48 * 10**9 - 10 * GIB


@pytest.mark.parametrize(("host_gib", "free_gib"), [(30, 16), (5, 7)])
def test_mps_has_what_metal_recommends_and_the_host_can_give(
    apple, monkeypatch, host_gib, free_gib
):
    monkeypatch.setattr(hardware, "_free_on_host", lambda: host_gib * GIB)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 20 * GIB)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 6 * GIB)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 4 * GIB)
    assert hardware.free_memory(torch.device("mps")) == free_gib * GIB


def test_the_cache_of_mps_is_emptied_too(apple):
    with mock.patch.object(torch.mps, "empty_cache") as empty_cache:
        hardware.release_cached_memory()
    empty_cache.assert_called_once()


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.00 GB)"),
        RuntimeError(
            "unable to mmap 8 bytes from file <model.safetensors>: Cannot allocate memory (12)"
        ),
        OSError("The paging file is too small for this operation to complete. (os error 1455)"),
    ],
)
def test_running_out_of_memory_is_not_called_a_damaged_download(checkpoint, error):
    name = checkpoint()
    with (
        mock.patch.object(AutoModelForCausalLM, "from_pretrained", side_effect=error),
        pytest.raises(ValueError, match="ran out of memory while loading"),
    ):
        load(name, "cpu")


@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_the_size_of_a_slot_is_that_of_the_real_cache(family):
    stack = build_stack(tiny.build(family))
    prefixes = PrefixCache(stack, intervention=None, schedule=None)
    finish(prefixes.extend((5, 6, 7), wanted=1))
    cache = prefixes.prefix.cache
    assert cache.nbytes == cache.capacity * stack.slot_width * torch.float32.itemsize


def test_a_batch_of_prompts_follows_a_gpus_free_memory(model, monkeypatch):
    (gpu,) = plug_in(monkeypatch, t4())
    stack = replace(model.stack, device=FIRST, slot_width=slot_width(SHAPES["1b"].config()))
    requests = [GenerationRequest((number,) * 900, 100) for number in range(16)]
    assert len(list(generation_batches(stack, requests))) == 1
    gpu.free_gib = 2
    assert max(map(len, generation_batches(stack, requests))) == 5
