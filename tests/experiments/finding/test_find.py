"""Finding a setting for a list: who chooses, who judges, and what is reported."""

import json

import pandas as pd
import pytest

from recirc_core.errors import InputError
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.finding import find
from recirc_core.experiments.finding.find import find_setting, usable_questions
from recirc_core.experiments.finding.items import choice_item
from recirc_core.experiments.finding.judging import judge, verdict_on
from recirc_core.jobs import finish
from recirc_core.present import findings
from recirc_core.results.findings import Bias, Finding, ItemResult, Outcome
from recirc_core.results.messages import MultipleChoice, Question
from recirc_core.results.requests import Query, Request
from recirc_core.settings import Recirculation
from tests.release.record import SAMPLES

OPTIONS = Query(prompt="any", max_new_tokens=2)


def sums(count):
    return [Question(prompt=f"{number}+1=", expected=[str(number + 1)]) for number in range(count)]


def test_too_few_questions_are_refused_with_how_many_more_it_takes():
    with pytest.raises(InputError, match="This list has 12, so add 8 more") as refusal:
        usable_questions([*sums(12), *sums(3), Question(prompt="Why?")])
    assert "1 question with no expected answer" in str(refusal.value)
    assert "3 repeated questions" in str(refusal.value)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_search")
def test_the_questions_that_choose_never_judge(context, monkeypatch):
    chosen_on = []
    choose_setting = find.choose_setting

    def recording(context, items):
        chosen_on.extend(item.number for item in items)
        return choose_setting(context, items)

    monkeypatch.setattr(find, "choose_setting", recording)
    questions = [*sums(20), sums(1)[0], Question(prompt="🦀" * 600, expected=["crab"])]
    finding = finish(find_setting(context, questions, OPTIONS))

    judged_on = [item.number for item in finding.held_out]
    assert sorted(chosen_on + judged_on) == list(range(20))
    assert len(chosen_on) == finding.verdict.margin.items == 10
    assert sorted(chosen_on) != list(range(10))
    assert len(finding.cells) == 15
    assert [note[:24] for note in finding.notes] == [
        "Left out: 1 repeated que",
        "Question 22 was left out",
    ]

    item = finding.held_out[0]
    request = Request(**dict(OPTIONS) | {"prompt": item.prompt}, setting=finding.setting)
    answers = finish(run_request(context, request)).answers
    assert item.plain.answer == context.model.tokenizer.decode(answers.plain.ids)
    assert item.recirculated.answer == context.model.tokenizer.decode(answers.recirculated.ids)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_search")
def test_the_command_takes_the_choice_items_of_eval_and_exports_each_margin(recirc, tmp_path):
    table = tmp_path / "margins.csv"
    items = SAMPLES / "inputs" / "questions.jsonl"
    found = recirc("questions", items, "--find", "--json", "--csv", table)
    assert len(found["rows"]) == 24
    assert found["held_out"]["against_control"]["items"] == 12
    assert list(pd.read_csv(table).plain_margin) == pytest.approx(
        [row["plain"]["margin"] for row in found["rows"]]
    )
    assert "no-feedback control got" in recirc("questions", items, "--find")
    with pytest.raises(SystemExit, match="chooses the setting"):
        recirc("questions", items, "--find", "--alpha", 0.1)


@pytest.mark.slow
def test_choice_items_are_right_as_often_as_under_eval(recirc, context):
    path = SAMPLES / "inputs" / "questions.jsonl"
    loop = ["--source", 4, "--destination", 1, "--alpha", 0.6]
    evaluated = recirc("eval", "--data", path, *loop, "--json")
    items = []
    for number, line in enumerate(path.read_text().splitlines()):
        row = json.loads(line)
        question = MultipleChoice(stem=row["question"], choices=row["choices"], right=row["answer"])
        items.append(choice_item(context.model, number, question, bos=True))
    verdict = verdict_on(finish(judge(context, items, Recirculation(4, 1, 0.6))))
    for side in ("plain_accuracy", "recirculated_accuracy"):
        assert getattr(verdict.against_plain, side) == evaluated[side]


def finding_with(plain, recirculated, control, biases=()):
    """Make a finding in which each side has so many of 40 held-out items right."""
    items = [
        ItemResult(
            number=number,
            prompt="Is it?",
            expected="Yes",
            rival="No",
            plain=Outcome(margin=0, right=number < plain),
            recirculated=Outcome(margin=number, right=number < recirculated),
            control=Outcome(margin=-number, right=number < control),
        )
        for number in range(40)
    ]
    verdict = verdict_on(items)
    return Finding.model_construct(
        setting=Recirculation(4, 1, 0.2),
        items=items,
        verdict=verdict,
        biases=[
            Bias(toward=toward, where_right=verdict.margin, where_wrong=verdict.control_margin)
            for toward in biases
        ],
        perplexity_percent=0,
    )


@pytest.mark.parametrize(
    ("finding", "ending"),
    [
        ((10, 12, 10), "beyond chance."),
        ((30, 10, 10), "beyond chance."),
        ((10, 30, 29), "not shown that the feedback is the cause."),
        ((10, 30, 10, ["prompt"]), "it would get other questions wrong."),
        ((10, 30, 10), "gets more of these questions right."),
    ],
)
def test_the_headline_claims_no_more_than_was_shown(finding, ending):
    assert findings.headline(finding_with(*finding)).endswith(ending)


def test_a_gain_that_could_be_chance_comes_with_the_size_of_list_that_would_show_it():
    evidence = " ".join(findings.evidence(finding_with(10, 12, 10)))
    assert "2 gained and 0 lost" in evidence
    assert "a list of about 157 questions" in evidence
