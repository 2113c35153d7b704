"""The commands, as they are run from a shell."""

import errno
import math
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from recirc_core import Recirculation
from recirc_core.cli import main
from recirc_core.data.dataset import TUNING_PASSAGES
from recirc_core.results.runs import Run
from recirc_core.results.tuning import Tuning
from recirc_core.serving.catalog import ModelInfo

ROOT = Path(__file__).parents[2]
PAIR = ["--source", "4", "--destination", "1", "--alpha", "0.2"]
TEXT = TUNING_PASSAGES.texts[0]
PAIRS_OF_LAYERS = 15  # The tiny model has six layers.


@pytest.fixture
def text_file(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, encoding="utf-8")
    return path


@pytest.mark.slow
def test_score_and_sweep_agree_with_the_python_interface(recirc, text_file, model, tmp_path):
    ids = model.tokenizer.plain_prompt(TEXT).ids[:140]
    setting = Recirculation(4, 1, 0.2, "convex", 5)
    plain = math.exp(model.token_losses(ids, None, "exact").mean())
    recirculated = math.exp(model.token_losses(ids, setting, "exact").mean())
    flags = ["--max-tokens=140", "--beta=convex", "--ramp=5", "--prefill=exact", "--json"]

    score = recirc("score", text_file, *PAIR, *flags, "--csv", tmp_path / "tokens.csv")
    assert score["tokens"] == len(pd.read_csv(tmp_path / "tokens.csv")) == 139
    assert score["plain_perplexity"] == pytest.approx(plain, rel=1e-5)
    assert score["recirculated_perplexity"] == pytest.approx(recirculated, rel=1e-5)
    low, high = score["interval_percent"]
    assert low < score["change_percent"] < high

    sweep = recirc("sweep", text_file, "--alpha", 0.2, *flags)
    cells = {(cell["source"], cell["destination"]): cell for cell in sweep["cells"]}
    assert len(cells) == PAIRS_OF_LAYERS
    change_percent = 100 * (recirculated / plain - 1)
    assert cells[4, 1]["change_percent"] == pytest.approx(change_percent, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["score", "--max-tokens", 20], "too short to judge"),
        (["sweep", "--max-tokens", 8], "15 pairs at strength 0.07"),
        (["compare", "Hello", "--alpha", 0, "--max-new-tokens", 4], "identical"),
    ],
)
def test_results_in_words(recirc, arguments, words):
    assert words in recirc(*arguments)


def test_compare_prints_a_run_that_can_be_opened(recirc):
    run = Run.model_validate(recirc("compare", "Hello", *PAIR, "--max-new-tokens", 5, "--json"))
    assert run.request.setting == Recirculation(4, 1, 0.2)
    assert len(run.answers.plain.ids) == 5


@pytest.mark.slow
def test_tune_prepares_a_model_with_one_command(recirc, text_file, checkpoint):
    small_search = ["--max-tokens=20", "--max-loops=1", "--max-passes=1", "--task-limit=0"]
    tuned = recirc("tune", text_file, *small_search, "--save", "--json")
    info = ModelInfo(checkpoint())
    assert info.settings[0].setting == info.example.request.setting == Tuning(**tuned).setting
    assert len(info.heatmap.screen.cells) == PAIRS_OF_LAYERS
    assert recirc("score", text_file, "--max-tokens", 20, "--json")["setting"] == tuned["setting"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "heading"),
    [
        ("constant-scalars", "Training loss, less the plain model's, in nats:"),
        ("fine-tuning", "Training loss, in nats:"),
    ],
)
def test_training_prints_its_losses_and_then_its_result(recirc, tmp_path, variant, heading):
    path = tmp_path / "text.txt"
    path.write_text("\n\n".join(TUNING_PASSAGES.texts), encoding="utf-8")
    flags = "--steps 2 --window 16 --batch 1 --held-out-tokens 32 --also-window 8 --no-control"
    output = recirc("train", path, *flags.split(), "--variant", variant, "--out", tmp_path / "out")
    chart, *results = output.split("\n\n")
    first_line, *bars = chart.splitlines()
    assert first_line == heading
    assert sorted(bar.count("#") for bar in bars) == [1, 40]
    assert len(results) == 2
    assert all("no-feedback control" in result for result in results)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "missing.txt"], "missing.txt can't be read"),
        (["score", "--source", 3], "both --source and --destination"),
        (["score", "--source", 9, "--destination", 1], "out of range"),
        (["score", "--alpha", "nan"], "finite"),
        (["score", "--max-tokens", 0], "token budget"),
        (["tune", "--max-tokens", 6], "budget of 6 tokens is too small"),
        (["tokens", "--max-tokens", 20], "--max-tokens or --window is too small"),
        (["score", "--csv", "/dev/null"], "not an ordinary file"),
        (["score", "--csv", "/dev/null/out.csv"], "can't be written"),
        (["sweep", "--beta", "flat"], "convex"),
        (["compare", " "], "prompt is empty"),
        (["compare", "Hi", "--temperature", "nan"], "temperature"),
        (["compare", "Hi", "--model", "/no/such/folder"], "no such folder"),
        (["bench", "--parts", "speed"], "no part called 'speed'"),
    ],
)
def test_bad_input_exits_with_its_cause(recirc, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        recirc(*arguments)


@pytest.mark.parametrize("command", ["score", "sweep"])
def test_no_command_overwrites_an_input(recirc, text_file, checkpoint, tmp_path, command):
    link = tmp_path / "link.csv"
    link.symlink_to(text_file)
    for output in (text_file, link, f"{checkpoint()}/config.json"):
        with pytest.raises(SystemExit, match="would be overwritten"):
            recirc(command, text_file, "--csv", output)
    assert text_file.read_text(encoding="utf-8") == TEXT


def test_training_does_not_write_its_curve_over_its_text(recirc, text_file, tmp_path):
    where_the_curve_goes = shutil.copy(text_file, tmp_path / "losses.csv")
    with pytest.raises(SystemExit, match=r"losses\.csv is one of this command's inputs"):
        recirc("train", text_file, "--also", where_the_curve_goes, "--out", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("command", "output"), [("score", "closed"), ("sweep", "broken")])
def test_the_table_is_saved_though_nothing_can_be_printed(
    checkpoint, tmp_path, monkeypatch, command, output
):
    broken_pipe = mock.Mock()
    broken_pipe.write.side_effect = BrokenPipeError(errno.EPIPE, "Broken pipe")
    monkeypatch.setattr(sys, "stdout", broken_pipe if output == "broken" else None)
    monkeypatch.setattr(sys, "stderr", sys.stderr)  # The command replaces it after a broken pipe.
    table = tmp_path / "out.csv"
    with pytest.raises(SystemExit):
        main([command, "--model", checkpoint(), "--max-tokens", "16", "--csv", str(table)])
    assert len(pd.read_csv(table)) == 15  # That is the number of scored tokens, and of pairs.


INTERRUPT_AS_TORCH_IS_IMPORTED = """
import runpy, signal, sys

def interrupt(event, details):
    if event == "import" and details[0] == "torch":
        signal.raise_signal(signal.SIGINT)

sys.addaudithook(interrupt)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("entry", ["recirc_core.cli score README.md", "recirc_core.bench", "app"])
def test_ctrl_c_during_the_imports_exits_quietly(entry):
    command = [sys.executable, "-c", INTERRUPT_AS_TORCH_IS_IMPORTED, *entry.split()]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (130, "")
