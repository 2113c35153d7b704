"""Loading a checkpoint from a folder, and the reasons for refusing one."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from recirc_core import load
from recirc_core.models import hardware
from recirc_core.models.checkpoints import fetch, read_config
from recirc_core.models.hardware import GIB
from recirc_core.models.placement import choose_precision
from tests import tiny


@pytest.fixture
def folder(checkpoint, tmp_path):
    """A copy of the tiny checkpoint, which a test may damage."""
    return Path(shutil.copytree(checkpoint(), tmp_path / "copy"))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gptj"}, "'gptj' is not supported.*Gemma 3, Gemma 3n, Gemma 4, Gemma 2"),
        ({"model_type": "mistral", "rope_parameters": None}, "layer_types and a sliding window"),
        ({"quantization": {"bits": 4}}, "Quantized.*base model"),
        ({"layer_types": ["chunked_attention"] * 6}, "chunked_attention"),
        (
            {"model_type": "mistral3", "text_config": {"model_type": "llama"}},
            "mistral3 around llama",
        ),
        ({"quantization_config": {"quant_method": "fp8"}}, "Quantized"),
        ({"use_bidirectional_attention": True}, "encoder"),
        ({"num_hidden_layers": "many"}, "not valid"),
    ],
)
def test_other_architectures_are_refused(folder, changes, cause):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=cause):
        load(folder)


def test_a_checkpoints_own_code_is_never_run(folder, tmp_path):
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(
        folder, auto_map={"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    )
    assert load(folder).generate([5], None, 1)
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_refused(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del weights["model.norm.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(ValueError, match="lacks 1 weights"):
        load(folder)


def test_damaged_weights_are_refused(folder):
    (folder / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(ValueError, match="could not be loaded"):
        load(folder)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("/no/such/folder", "no such folder"), ("", "no such folder"), (".", "no config.json")],
)
def test_an_unknown_model_is_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        load(name)


def test_ids_need_no_tokenizer(tmp_path):
    tiny.build("llama").save_pretrained(tmp_path)
    assert len(load(tmp_path).generate([5, 6], None, 3)) == 3


def test_new_weights_in_a_folder_are_a_new_revision(folder):
    before = fetch(str(folder)).revision
    tiny.build("gemma3").bfloat16().save_pretrained(folder)
    assert fetch(str(folder)).revision != before


@pytest.mark.parametrize(("free", "dtype"), [(16, torch.float32), (5, torch.bfloat16)])
def test_float32_needs_room_to_spare(free, dtype):
    assert hardware.choose_dtype("auto", 4 * GIB, free * GIB) == dtype


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "float16"}, "float16"),
        ({"dtype": []}, "dtype must be"),
        ({"device": None}, "Unknown device"),
        ({"device": "tpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_placements_are_refused(checkpoint, options, cause):
    with pytest.raises(ValueError, match=cause):
        load(checkpoint(), **options)


def test_a_model_too_large_is_refused_before_it_loads(folder):
    edit_config(folder, vocab_size=2**36)
    with pytest.raises(ValueError, match=r"needs .* GiB in bfloat16"):
        load(folder)


def test_the_size_counts_the_cpus_copy_of_the_vocabulary(checkpoint, stock):
    config = read_config(checkpoint())
    weight_bytes = sum(weight.nbytes for weight in stock.parameters())
    free = weight_bytes + stock.lm_head.weight.nbytes // 2
    _, size_on_gpu = choose_precision(config, torch.device("cuda"), "float32", free)
    assert size_on_gpu == pytest.approx(weight_bytes, rel=0.01)
    with pytest.raises(ValueError, match="Choose a smaller one"):
        choose_precision(config, torch.device("cpu"), "float32", free)


@pytest.mark.parametrize(("quota", "cores"), [("150000 100000", 2), ("max 100000", 64)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert hardware.usable_cores() == cores


def test_a_containers_limit_bounds_the_free_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("5000")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\n")
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    assert hardware.free_memory(torch.device("cpu")) == 4000
