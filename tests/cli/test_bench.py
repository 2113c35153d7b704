"""The benchmark runs and reports every part. Its timings themselves are not judged here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
from gguf import GGMLQuantizationType

from recirc_core.bench import experiments, report, visitors
from recirc_core.bench.command import bench
from recirc_core.bench.limits import count_operations
from recirc_core.bench.llama_cpp import write_gguf
from recirc_core.bench.workload import SHAPES, Shape
from tests import gpu_report, tiny

PAIR = ["--source", "4", "--destination", "1"]
SMALL = ["--tokens", "20", "--repeats", "1"]
LLAMA_BENCH = shutil.which("llama-bench")
# This logs its arguments, and reports 6.4 seconds.
FAKE_LLAMA_BENCH = """#!/bin/sh
echo "$@" >> "$0.log"
echo '[{"avg_ns": 6400000000, "build_number": 1, "build_commit": "abc"}]'
"""
# This also shrinks the two parts whose size no flag sets.
WITHOUT_THE_PAGES_PACKAGES = """
import runpy, sys
sys.modules.update(dict.fromkeys(["gradio", "plotly", "pandas", "diskcache", "chardet", "gguf"]))
from recirc_core.bench import limits, reading
limits._SQUARE_SIZE = 64
reading._TRADEOFF_CHUNKS = [128]
runpy.run_module("recirc_core.bench", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def no_llama_bench(monkeypatch):
    folders = [path for path in os.get_exec_path() if not shutil.which("llama-bench", path=path)]
    monkeypatch.setenv("PATH", os.pathsep.join(folders))


def assert_has_ratio(output, part, candidate, baseline):
    expected = output[part][candidate] / output[part][baseline]
    assert output["ratios"][part][candidate][baseline] == expected


@pytest.mark.slow
def test_the_benchmark_needs_none_of_the_pages_packages(checkpoint):
    parts = "prefill,scoring,decoding,sweep,length,limits,tradeoff,screen"
    short_context = checkpoint(max_position_embeddings=256)
    options = ["--model", short_context, *PAIR, *SMALL, "--cells", "2", "--parts", parts, "--json"]
    command = [sys.executable, "-c", WITHOUT_THE_PAGES_PACKAGES, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    output = json.loads(done.stdout)
    assert set(parts.split(",")) < set(output)
    candidates = {"stock", "plain", "auto", "exact", "token by token"}
    assert set(output["prefill"]) == set(output["scoring"]) == candidates
    assert_has_ratio(output, "decoding", "recirculated", "plain")
    errors = [row["error"] for row in output["tradeoff"]]
    assert errors[0] > 10 * errors[-1]


@pytest.mark.slow
def test_the_benchmark_times_several_loops_and_judges_the_screen(recirc):
    loops = ["--loop", "4:1:0.01", "--loop", "5:2:0.01"]
    output = recirc("bench", *loops, *SMALL, "--parts", "decoding,agreement", "--json")
    candidates = {"stock", "plain", "recirculated", "one loop", "both sides at once"}
    assert set(output["decoding"]) == candidates
    assert output["agreement"]["over 15 cells"] > 0.9


@pytest.mark.slow
def test_the_benchmark_sets_the_map_for_a_question_beside_stock(recirc):
    output = recirc("bench", *PAIR, *SMALL, "--parts", "quick-map,map", "--json")
    assert_has_ratio(output, "quick-map", "slopes", "stock")
    assert_has_ratio(output, "map", "every margin", "stock")
    assert output["quick-map"]["first cell"] > 0


@pytest.mark.slow
def test_random_weights_have_a_map_and_a_training_too(monkeypatch, capsys):
    shape = Shape(layers=3, width=16, mlp_width=16, heads=1, key_heads=1, window=8, pair=(2, 0))
    config = shape.config()
    config.vocab_size = 64
    monkeypatch.setitem(SHAPES, "1b", shape)
    monkeypatch.setattr(Shape, "config", lambda _: config)
    bench(shape="1b", tokens=20, repeats=1, parts="map,training", as_json=True)
    output = json.loads(capsys.readouterr().out)
    assert_has_ratio(output, "map", "every margin", "stock")
    steps = output["training"]
    assert steps["60 steps of both"] == 60 * (steps["mixer"] + steps["control"])


def test_the_visitors_rate_leaves_out_a_slow_start_and_a_slow_end():
    times = [0, 50, *(100 + token / 4 for token in range(20)), 200, 300]
    assert visitors.rate_in_the_middle(times) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([*PAIR, "--parts", "speed"], "no part called 'speed'"),
        ([*PAIR, "--shape", "1b"], "either --model, or --shape"),
        ([*PAIR, "--parts", "help,prefill"], "run it by itself"),
        ([*PAIR, "--parts", "click", "--dtype", "bfloat16"], "run the server"),
        (["--source", "4"], "--source and --destination"),
    ],
)
def test_bad_options_are_refused(recirc, options, cause):
    with pytest.raises(SystemExit, match=cause):
        recirc("bench", *options)


