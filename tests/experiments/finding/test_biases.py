"""Telling a setting that favours a kind of answer from one that helps."""

from recirc_core.experiments.finding.biases import find_biases
from recirc_core.results.findings import ItemResult, Outcome


def items(expected, rival, change, prompt="Is it so?", count=6):
    """Make items whose margins change by about so much."""
    return [
        ItemResult(
            number=number,
            prompt=prompt,
            expected=expected,
            rival=rival,
            plain=Outcome(margin=0),
            recirculated=Outcome(margin=change + 0.01 * number),
        )
        for number in range(count)
    ]


def test_a_setting_that_helps_on_both_answers_has_no_bias():
    assert find_biases(items("Yes", "No", 1) + items("No", "Yes", 0.5), []) == []


def test_favouring_one_answer_is_named():
    (bias,) = find_biases(items("Yes", "No", 1) + items("No", "Yes", -1), [])
    assert (bias.toward, bias.answer) == ("answer", "Yes")
    assert bias.where_wrong.interval[1] < 0 < bias.where_right.interval[0]


def test_a_list_with_only_one_answer_is_said_to_be_unable_to_tell():
    (bias,) = find_biases(items("Yes", "No", 1), [])
    assert (bias.answer, bias.where_wrong) == ("Yes", None)


def test_copying_shows_on_the_probes_if_the_list_always_rewards_it():
    helped = [
        *items("Oslo", "Lima", 1, "It was renamed Oslo."),
        *items("Bern", "Rome", 1, "It was renamed Bern."),
    ]
    assert find_biases(helped, items("Rome", "Oslo", 0.2, "It was renamed Oslo.")) == []
    (bias,) = find_biases(helped, items("Rome", "Oslo", -3, "It was renamed Oslo."))
    assert bias.toward == "prompt"
