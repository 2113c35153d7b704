"""A trained mixer in the engine, and in its files."""

import hashlib
import json
import pickle
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch

from recirc_core import Recirculation, load_mixer
from recirc_core.api.endpoints import named_endpoints
from recirc_core.data.overlap import SKETCH_SIZE
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.score import score_windows
from recirc_core.jobs import finish
from recirc_core.models.loading import load
from recirc_core.models.mixer_networks import new_network
from recirc_core.paths import bundled
from recirc_core.present import sentences
from recirc_core.results.mixers import MixerCard
from recirc_core.results.requests import Request
from recirc_core.results.runs import Run
from recirc_core.storage.mixers import (
    digest_of,
    largest_mixer_bytes,
    save_mixer,
    unzip_mixer,
    zipped,
)
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.server.status import mixer_menu
from tests import definition, tiny
from tests.definition import largest_error

IDS = tiny.random_ids(60)


def with_network(mixer, network):
    return mixer.model_copy(update={"network": network.requires_grad_(False)})


@pytest.mark.slow
@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_every_variant_follows_the_definition(model, stock, mixer, variant):
    network = tiny.network(variant)
    trained = with_network(mixer, network)
    mix = definition.trained_mix(network)
    logits = definition.logits_with(stock, IDS[:-1], 4, 1, mix).detach()
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(IDS[1:]), reduction="none")
    assert largest_error(model.token_losses(IDS, None), expected) > 0.1
    assert largest_error(model.token_losses(IDS, trained, "exact"), expected) < 1e-4
    assert largest_error(model.token_losses(IDS, trained, "auto"), expected) < 0.005

    prompt = IDS[:20]
    answer = model.generate(prompt, trained, 12)
    logits = definition.logits_with(stock, prompt + answer[:-1], 4, 1, mix)
    assert answer == logits[len(prompt) - 1 :].argmax(-1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_an_untrained_mixer_is_fixed_recirculation(model, mixer, variant):
    untrained = with_network(mixer, new_network(variant, 32))
    fixed = model.token_losses(IDS, Recirculation(4, 1, 0.1, 0.9), "exact")
    assert largest_error(model.token_losses(IDS, untrained, "exact"), fixed) < 1e-4


@pytest.mark.slow
def test_a_mixer_stays_in_float32_beside_a_bfloat16_model(checkpoint, model, mixer):
    losses = load(checkpoint(), "cpu", "bfloat16").token_losses(IDS, mixer)
    assert 0 < largest_error(losses, model.token_losses(IDS, mixer)) < 0.2


@pytest.mark.slow
def test_a_score_says_how_strongly_each_token_was_mixed(context, mixer):
    alphas = torch.linspace(0.05, 0.3, 32)
    network = new_network("constant-vectors", 32)
    network.logits.data[:32] = alphas.logit()
    intervention = with_network(mixer, network).intervention()
    result = finish(score_windows(context, tiny.windows_of(IDS), intervention, "auto"))
    *strengths, last = (token.strength for token in result.tokens)
    assert 0.1 < min(strengths) < max(strengths) < 0.3
    assert last is None
    assert any(result.rounds)


@pytest.mark.slow
def test_longer_text_than_it_was_trained_on_gives_a_warning(context, mixer):
    with pytest.warns(UserWarning, match="trained on windows of 64 tokens"):
        context.model.token_losses(tiny.random_ids(65), mixer)

    def warnings_for(max_new_tokens):
        request = Request(prompt="Hello", setting=mixer, max_new_tokens=max_new_tokens)
        return sentences.score_warnings(finish(run_request(context, request)).score)

    assert warnings_for(max_new_tokens=4) == []
    assert "may do harm" in warnings_for(max_new_tokens=80)[0]


@pytest.mark.slow
def test_a_saved_run_describes_its_mixer_but_cannot_run_without_it(context, mixer):
    run = finish(run_request(context, Request(prompt="Hello", setting=mixer, max_new_tokens=4)))
    opened = Run.model_validate_json(run.model_dump_json())
    assert type(opened.request.setting) is MixerCard
    assert "trained on bundled tuning passages" in str(opened.score.setting)
    with pytest.raises(ValueError, match="needs the weights"):
        finish(run_request(context, opened.request))


def test_it_loads_from_a_folder_and_a_zip(model, mixer, tmp_path):
    save_mixer(mixer, tmp_path / "saved")
    (tmp_path / "mixer.zip").write_bytes(zipped(mixer))
    for name in (tmp_path / "saved", tmp_path / "saved" / "mixer.json", tmp_path / "mixer.zip"):
        loaded = load_mixer(name)
        assert loaded.model_dump() == mixer.model_dump()
        assert loaded.curve == mixer.curve
        assert loaded.training_sketch == mixer.training_sketch
        assert model.token_losses(IDS, loaded).equal(model.token_losses(IDS, mixer))


@pytest.mark.slow
def test_its_base_model_is_known_by_its_weights(checkpoint, mixer, tmp_path):
    copied = shutil.copytree(checkpoint(), tmp_path / "copy")
    assert len(load(str(copied), "cpu").token_losses(IDS, mixer)) == len(IDS) - 1
    changed = tiny.build("gemma3")
    changed.model.layers[3].mlp.up_proj.weight.data *= 1.1
    changed.save_pretrained(copied)
    with pytest.raises(ValueError, match=r"trained for .* has other weights"):
        load(str(copied), "cpu").token_losses(IDS, mixer)


@pytest.mark.slow
def test_a_copy_without_the_mask_buffers_is_the_same_model(checkpoint, mixer, tmp_path):
    folder = Path(shutil.copytree(checkpoint("pythia"), tmp_path / "with-mask"))
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    weights["gpt_neox.layers.0.attention.bias"] = torch.ones(1, 1, 4, 4, dtype=torch.bool).tril()
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with_mask = load(str(folder), "cpu")
    without_mask = load(checkpoint("pythia"), "cpu")

    def fits(model, base_digest):
        losses = model.token_losses(IDS, mixer.model_copy(update={"base_digest": base_digest}))
        return len(losses) == len(IDS) - 1

    # The first mixers of version 1 have a digest that was made from every tensor, masks included.
    first_rows = {
        name: weight[:1].bfloat16().flatten().view(torch.int16).tolist()
        for name, weight in weights.items()
    }
    older_digest = hashlib.sha256(json.dumps(first_rows, sort_keys=True).encode()).hexdigest()[:16]
    assert fits(with_mask, older_digest)
    assert fits(without_mask, with_mask.checkpoint.digests[0])


def edit_card(folder, **changes):
    path = folder / "mixer.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def replace_weights(folder, content):
    (folder / "mixer.safetensors").write_bytes(content)
    edit_card(folder, digest=digest_of(content))


def spoil_a_weight(folder):
    tensors = safetensors.torch.load((folder / "mixer.safetensors").read_bytes())
    tensors["network.logits.bias"][0] = torch.nan
    replace_weights(folder, safetensors.torch.save(tensors))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "mixer.json").unlink(), "not a finished mixer"),
        (lambda folder: (folder / "mixer.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "mixer.safetensors").unlink(), "can't be read"),
        (lambda folder: (folder / "mixer.safetensors").write_bytes(b"cut"), "checksum"),
        (lambda folder: replace_weights(folder, pickle.dumps({"a": 1})), "doesn't hold the mixer"),
        (spoil_a_weight, "doesn't hold the mixer"),
        (lambda folder: edit_card(folder, width=65536), "doesn't hold the mixer"),
        (lambda folder: edit_card(folder, source=0), "not above"),
        (lambda folder: edit_card(folder, version=2), "newer release"),
    ],
)
def test_a_damaged_mixer_is_refused_with_its_cause(mixer, tmp_path, damage, cause):
    save_mixer(mixer, tmp_path)
    damage(tmp_path)
    with pytest.raises(ValueError, match=cause):
        load_mixer(tmp_path)


