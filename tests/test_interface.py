"""`Recirculation`, `token_losses` and `generate`, as a program calls them."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
import torch

import recirc_core
from recirc_core import Recirculation
from recirc_core.engine.sampling import Sampler
from recirc_core.sampling import Sampling
from tests import tiny

IDS = tiny.random_ids(20)
SETTING = Recirculation(4, 1, 0.2)


@pytest.fixture(scope="module")
def public_model(checkpoint):
    return recirc_core.load(checkpoint(), "cpu")


def test_the_public_names():
    assert recirc_core.__all__ == ["Loops", "Recirculation", "load", "load_mixer", "mark"]
    setting = Recirculation(source=10, destination=4, alpha=0.07)
    assert dataclasses.astuple(setting) == (10, 4, 0.07, 1.0, 0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setting.alpha = 1


def test_a_loaded_model_offers_only_what_is_documented(public_model):
    names = {name for name in dir(public_model) if not name.startswith("_")}
    on_ids = {"token_losses", "generate", "states"}
    on_text = {"score", "sweep", "compare", "answer_map"}
    assert names == on_ids | on_text | {"as_transformers"}
    assert not hasattr(public_model, "stack")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"source": 1}, "must be above"),
        ({"destination": -1}, "destination layer must be 0 or more"),
        ({"source": 4.5}, "source layer must be a whole number"),
        ({"source": True}, "source layer must be a whole number"),
        ({"alpha": math.nan}, "finite"),
        ({"alpha": 10**400}, "finite"),
        ({"ramp": 10**5000}, "ramp must be from 0"),
        ({"beta": np.ones(2)}, "beta must be a finite"),
        ({"alpha": 1.5}, "from -1 to 1"),
        ({"alpha": "0.1"}, "alpha"),
        ({"beta": "concave"}, "convex"),
        ({"beta": math.inf}, "beta must be a finite"),
        ({"ramp": -1}, "ramp"),
    ],
)
def test_a_bad_setting_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        dataclasses.replace(SETTING, **change)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ids": []}, "empty"),
        ({"ids": torch.tensor(5)}, "list of token ids"),
        ({"ids": np.array(5)}, "list of token ids"),
        ({"ids": "some text"}, "list of token ids"),
        ({"ids": [tiny.VOCABULARY]}, "token id must be from 0 to 399"),
        ({"ids": [[5, 6], [7, 8]]}, "token id must be a whole number"),
        ({"ids": [5] * 2049}, "too long"),
        ({"setting": Recirculation(6, 1, 0.1)}, "layers 0 to 5"),
        ({"setting": (4, 1, 0.1)}, "a mixer or None"),
        ({"prefill": "fast"}, "prefill"),
    ],
)
@pytest.mark.parametrize("call", ["token_losses", "generate"])
def test_bad_input_names_its_cause(public_model, call, change, cause):
    arguments = {"ids": IDS, "setting": SETTING} | change
    with pytest.raises(ValueError, match=cause):
        getattr(public_model, call)(**arguments)


@pytest.mark.parametrize(
    "change",
    [{"max_new_tokens": -1}, {"temperature": math.nan}, {"temperature": -1}, {"seed": 0.5}],
)
def test_bad_sampling_options_are_refused(public_model, change):
    with pytest.raises(ValueError, match="must be"):
        public_model.generate(IDS, None, **change)


@pytest.mark.parametrize("name", [None, 5, ["a"], "a" * 5000], ids=range(4))
@pytest.mark.parametrize("call", [recirc_core.load, recirc_core.load_mixer])
def test_a_name_must_be_a_name(call, name):
    with pytest.raises(ValueError, match="must be a path or a Hugging Face name"):
        call(name)


def test_the_smallest_inputs(public_model):
    assert public_model.token_losses([5], SETTING).shape == (0,)
    assert public_model.generate(IDS, SETTING, max_new_tokens=0) == []
    assert len(public_model.generate([5], SETTING, max_new_tokens=3)) == 3


def test_losses_are_an_ordinary_tensor(public_model):
    assert not public_model.token_losses(IDS, SETTING).is_inference()


def test_plain_generation_is_transformers_own(public_model, stock):
    expected = stock.generate(torch.tensor([IDS]), max_new_tokens=20)[0].tolist()
    assert IDS + public_model.generate(IDS, None, 20) == expected


@pytest.mark.slow
def test_both_sides_draw_the_same_random_numbers(public_model):
    def sample(setting, seed):
        return public_model.generate(IDS, setting, 20, temperature=1.0, seed=seed)

    plain = sample(None, seed=1)
    assert sample(Recirculation(4, 1, 0.0), seed=1) == plain
    assert sample(Recirculation(4, 1, 0.001), seed=1) == plain
    assert sample(None, seed=2) != plain


def test_sampling_follows_the_tempered_distribution():
    logits = torch.tensor([0.0, 1.0, 2.0])
    draws = 40_000
    sampler = Sampler(Sampling(temperature=2.0), torch.device("cpu"))
    shares = sampler(logits.expand(draws, 3)).flatten().bincount() / draws
    assert torch.allclose(shares, (logits / 2).softmax(0), atol=0.01)


@pytest.mark.parametrize("stop", [tiny.EOS, tiny.END_OF_TURN])
def test_generation_ends_before_a_stop_token(chat_model, stop):
    tokens = iter([7, tiny.PAD, stop, 9])

    def choose_next(*_):
        return torch.tensor([[next(tokens)]])

    with mock.patch("recirc_core.models.generation.Sampler", return_value=choose_next):
        assert chat_model.generate(IDS, SETTING) == [7, tiny.PAD]


@pytest.mark.slow
def test_interleaved_answers_do_not_disturb_each_other(model):
    settings = [None, SETTING, Recirculation(5, 0, 0.9)]

    def streams():
        return [tiny.stream(model, IDS, setting, 10, 1.0) for setting in settings]

    alone = [list(stream) for stream in streams()]
    for step, events in enumerate(zip(*streams(), strict=False)):
        assert list(events) == [answer[step] for answer in alone]
