"""`recirc train`, from its flags to the files that it leaves."""

import json
import time

import pandas as pd
import pytest

from recirc_core import load_mixer
from recirc_core.data.dataset import TUNING_PASSAGES
from tests.forking import forked
from tests.training.helpers import distance

LOOP = ["--source", "4", "--destination", "1"]
SMALL = ["--window", "32", "--batch", "3", "--held-out-tokens", "128"]


@pytest.fixture
def corpus(tmp_path):
    rows = [json.dumps({"text": text[:300]}) for text in TUNING_PASSAGES.texts[:10]]
    path = tmp_path / "corpus.jsonl"
    path.write_text("\n".join(rows))
    return path


@pytest.fixture
def train(recirc, corpus):
    return lambda *options: recirc("train", corpus, *LOOP, *SMALL, *options)


@pytest.mark.slow
def test_the_command_trains_warns_of_overlap_and_its_mixer_scores(train, recirc, corpus, tmp_path):
    out = tmp_path / "out"
    report = train("--steps", 10, "--out", out, "--also", corpus, "--json")
    mixer = load_mixer(out)
    assert report["change_percent"] == mixer.held_out[0].change.change_percent
    assert [result["overlap"] > 0.05 for result in report["held_out"]] == [False, True]
    assert len(pd.read_csv(out / "losses.csv")) == 10

    assert "to step 10" in train("--steps", 10, "--out", out)
    with pytest.raises(SystemExit, match="already holds another mixer"):
        train("--steps", 2, "--out", out)

    score = recirc("score", corpus, "--mixer", out, "--max-tokens", 500)
    assert f"{mixer.digest[:6]}, trained on corpus.jsonl" in score
    assert "also in the training text" in recirc.errors
    assert "trained on windows of 32 tokens" in recirc.errors
    with pytest.raises(SystemExit, match="not both"):
        recirc("score", "--mixer", out, "--alpha", 0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--steps", 0], "steps"),
        (["--window", 5000], "window must be from 8 to 2,048"),
        (["--learning-rate", "nan"], "learning rate"),
        (["--beta", 1], "below 1"),
        (["--ramp", 4], "no ramp"),
        (["--out", "/dev/null/mixer"], "can't be written"),
    ],
)
def test_bad_options_are_named(train, tmp_path, options, cause):
    with pytest.raises(SystemExit, match=cause):
        train("--out", tmp_path / "out", *options)


@pytest.mark.slow
def test_the_comparison_rows_save_no_mixer(train, tmp_path):
    options = ["--steps", 8, "--out", tmp_path / "out", "--json"]
    fixed = train(*options, "--variant", "fixed")
    tuned = train(*options, "--variant", "fine-tuning", "--learning-rate", 1e-3)
    assert tuned["plain_perplexity"] == fixed["plain_perplexity"]
    assert tuned["change_percent"] < fixed["change_percent"] - 5
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_mixer(train, checkpoint, corpus, tmp_path):
    killed = tmp_path / "killed"
    whole = tmp_path / "whole"
    options = ["--steps", "16", "--anneal"]
    command = ["-m", "recirc_core.cli", "train", "--model", checkpoint(), corpus, *LOOP, *SMALL]
    with forked([*command, *options, "--out", killed], tmp_path / "printed.txt") as process:
        while not (killed / "unfinished.safetensors").exists():
            assert process.is_alive()
            time.sleep(0.01)
    assert not (killed / "mixer.json").exists()

    train(*options, "--out", killed)
    train(*options, "--out", whole)
    assert distance(load_mixer(killed), load_mixer(whole)) < 1e-6


@pytest.mark.slow
def test_two_processes_train_the_mixer_of_one(recirc, two_processes, corpus, tmp_path):
    options = [corpus, *LOOP, *SMALL, "--steps", 4, "--json"]
    alone = recirc("train", *options, "--out", tmp_path / "one")
    together = two_processes("train", *options, "--out", tmp_path / "two")
    assert together["curve"]["trained"] == pytest.approx(alone["curve"]["trained"], rel=1e-5)
    assert distance(load_mixer(tmp_path / "one"), load_mixer(tmp_path / "two")) < 1e-5
