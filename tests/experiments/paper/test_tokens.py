"""Recirculating only some tokens."""

from functools import cache

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.data.dataset import HELD_OUT_PASSAGES, Dataset
from recirc_core.engine import as_intervention
from recirc_core.experiments.paper.tokens.influence import tokens
from recirc_core.experiments.paper.tokens.single import (
    later_deltas,
    sample_positions,
    single_token_effects,
)
from recirc_core.experiments.paper.tokens.word_classes import losses_with_only, token_classes
from recirc_core.jobs import finish
from tests import definition, tiny
from tests.definition import largest_error

LOOP = as_intervention(Recirculation(4, 1, 0.6))


@pytest.fixture(scope="module")
def defined_losses(stock):
    """Give the definition's losses on some random ids, with only some positions recirculated."""

    @cache
    def losses(length, *positions):
        ids = tiny.random_ids(length)

        def mixing(position, *_):
            return (0.6 if position in positions else 0), 1

        with torch.no_grad():
            if positions:
                logits = definition.logits_with(stock, ids[:-1], 4, 1, mixing)
            else:
                logits = stock(torch.tensor([ids[:-1]])).logits[0]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")

    return losses


@pytest.mark.slow
def test_recirculating_only_some_tokens_follows_the_definition(model, defined_losses):
    selections = [[5], [2, 3, 11], []]
    losses = finish(losses_with_only(model, tiny.random_ids(16), LOOP, selections))
    expected = torch.stack([defined_losses(16, *positions) for positions in selections])
    assert largest_error(losses, expected) < 1e-4


def test_one_tokens_effect_follows_the_definition(context, defined_losses):
    deltas = torch.tensor(finish(later_deltas(context, tiny.random_ids(16), LOOP, 5, 99, {})))
    expected = (defined_losses(16, 5) - defined_losses(16))[6:]
    assert largest_error(deltas, expected) < 1e-4
    assert abs(deltas[0]) > 1e-4


@pytest.mark.slow
def test_each_lag_is_the_definitions_mean_at_that_distance(context, defined_losses):
    windows = tiny.windows_of(tiny.random_ids(45))
    by_token = [
        (defined_losses(45, position) - defined_losses(45))[position + 1 :]
        for _, position in sample_positions(windows, 3)
    ]

    def mean_over(first_lag, last_lag):
        return float(torch.cat([deltas[first_lag - 1 : last_lag] for deltas in by_token]).mean())

    by_lag, by_position = finish(single_token_effects(context, windows, LOOP, 3))
    averages = [by_lag["1"], by_lag["2"], by_lag["5 to 8"], by_position["1 to 11"]]
    expected = [mean_over(1, 1), mean_over(2, 2), mean_over(5, 8), mean_over(1, 32)]
    assert [average.mean for average in averages] == pytest.approx(expected, abs=1e-5)
    assert min(map(abs, expected)) > 1e-4


def test_few_samples_are_refused_only_if_every_window_is_too_short():
    long_enough = tiny.random_ids(35)
    too_short = tiny.random_ids(34)
    assert sample_positions(tiny.windows_of(long_enough, *[too_short] * 9), 1) == {(0, 1)}
    with pytest.raises(ValueError, match="needs windows of more than 34 tokens"):
        sample_positions(tiny.windows_of(too_short, too_short), 1)


@pytest.mark.slow
def test_single_tokens_reach_every_lag_and_position(context):
    windows = tiny.windows_of(tiny.random_ids(300))
    by_lag, by_position = finish(single_token_effects(context, windows, LOOP, 8))
    lags = list(by_lag)
    assert (lags[0], lags[-1]) == ("1", "129 to 256")
    assert list(by_position) == ["1 to 15", "16 to 63", "64 to 255", "256 to 266"]


@pytest.mark.slow
def test_a_word_class_is_set_against_its_random_tokens(context):
    dataset = Dataset.of("", HELD_OUT_PASSAGES.texts[:1])
    result = finish(tokens(context, dataset, intervention=LOOP, max_tokens=50, samples=1))
    verbs = result.by_word_class["verbs"]
    ratio = (100 + verbs.words.change_percent) / (100 + verbs.random.change_percent)
    assert ratio != 1
    assert 1 + verbs.difference.change_percent / 100 == pytest.approx(ratio)


@pytest.mark.slow
def test_tokens_get_their_words_class():
    classes = {
        "The": "determiners",
        " three": "numerals",
        " dog": "plural nouns",
        "s": "plural nouns",
        " ran": "verbs",
        " quick": "adverbs",
        "ly": "adverbs",
        ".": None,
    }
    assert token_classes(list(classes)) == list(classes.values())


@pytest.mark.slow
def test_the_results_in_words(recirc):
    pair = ["--source", 4, "--destination", 3]
    assert "Recirculating only" in recirc("tokens", *pair, "--position", 4, "--max-tokens", 40)
    assert "Kinds of word" in recirc("tokens", *pair, "--max-tokens", 140, "--samples", 4)
