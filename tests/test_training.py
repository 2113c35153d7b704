import json
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch

from recirc_core import Recirculation, load_mixer
from recirc_core.adaptive.learner import Economy
from recirc_core.adaptive.lessons import prepare_lessons
from recirc_core.adaptive.material import Document, Material, material_of, split
from recirc_core.adaptive.runs import fine_tune, train_mixer
from recirc_core.adaptive.training import Design, Training, recipe_for
from recirc_core.data import texts
from recirc_core.data.reader import read_file
from recirc_core.engine.steps import finish
from recirc_core.experiments import overlap
from recirc_core.experiments.lab import Lab
from recirc_core.store import Store
from tests import tiny

TUNING, HELD_OUT = (Material.of(texts.passages(part)) for part in ("tuning", "held-out"))
RECIPE = recipe_for("conditional-vectors", steps=6, window=32, batch=3, learning_rate=3e-3)
OPTIONS = ["--source", "4", "--destination", "1", "--window", "32", "--batch", "3", "--held-out-tokens", "200"]


def lessons_for(model, recipe=RECIPE, training=TUNING, held_out=HELD_OUT):
    return finish(prepare_lessons(model, training, [(held_out, recipe.window)], recipe, 300))


def run(lab, folder, recipe=RECIPE, economy=None, **material):
    lessons = lessons_for(lab.model, recipe, **material)
    return train_mixer(lab, Design(4, 1), recipe, lessons, economy or Economy(), folder)


def distance(first, second):
    first, second = (torch.nn.utils.parameters_to_vector(each.network.parameters()) for each in (first, second))
    return float((first - second).abs().max())


@pytest.fixture
def corpus(tmp_path):
    rows = [json.dumps({"text": document.text}) for document in TUNING.documents]
    (tmp_path / "corpus.jsonl").write_text("\n".join(rows))
    return tmp_path / "corpus.jsonl"


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_training_lowers_the_loss_and_leaves_the_model_alone(lab, variant):
    recipe = recipe_for(variant, steps=8, window=32, batch=2)
    lessons, ids = lessons_for(lab.model, recipe), tiny.random_ids(30)
    lessons.samples[:] = lessons.samples[:2] * 8
    before = lab.model.token_losses(ids, None)
    training = Training(lab, Design(4, 1, variant), recipe, lessons)
    finish(training.learn(lab, Economy()))
    curve = training.learner.curve
    assert curve.trained[-1] < curve.trained[0]
    assert len(set(curve.plain)) == 1
    assert lab.model.token_losses(ids, None).equal(before)
    assert all(weight.grad is None for block in lab.model.stack.blocks for weight in block.parameters())


def test_held_out_figures_come_from_the_converged_engine(lab, tmp_path):
    recipe = RECIPE.model_copy(update={"rounds": 1})
    mixer, (exam,) = finish(run(lab, tmp_path, recipe)), lessons_for(lab.model, recipe).exams
    exact = torch.cat([lab.model.token_losses(ids, mixer, "exact") for ids in exam.windows.ids])
    (result,) = mixer.held_out
    assert result.change.recirculated_perplexity == pytest.approx(float(exact.mean().exp()), rel=2e-5)
    assert [(part.first, part.last) for part in result.by_position] == [(1, 15), (16, 31)]


def test_neither_the_held_out_text_nor_economy_changes_the_mixer(lab, tmp_path):
    usual = finish(run(lab, tmp_path / "usual"))
    other = finish(run(lab, tmp_path / "other", held_out=Material("other", [Document("Something else. " * 30)])))
    assert other.digest == usual.digest
    assert distance(finish(run(lab, tmp_path / "thrifty", economy=Economy(1, True))), usual) < 1e-4


def test_a_step_can_mix_window_lengths(model):
    samples = lessons_for(model, RECIPE.model_copy(update={"short_window": 8})).samples
    assert [len(sample.ids) > 8 for sample in samples[:6]] == [True, False, False] * 2