def test_a_bad_zip_is_refused_with_its_cause(mixer, tmp_path):
    (tmp_path / "cut.zip").write_bytes(zipped(mixer)[:-30])
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    for name, cause in (("cut.zip", "damaged"), ("empty.zip", "must hold mixer.json")):
        with pytest.raises(ValueError, match=cause):
            load_mixer(tmp_path / name)


def test_a_mixer_can_be_no_larger_than_its_model_calls_for(mixer, tmp_path):
    path = tmp_path / "mixer.zip"
    path.write_bytes(zipped(mixer))
    assert unzip_mixer(path, largest_mixer_bytes(mixer.width)).digest == mixer.digest
    with pytest.raises(ValueError, match="too large"):
        unzip_mixer(path, 1000)
    path.write_bytes(
        zipped(mixer.model_copy(update={"training_sketch": frozenset(range(SKETCH_SIZE + 1))}))
    )
    with pytest.raises(ValueError, match="damaged"):
        unzip_mixer(path)


def test_the_limit_leaves_room_for_the_largest_variant_with_its_control():
    with torch.device("meta"):
        widest = new_network("conditional-vectors", 3840)
    network_bytes = sum(weight.nbytes for weight in widest.parameters())
    room_beside_two_networks = largest_mixer_bytes(3840) - 2 * network_bytes
    assert 2**21 < room_beside_two_networks < 2**22


def test_the_shipped_mixer_is_not_offered_but_can_be_named(serve, checkpoint, mixer, home):
    shipped = load_mixer(bundled("presets") / "mixers" / "smollm2-135m-books")
    save_mixer(mixer, home / "mixers" / "owners")
    with mock.patch("recirc_core.serving.catalog.fits_model", return_value=True):
        service = serve(checkpoint())
    assert service.catalog.mixer(checkpoint(), shipped.digest).digest == shipped.digest

    def menu(**values):
        controls = ControlValues(service, {}, {"model": checkpoint(), **values})
        return [digest for _, digest in mixer_menu(controls, own_mixers=[])]

    assert menu(method="Adaptive") == menu(method="Fixed", mixer=shipped.digest) == [mixer.digest]
    assert menu(method="Adaptive", mixer=shipped.digest) == [mixer.digest, shipped.digest]
    _, _, list_models = named_endpoints(service, current_client=mock.Mock())
    assert [card["digest"] for card in list_models()[0]["mixers"]] == [mixer.digest]


@pytest.mark.parametrize("holds", [True, False])
def test_the_length_warning_ends_where_a_mixer_was_shown_to_hold(mixer, holds):
    (short,) = mixer.held_out
    interval = (-2, -0.1) if holds else (-2, 0.1)
    gain = short.change.model_copy(update={"change_percent": -1, "interval_percent": interval})
    control = short.control.model_copy(update={"remaining": gain, "after_temperature": gain})
    long_text = short.text.model_copy(update={"window": 500})
    long = short.model_copy(update={"text": long_text, "control": control})
    judged = mixer.model_copy(update={"held_out": (short, long)})
    assert (judged.length_warning(500) is None) == holds
    assert judged.length_warning(501)
