"""No sentence concludes more than was measured."""

import re

import pytest

from recirc_core import Recirculation, load_mixer
from recirc_core.data.dataset import TUNING_PASSAGES, Dataset
from recirc_core.engine import as_intervention
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.experiments.paper.corpora import corpora
from recirc_core.experiments.paper.tokens.influence import tokens
from recirc_core.experiments.score import score
from recirc_core.jobs import finish
from recirc_core.paths import bundled
from recirc_core.present import sentences
from recirc_core.present.plots.training import by_position
from recirc_core.present.summaries.corpora import corpora_summary
from recirc_core.present.summaries.tokens import token_averages_summary
from recirc_core.present.templates import render
from recirc_core.registry.experiment import all_experiments
from recirc_core.results.effects import Effect
from recirc_core.results.requests import Request
from recirc_core.storage.cache import DiskCache
from recirc_core.training.config import train_config
from recirc_core.training.data import prepare_data

SETTING = Recirculation(4, 3, 0.9)
SHORT = Dataset.of("a note", [TUNING_PASSAGES.texts[0][:90]])
AT_SETTING = {"intervention": as_intervention(SETTING)}
COARSE_MAP = {"strength": SETTING.strength, "stride": 2}


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("score", SHORT, AT_SETTING),
        pytest.param("sweep", SHORT, COARSE_MAP, marks=pytest.mark.slow),
        pytest.param("looping", SHORT, COARSE_MAP, marks=pytest.mark.slow),
        ("corpora", [SHORT], AT_SETTING),
        pytest.param("tokens", SHORT, AT_SETTING | {"samples": 8}, marks=pytest.mark.slow),
    ],
)
def test_a_text_too_short_to_judge_gets_no_verdict(context, name, text, options):
    (experiment,) = (declared for declared in all_experiments() if declared.name == name)
    result = finish(experiment.function(context, text, **options))
    words = str(experiment.summary(result))
    assert "too short to judge" in words.splitlines()[0]
    for conclusion in ("surprised", "that harm", "did harm", "beyond noise", "from noise"):
        assert conclusion not in words


def test_training_that_ended_early_warns_of_what_it_read(model):
    config = train_config("conditional", steps=60, window=512)
    data = finish(prepare_data(model, config, TUNING_PASSAGES, [], 200))
    assert "training reads it" in data.warnings()[0]
    assert data.warnings(used=4) == []


def test_a_closing_space_is_pointed_out_to_a_model_that_continues_text(model, chat_model):
    def is_warned(model, prompt):
        request = Request(prompt=prompt, setting=SETTING, max_new_tokens=1)
        run = finish(run_request(Context(model, DiskCache(None)), request))
        return sentences.TRAILING_SPACE_WARNING in sentences.run_warnings(run)

    assert is_warned(model, "It is ")
    assert not is_warned(model, "It is")
    assert not is_warned(chat_model, "It is ")


def first_figure(words):
    return re.search(r"[−+]\d+\.\d\d%", words)[0]


@pytest.mark.slow
def test_a_mixers_score_leads_with_what_is_left_after_its_control_unasked(context, mixer):
    scored = finish(score(context, intervention=mixer.intervention(), max_tokens=140))
    remaining = sentences.percent(scored.control.remaining.change_percent)
    assert remaining != sentences.percent(scored.change.change_percent)
    assert first_figure(sentences.score(scored)) == remaining
    assert first_figure(render("score.summary", scored)) == remaining


@pytest.mark.slow
def test_a_mixers_corpora_lead_with_what_is_left_after_its_control(context, mixer):
    result = finish(corpora(context, intervention=mixer.intervention(), max_tokens=140))
    remaining = sentences.percent(result.rows[0].control.remaining.change_percent)
    assert first_figure(str(corpora_summary(result))) == remaining


def test_the_shipped_mixer_is_never_introduced_by_its_raw_gain():
    mixer = load_mixer(bundled("presets") / "mixers" / "smollm2-135m-books")
    for macro in ("mixer.summary", "mixer.trained"):
        assert first_figure(render(macro, mixer)) == "+0.48%"
    assert first_figure(sentences.held_out(mixer.held_out[1])) == "+0.18%"
    result = mixer.held_out[0]
    bars = list(by_position(result).data[0].y)
    assert bars == [stretch.beyond_control.change_percent for stretch in result.by_position]


@pytest.mark.slow
def test_a_word_class_that_only_just_clears_its_own_interval_is_not_named(context):
    result = finish(tokens(context, **AT_SETTING, max_tokens=150, samples=2))

    def headline(half_width):
        """Make up a gain of 1% for verbs, and none for the other classes."""
        classes = {}
        for name, word_class in result.by_word_class.items():
            change = -1 if name == "verbs" else 0
            interval = (change - half_width, change + half_width)
            difference = Effect(tokens=150, change_percent=change, interval_percent=interval)
            classes[name] = word_class.model_copy(update={"difference": difference})
        return token_averages_summary(result.model_copy(update={"by_word_class": classes})).headline

    assert "verbs" not in headline(half_width=0.95)
    assert "verbs" in headline(half_width=0.2)