def test_the_text_report_sets_each_figure_beside_the_baselines():
    results = {
        "prefill": {"stock": 2.0, "auto": 1.0},
        "tradeoff": [{"chunk": 16, "rounds": 2, "error": 0.001, "seconds": 0.5}],
    }
    assert report.as_text({"tokens": 20}, results).splitlines() == [
        "tokens: 20",
        "",
        "prefill",
        "  stock                  2.0000 s",
        "  auto                   1.0000 s    0.50x stock",
        "",
        "tradeoff",
        "  chunk   16, 2 rounds:   0.500 s, largest error 1.0e-03 nats",
    ]


@pytest.mark.slow
def test_llama_bench_runs_in_every_repeat_on_its_own_clock(recirc, tmp_path, monkeypatch):
    (tmp_path / "llama-bench").write_text(FAKE_LLAMA_BENCH)
    (tmp_path / "llama-bench").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    options = ["--tokens", 4, "--repeats", 2, "--no-serial", "--parts", "prefill,decoding"]
    output = recirc("bench", *PAIR, *options, "--json")
    assert output["prefill"]["llama.cpp F32"] == 6.4
    assert output["decoding"]["llama.cpp F32"] == output["decoding"]["llama.cpp Q8_0"] == 6.4 / 32
    assert_has_ratio(output, "decoding", "recirculated", "llama.cpp F32")

    # There are two repeats, two parts and two files.
    calls = (tmp_path / "llama-bench.log").read_text()
    assert calls.count("-p 4 -n 0") == 4
    assert calls.count("-d 4 -n 32") == 4
    assert calls.count("Q8_0.gguf") == 4


@pytest.mark.slow
@pytest.mark.skipif(not LLAMA_BENCH, reason="needs llama-bench")
@pytest.mark.parametrize("family", ["gemma3", "gemma3-multimodal", "llama", "qwen3"])
def test_llama_cpp_runs_the_files_that_are_written_for_it(recirc, checkpoint, monkeypatch, family):
    monkeypatch.setenv("PATH", str(Path(LLAMA_BENCH).parent), prepend=os.pathsep)
    options = ["--model", checkpoint(family), *PAIR, *SMALL, "--parts", "decoding", "--json"]
    output = recirc("bench", *options)
    assert output["decoding"]["llama.cpp F32"] > 0
    assert output["decoding"]["llama.cpp Q8_0"] > 0


@pytest.mark.parametrize(
    ("quantization", "error"), [(GGMLQuantizationType.F32, 0), (GGMLQuantizationType.Q8_0, 0.003)]
)
def test_llama_cpp_gets_the_same_weights(stock, tmp_path, quantization, error):
    write_gguf(stock, quantization, tmp_path / "model.gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    assert sum(tensor.n_elements for tensor in tensors.values()) == stock.num_parameters()
    written = tensors["blk.2.ffn_up.weight"]
    expected = stock.model.layers[2].mlp.up_proj.weight.detach().numpy()
    assert written.tensor_type == quantization
    assert abs(gguf.dequantize(written.data, quantization) - expected).max() <= error


def test_the_limit_counts_every_weight_once_for_each_token(model, stock):
    weights = sum(weight.numel() for weight in stock.parameters() if weight.ndim == 2)
    ids = tiny.random_ids(11)
    tokens_read = len(ids) - 1
    assert count_operations(lambda: model.token_losses(ids, None)) == 2 * tokens_read * weights


@pytest.mark.slow
def test_the_gpu_report_sets_figures_beside_goals(recirc, monkeypatch):
    def run_in_this_process(module, arguments, seconds):
        assert module == "recirc_core.bench"
        return json.dumps(recirc("bench", *arguments)), ""

    monkeypatch.setattr(gpu_report, "run", run_in_this_process)
    section = gpu_report.benchmark("Tiny", [*PAIR, *SMALL, "--device", "cpu"], seconds=200)
    assert section.count("| met |") + section.count("| missed |") == len(gpu_report.GOALS)
    assert "Every loop's margin took" in gpu_report.whole_map("Tiny", PAIR, seconds=200)


def test_the_gpu_report_goes_on_after_a_failure():
    assert "out of time" in gpu_report.benchmark("Tiny", [], seconds=0.01)
    assert gpu_report.run("platform", [], seconds=60)[1] == ""
    assert "It failed" in gpu_report.run("no_such_module", [], seconds=60)[1]


@pytest.mark.slow
def test_the_benchmark_times_the_first_and_the_tenth_turn(recirc, checkpoint, monkeypatch):
    monkeypatch.setattr(experiments, "_MESSAGE_TOKENS", 3)
    options = ["--model", checkpoint(chats=True), *PAIR, *SMALL, "--parts", "chat", "--json"]
    output = recirc("bench", *options)
    assert set(output["chat"]) == {"turn 1", "turn 10", "turn 10, afresh"}
    assert_has_ratio(output, "chat", "turn 10", "turn 1")