def test_documents_are_split_whole_and_copies_stay_together():
    documents = [Document(f"text {number % 10}") for number in range(30)]
    assert [len(part.documents) for part in split(Material("x", documents))] == [8, 2]
    training, held_out = split(Material("x", [Document(answer, prompt) for prompt in "ab" for answer in "12"]))
    assert [{each.prompt for each in part.documents} for part in (training, held_out)] == [{"b"}, {"a"}]
    training, held_out = split(Material("x", [Document("one two three four five six seven eight nine ten")]))
    assert (held_out.documents[0].text, "same document" in held_out.name) == (" nine ten", True)


@pytest.mark.parametrize("chats", [False, True])
def test_pairs_count_their_responses_alone(model, chat_model, tmp_path, chats):
    lab = Lab(chat_model if chats else model, Store(None))
    rows = [(f"Say {number}", f"It is {number}.") for number in range(9)] + [("Long " * 50, "No room.")]
    pd.DataFrame(rows[::-1], columns=["Question", "answer"]).to_csv(tmp_path / "pairs.csv", sep=";", index=False)
    training, held_out = split(material_of([read_file(tmp_path / "pairs.csv")]))
    lessons = lessons_for(lab.model, training=training, held_out=held_out)
    assert {lab.model.text.decode(list(sample.scored))[:6] for sample in lessons.samples} == {"It is "}
    assert any("Left out 1 pair" in warning for warning in lessons.warnings)
    mixer = finish(run(lab, tmp_path / "out", training=training, held_out=held_out))
    first = [lab.model.token_losses(list(each.ids), None)[each.given - 1 :] for each in lessons.samples[:3]]
    assert mixer.curve.plain[0] == pytest.approx(float(torch.cat(first).mean()), rel=1e-5)
    assert mixer.held_out[0].change.tokens == sum(len(lab.model.text.encode(d.text)) for d in held_out.documents)


