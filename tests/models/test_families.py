"""What is particular to some families. Tests elsewhere hold every family to the definition."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from recirc_core import Loops, Recirculation
from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES
from recirc_core.errors import InputError
from recirc_core.experiments.context import Context
from recirc_core.experiments.train import train_mixer
from recirc_core.jobs import finish
from recirc_core.models.families import parse_config
from recirc_core.models.loading import load
from recirc_core.storage.cache import DiskCache
from recirc_core.training.config import MemoryOptions, MixerConfig, train_config
from recirc_core.training.data import prepare_data
from tests import definition, tiny
from tests.definition import largest_error
from tests.engine.helpers import ROUNDING, decoded_logits

pytestmark = pytest.mark.slow

IDS = tiny.random_ids(2 * tiny.WINDOW + 3)
STRONG = Recirculation(4, 1, 0.6)
OTHER_TOKENS = {"image_token_id": 3, "audio_token_id": 3, "video_token_id": 3}
WIDE_FAMILIES = ["gemma4", "gemma3n"]


def assert_follows_the_definition(folder, stock):
    losses = load(str(folder), "cpu").token_losses(IDS, STRONG)
    assert largest_error(losses, definition.losses(stock, IDS, STRONG)) < ROUNDING


def rewrite_config(folder, change):
    path = folder / "config.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize("family", WIDE_FAMILIES)
def test_shared_keys_hold_wherever_a_loop_begins_and_ends(checkpoint, family):
    """Blocks 2 and 3 give their keys to blocks 4 and 5. The loops lie on every side of those."""
    model = load(checkpoint(family), "cpu")
    stock = tiny.build(family)
    for source, destination in [(1, 0), (2, 1), (5, 0), (3, 2), (4, 2), (5, 3)]:
        setting = Recirculation(source, destination, 0.6)
        logits = definition.first_pass_logits(stock, IDS[:-1], setting)
        assert largest_error(decoded_logits(model, IDS, 5, setting), logits[4:]) < ROUNDING

    several = Loops([Recirculation(2, 0, 0.3), Recirculation(5, 2, 0.4)], passes=2)
    _, first, second = definition.with_loops(stock, IDS, several)
    states = model.states(IDS, several)
    assert largest_error(states.first, first) < ROUNDING
    assert largest_error(states.second, second) < ROUNDING


@pytest.mark.parametrize("family", WIDE_FAMILIES)
def test_a_mixer_trains_on_a_wide_state_and_follows_the_definition(checkpoint, family, tmp_path):
    model = load(checkpoint(family), "cpu")
    config = train_config("conditional", steps=2, window=32, learning_rate=0.01)
    data = finish(prepare_data(model, config, TUNING_PASSAGES, [(HELD_OUT_PASSAGES, 32)], 64))
    context = Context(model, DiskCache(None))
    mixer = finish(train_mixer(context, MixerConfig(4, 1), config, data, MemoryOptions(), tmp_path))
    with torch.no_grad():
        mix = definition.trained_mix(mixer.network)
        logits = definition.logits_with(tiny.build(family), IDS[:-1], 4, 1, mix)
    losses = model.token_losses(IDS, mixer, "exact")
    assert largest_error(losses, definition.losses_from(logits, IDS)) < ROUNDING


@pytest.mark.parametrize(
    "config",
    [
        lambda: transformers.Gemma4Config(text_config=tiny.CONFIGS["gemma4"](), **OTHER_TOKENS),
        lambda: transformers.Gemma4UnifiedConfig(
            text_config=tiny.CONFIGS["gemma4-unified"](), **OTHER_TOKENS
        ),
        lambda: transformers.Mistral3Config(
            text_config=tiny.CONFIGS["mistral"](),
            vision_config=tiny.VISION | {"model_type": "pixtral"},
        ),
    ],
    ids=["Gemma 4", "Gemma 4 unified", "Mistral Small 3.1"],
)
def test_a_multimodal_checkpoint_reads_text(config, tmp_path):
    torch.manual_seed(0)
    stock = transformers.AutoModelForImageTextToText.from_config(config()).eval()
    with torch.no_grad():
        tiny.as_if_trained(stock)
    stock.save_pretrained(tmp_path)
    assert_follows_the_definition(tmp_path, stock)


def test_gemma_3n_loads_without_its_towers(tmp_path):
    stock = tiny.build("gemma3n")
    stock.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    renamed = {
        name.replace("model.", "model.language_model.", 1): weights[name] for name in weights
    }
    save_file(renamed | {"model.audio_tower.weight": torch.ones(2)}, tmp_path / "model.safetensors")
    rewrite_config(tmp_path, lambda text: {"model_type": "gemma3n", "text_config": text})
    assert_follows_the_definition(tmp_path, stock)


def test_gpt_oss_loads_from_its_own_4_bits(tmp_path):
    """Each weight is one of sixteen values, times a power of two that 32 weights share."""
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([sizes, -sizes])
    stock = tiny.build("gpt-oss-experts", intermediate_size=64)
    weights = {name: weight.clone() for name, weight in stock.state_dict().items()}
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
        weights[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        weights[f"{name}_scales"] = torch.full(codes.shape[:-1], 127 - 5, dtype=torch.uint8)
        stock.get_parameter(name).data = values[codes].flatten(2).mT / 2**5
    stock.config.save_pretrained(tmp_path)
    save_file(weights, tmp_path / "model.safetensors")
    rewrite_config(tmp_path, lambda raw: raw | {"quantization_config": {"quant_method": "mxfp4"}})
    assert_follows_the_definition(tmp_path, stock)


def test_phi_3_stops_where_its_positions_would_all_change(checkpoint):
    model = load(checkpoint("phi3"), "cpu")
    ids = tiny.random_ids(1024)
    expected = definition.losses(tiny.build("phi3"), ids, None)
    assert largest_error(model.token_losses(ids, None), expected) < ROUNDING
    with pytest.raises(InputError, match="context of 1,024"):
        model.token_losses([*ids, 5], None)


@pytest.mark.parametrize("name", ["Qwen3_5Config", "Lfm2Config", "GraniteMoeHybridConfig"])
def test_a_hybrid_is_refused_with_the_cause(name):
    with pytest.raises(InputError, match="keep a recurrent state"):
        parse_config(getattr(transformers, name)().to_dict())
