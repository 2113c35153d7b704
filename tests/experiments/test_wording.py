"""No sentence concludes more than was measured."""

from dataclasses import replace

import pytest

from recirc_core import Recirculation
from recirc_core.data import Cutter, Dataset
from recirc_core.data.dataset import TUNING_PASSAGES, joined
from recirc_core.engine import as_intervention
from recirc_core.experiments import Context, formatting
from recirc_core.experiments.compare import run_request
from recirc_core.experiments.registry import REGISTRY, all_experiments
from recirc_core.jobs import finish
from recirc_core.storage import DiskCache, Request
from recirc_core.training.config import train_config
from recirc_core.training.data import prepare_data

SETTING = Recirculation(5, 0, 0.9)
SHORT = Dataset.of("a note", [TUNING_PASSAGES.texts[0][:120]])
ONE, EVERY = {"intervention": as_intervention(SETTING)}, {"strength": SETTING.strength}


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("score", SHORT, ONE),
        ("sweep", SHORT, EVERY),
        ("looping", SHORT, EVERY),
        ("corpora", [SHORT], ONE),
        ("tokens", SHORT, ONE),
    ],
)
def test_a_text_too_short_to_judge_gets_no_verdict(context, name, text, options):
    all_experiments()
    said = str(REGISTRY[name].summary(finish(REGISTRY[name].function(context, text, **options))))
    assert "too short to judge" in said.splitlines()[0]
    for conclusion in ("surprised", "that harm", "did harm", "beyond noise", "from noise"):
        assert conclusion not in said


def test_a_file_that_was_never_reached_gets_no_credit(model):
    paste, file = (replace(TUNING_PASSAGES, name=name) for name in ("your text", "candle.txt"))
    cutter = Cutter(model, joined("both", [paste, file]))
    assert [cutter.from_start(tokens).use.name for tokens in (500, 50_000)] == ["both (nothing of candle.txt)", "both"]


def test_training_that_ended_early_warns_of_what_it_read(model):
    data = finish(prepare_data(model, train_config("conditional", steps=60, window=512), TUNING_PASSAGES, [], 200))
    assert "training reads it" in data.warnings()[0]
    assert data.warnings(used=4) == []


def test_a_closing_space_is_pointed_out_to_a_model_that_continues_text(model, chat_model):
    def warned(each, prompt):
        run = run_request(Context(each, DiskCache(None)), Request(prompt=prompt, setting=SETTING, max_new_tokens=1))
        return formatting.TRAILING_SPACE_WARNING in formatting.run_warnings(finish(run))

    assert [warned(model, "It is "), warned(model, "It is"), warned(chat_model, "It is ")] == [True, False, False]