def test_a_note_beside_a_book_does_not_leave_the_book_out():
    training, held_out = split(Material("x", [Document("A note."), Document("word " * 1000)]))
    assert [sum(len(each.text) for each in part.documents) // 100 for part in (training, held_out)] == [40, 9]


def test_pairs_keep_their_input_and_need_a_response(tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text(json.dumps({"instruction": "Translate.", "input": "cat", "output": "chat"}))
    assert material_of([read_file(path)]).documents == [Document("chat", "Translate.\n\ncat")]
    path.write_text(json.dumps({"question": "2 + 2?", "answer": 4}))
    with pytest.raises(ValueError, match="has prompts, but no column"):
        material_of([read_file(path)])


def test_a_mixer_knows_how_long_its_windows_really_were(lab, tmp_path):
    rows = Material("rows", [Document(f"Row number {number}.") for number in range(9)])
    assert finish(run(lab, tmp_path, training=rows)).length_warning(RECIPE.window)


def test_overlap_is_measured_even_from_a_full_sketch(monkeypatch):
    monkeypatch.setattr(overlap, "SKETCH_SIZE", 500)
    trained, fresh = tiny.random_ids(5000), tiny.random_ids(3000, seed=1)
    seen = overlap.sketch([trained])
    assert len(seen) == 500
    assert overlap.share_seen(seen, [fresh]) == 0
    assert overlap.share_seen(seen, [trained[100:1100], fresh]) == pytest.approx(0.25, abs=0.06)


def test_the_command_trains_warns_of_overlap_and_its_mixer_scores(recirc, corpus, tmp_path, capsys):
    report = recirc("train", corpus, *OPTIONS, "--steps", 30, "--out", tmp_path / "out", "--also", corpus, "--json")
    assert report["change_percent"] == load_mixer(tmp_path / "out").held_out[0].change.change_percent
    assert [result["overlap"] > 0.05 for result in report["held_out"]] == [False, True]
    assert len(pd.read_csv(tmp_path / "out" / "losses.csv")) == 30
    assert "to step 30" in recirc("train", corpus, *OPTIONS, "--steps", 30, "--out", tmp_path / "out")
    with pytest.raises(SystemExit, match="already holds another mixer"):
        recirc("train", corpus, *OPTIONS, "--steps", 2, "--out", tmp_path / "out")

    assert "with a mixer trained on corpus.jsonl" in recirc("score", corpus, "--mixer", tmp_path / "out")
    assert "also in the training text" in recirc.errors
    assert "trained on windows of 32 tokens" in recirc.errors
    with pytest.raises(SystemExit, match="not both"):
        recirc("score", "--mixer", tmp_path / "out", "--alpha", 0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--steps", 0], "steps"),
        (["--window", 5000], "window must be from 8 to 2,048"),
        (["--learning-rate", "nan"], "learning_rate"),
        (["--beta", 1], "below 1"),
        (["--ramp", 4], "no ramp"),
        (["--out", "/dev/null/mixer"], "can't be written"),
    ],
)
def test_bad_options_are_named(recirc, corpus, tmp_path, options, cause):
    with pytest.raises(SystemExit, match=cause):
        recirc("train", corpus, *OPTIONS, "--out", tmp_path / "out", *options)


def test_the_comparison_rows_save_no_mixer(recirc, corpus, tmp_path):
    options = [corpus, *OPTIONS, "--steps", 8, "--out", tmp_path / "out", "--json", "--variant"]
    fixed, tuned = recirc("train", *options, "fixed"), recirc("train", *options, "fine-tuning", "--learning-rate", 1e-3)
    assert tuned["plain_perplexity"] == fixed["plain_perplexity"]
    assert tuned["change_percent"] < fixed["change_percent"] - 5
    assert not list((tmp_path / "out").iterdir())


def stop_at_step(job, step):
    next(progress for progress in job if progress.so_far and len(progress.so_far.trained) == step)
    job.close()


def test_fine_tuning_resumes(lab, tmp_path):
    def job(folder):
        return fine_tune(lab, Recirculation(4, 1, 0.1), RECIPE, lessons_for(lab.model), Economy(), tmp_path / folder)

    stop_at_step(job("stopped"), 3)
    assert next(job("stopped")).fraction > 0
    assert finish(job("stopped")) == finish(job("whole"))


def test_another_runs_snapshot_is_left_alone(lab, tmp_path):
    stop_at_step(run(lab, tmp_path), 2)
    with pytest.raises(ValueError, match="unfinished run with other options"):
        finish(run(lab, tmp_path, RECIPE.model_copy(update={"seed": 1})))
    (tmp_path / "unfinished.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match="damaged"):
        finish(run(lab, tmp_path))


def test_a_killed_run_resumes_to_the_same_mixer(recirc, checkpoint, corpus, tmp_path):
    options = [str(corpus), *OPTIONS, "--steps", "40", "--anneal", "--out"]
    command = [sys.executable, "-m", "recirc_core.cli", "train", "--model", checkpoint(), *options, tmp_path / "killed"]
    with subprocess.Popen(command) as process:
        while not (tmp_path / "killed" / "unfinished.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed" / "mixer.json").exists()
    for folder in ("killed", "whole"):
        recirc("train", *options, tmp_path / folder)
    assert distance(load_mixer(tmp_path / "killed"), load_mixer(tmp_path / "whole")) < 1e-6


def test_two_processes_train_the_mixer_of_one(recirc, two_processes, corpus, tmp_path):
    options = [corpus, *OPTIONS, "--steps", 4, "--json", "--out"]
    alone, together = recirc("train", *options, tmp_path / "one"), two_processes("train", *options, tmp_path / "two")
    assert together["curve"]["trained"] == pytest.approx(alone["curve"]["trained"], rel=1e-5)
    assert distance(load_mixer(tmp_path / "one"), load_mixer(tmp_path / "two")) < 1e-5
