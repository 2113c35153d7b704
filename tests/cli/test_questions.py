"""`recirc questions`."""

import csv
import json

import pytest

from recirc_core import mark
from recirc_core.experiments.answers import answering, questions

# This setting is strong enough for the two sides' answers to differ.
FLAGS = ["--loop", "5:0:-1:0", "--temperature", 1, "--max-new-tokens", 24]
SHORT_ANSWERS = ["--max-new-tokens", 2]
EARLIER = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
ROWS = [
    {"id": 1, "prompt": "Where is the river?", "expected": ["north", "up"]},
    {"id": 2, "prompt": "And the mill?", "system": "Be brief.", "messages": EARLIER},
]


@pytest.fixture
def quiz(tmp_path):
    path = tmp_path / "quiz.json"
    path.write_text(json.dumps(ROWS))
    return path


def test_a_dry_run_shows_the_rows_and_needs_no_model(recirc, quiz):
    preview = recirc("questions", quiz, "--dry-run", "--json", "--model", "/no/such/model")
    assert preview["rows"] == [
        {"prompt": ROWS[0]["prompt"], "system": "", "messages": [], "expected": ["north", "up"]},
        {"prompt": ROWS[1]["prompt"], "system": "Be brief.", "messages": EARLIER, "expected": []},
    ]
    assert "Not used from quiz.json: “id”." in recirc.errors
    assert "2 prompts, 1 with an expected answer." in recirc("questions", quiz, "--dry-run")


@pytest.mark.slow
def test_each_row_has_the_answers_that_compare_gives_and_their_marks(
    recirc, checkpoint, quiz, tmp_path
):
    flags = [*FLAGS, "--model", checkpoint(chats=True), "--json"]
    run = recirc("compare", ROWS[0]["prompt"], *flags)
    plain = "".join(run["answers"]["plain"]["pieces"])
    recirculated = "".join(run["answers"]["recirculated"]["pieces"])
    assert plain != recirculated
    quiz.write_text(json.dumps([ROWS[0] | {"expected": [recirculated]}, ROWS[1]]))

    first, second = recirc("questions", quiz, *flags, "--csv", tmp_path / "out.csv")["rows"]
    assert (first["plain_answer"], first["recirculated_answer"]) == (plain, recirculated)
    assert first["recirculated_mark"] is mark(recirculated, first["expected"]) is True
    assert first["plain_mark"] is not True
    assert second["messages"] == EARLIER
    assert second["plain_mark"] is None
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as table:
        assert [row["recirculated_is_right"] for row in csv.DictReader(table)] == ["True", ""]


def test_a_row_that_cannot_be_asked_is_named_and_the_rest_are_answered(recirc, quiz):
    assert "The answers differ for" in recirc("questions", quiz, *SHORT_ANSWERS)
    assert "Prompt 2 was left out. This model has no chat template" in recirc.errors


def test_a_list_of_which_no_row_can_be_asked_is_refused(recirc, quiz):
    with pytest.raises(SystemExit, match="no chat template"):
        recirc("questions", quiz, "--system", "Be brief.")


def test_the_table_is_not_written_over_the_list(recirc, quiz):
    with pytest.raises(SystemExit, match="would be overwritten"):
        recirc("questions", quiz, "--csv", quiz)


def test_a_prompt_that_runs_out_of_memory_does_not_end_the_list(recirc, tmp_path, monkeypatch):
    def write_both(group, request, *sides):
        if request.prompt == "Huge?":
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return answering.write_both(group, request, *sides)

    monkeypatch.setattr(questions, "write_both", write_both)
    path = tmp_path / "prompts.txt"
    path.write_text("Huge?\nSmall?")
    answered = recirc("questions", path, *SHORT_ANSWERS, "--json")
    assert [row["prompt"] for row in answered["rows"]] == ["Small?"]
    assert answered["left_out"] == ["Prompt 1 was left out. The machine ran out of memory on it."]
