"""`load` with a researcher's own model: one in memory, a LoRA adapter, or older weights."""

import copy
import io
import json
import os
from pathlib import Path
from unittest import mock

import peft
import pytest
import torch
import transformers

from recirc_core import Recirculation, load
from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.engine.lm_head import LMHead
from recirc_core.models import fetch
from tests import definition, tiny
from tests.definition import largest_error

IDS = tiny.random_ids(20)
SETTING = Recirculation(4, 1, 0.2)
TEXT = HELD_OUT_PASSAGES.texts[0][:80]
LONG_ENOUGH_TO_JUDGE = HELD_OUT_PASSAGES.texts[0][:400]


@pytest.fixture
def tokenizer(checkpoint):
    return transformers.AutoTokenizer.from_pretrained(checkpoint())


def with_lora(folder, **options):
    """Return the model in this folder, with an adapter of random weights."""
    torch.manual_seed(1)
    config = peft.LoraConfig(
        r=2, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM", **options
    )
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return peft.get_peft_model(base, config).eval()


def digests_of(loaded):
    """Return the digests by which a mixer knows the weights of its model."""
    return loaded._current().checkpoint.digests


def snapshot(hf_model, tokenizer):
    """Return all that a call could have changed in the caller's model and tokenizer."""
    return {
        "weights": [
            (weight.data_ptr(), weight.dtype, weight.requires_grad, weight.sum().item())
            for weight in hf_model.parameters()
        ],
        "modules": [
            (name, type(module), module.training) for name, module in hf_model.named_modules()
        ],
        "logits": copy.deepcopy(hf_model).eval()(torch.tensor([IDS])).logits.tolist(),
        "config": hf_model.config.to_dict(),
        "control token": tokenizer("<eos>").input_ids,
    }


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gemma3", "gemma3-multimodal", "gemma2", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_callers_model_is_left_as_it_was_even_by_an_interrupt(tokenizer, family, dtype):
    hf_model = tiny.build(family).to(dtype).train()
    hf_model.get_output_embeddings().requires_grad_(False)
    before = snapshot(hf_model, tokenizer)

    loaded = load(hf_model, tokenizer=tokenizer)
    assert loaded.score(LONG_ENOUGH_TO_JUDGE + "<eos>", SETTING).interval_percent
    for owner, method in ((LMHead, "predict"), (hf_model, "forward")):
        interrupting = mock.patch.object(owner, method, side_effect=KeyboardInterrupt)
        with interrupting, pytest.raises(KeyboardInterrupt):
            loaded.token_losses(IDS, SETTING)
    assert snapshot(hf_model, tokenizer) == before

    if dtype == torch.float32:
        losses = loaded.token_losses(IDS, SETTING, "exact")
        assert largest_error(losses, definition.losses(hf_model.eval(), IDS, SETTING)) < 1e-4


def take_a_training_step(hf_model, token):
    hf_model(torch.tensor([IDS]), labels=torch.tensor([IDS])).loss.backward()
    torch.optim.SGD(hf_model.parameters(), 0.1).step()


def change_one_number(hf_model, token):
    hf_model.get_input_embeddings().weight.data[token, 3] += 1


def reverse_one_embedding(hf_model, token):
    table = hf_model.get_input_embeddings().weight.data
    table[token] = table[token].flip(0)


def replace_a_tensor(hf_model, token):
    norm = hf_model.model.norm
    norm.weight = torch.nn.Parameter(2 * norm.weight.data)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [take_a_training_step, change_one_number, reverse_one_embedding, replace_a_tensor]
)
def test_no_result_is_stale_after_the_weights_change(tokenizer, change):
    hf_model = tiny.build("llama")
    ids = tokenizer(TEXT.strip()).input_ids
    loaded = load(hf_model, tokenizer=tokenizer)
    before = loaded.score(TEXT, SETTING)

    change(hf_model, token=ids[5])
    after = loaded.score(TEXT, SETTING)
    expected = float(definition.losses(hf_model, ids, None).mean().exp())
    assert after.change.plain_perplexity == pytest.approx(expected, rel=1e-4)
    assert after.change.plain_perplexity != before.change.plain_perplexity
    assert after.provenance.revision != before.provenance.revision
    assert after.provenance.revision == loaded.score(TEXT, SETTING).provenance.revision


@pytest.mark.slow
def test_it_works_in_a_training_loop_and_follows_the_tokenizer(tokenizer, stock, model):
    hf_model = copy.deepcopy(stock)
    hf_model.enable_input_require_grads()
    expected = model.token_losses(IDS, SETTING)
    with torch.autocast("cpu", torch.bfloat16):
        loaded = load(torch.compile(hf_model), tokenizer=tokenizer)
        assert torch.equal(loaded.token_losses(IDS, SETTING), expected)

    without_template = loaded.compare("Hi", SETTING, max_new_tokens=1)
    tokenizer.chat_template = tiny.GEMMA_TEMPLATE
    with_template = loaded.compare("Hi", SETTING, max_new_tokens=1)
    assert with_template.prompt_tokens > without_template.prompt_tokens


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["lm_head", "embed_tokens", "added tokens"])
def test_an_adapter_may_change_the_vocabularys_tables(checkpoint, tmp_path, kind):
    base = transformers.AutoModelForCausalLM.from_pretrained(checkpoint())
    if kind == "added tokens":
        base.resize_token_embeddings(tiny.VOCABULARY + 2)
        options = {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}
    else:
        options = {"target_modules": ["q_proj", kind]}
    config = peft.LoraConfig(r=2, init_lora_weights=False, **options)
    adapted = peft.get_peft_model(base, config).eval()
    adapted.save_pretrained(tmp_path)

    expected = definition.losses(adapted, IDS, None)
    for folder_or_model in (tmp_path, adapted):
        losses = load(folder_or_model, "cpu").token_losses(IDS, None)
        assert largest_error(losses, expected) < 1e-3


def test_an_adapter_beside_whole_weights_is_part_of_their_revision(tmp_path):
    tiny.build("llama").save_pretrained(tmp_path)
    before = fetch(str(tmp_path)).revision
    (tmp_path / "adapter_model.safetensors").write_bytes(b"")
    assert fetch(str(tmp_path)).revision != before


@pytest.mark.slow
def test_a_mixer_fits_the_callers_copy_of_its_model(mixer, model, stock):
    losses = load(stock).token_losses(IDS, mixer)
    assert largest_error(losses, model.token_losses(IDS, mixer)) < 1e-4


def test_a_hook_that_is_added_after_loading_is_refused(stock):
    hf_model = copy.deepcopy(stock)
    loaded = load(hf_model)
    hf_model.model.layers[2].register_forward_hook(lambda _, __, output: output.flip(-1))
    with pytest.raises(ValueError, match=r"hook on model\.layers\.2"):
        loaded.token_losses(IDS, None)


def test_a_replaced_forward_pass_is_refused(stock):
    hf_model = copy.deepcopy(stock)
    hf_model.model.layers[2].mlp.forward = lambda states: states
    with pytest.raises(ValueError, match="forward pass may have been changed"):
        load(hf_model)


@pytest.mark.slow
def test_an_adapter_that_is_switched_off_is_refused(checkpoint):
    adapted = with_lora(checkpoint()).bfloat16()
    adapted.base_model.disable_adapter_layers()
    with pytest.raises(ValueError, match="switched off"):
        load(adapted)


def test_a_call_that_lacks_something_says_what(stock, checkpoint):
    without_tokenizer = load(stock)
    for call, cause in (
        (lambda: without_tokenizer.score(TEXT, None), "Give a setting"),
        (lambda: without_tokenizer.score(TEXT, SETTING), "tokenizer=tokenizer"),
        (lambda: load(stock.model), "AutoModelForCausalLM"),
        (lambda: load(torch.nn.Linear(1, 1)), "one of transformers'"),
        (lambda: load(checkpoint(), revision="main"), "Hugging Face name"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_option_that_the_engine_does_not_know_is_caught_at_load(tmp_path, monkeypatch, dtype):
    forward = transformers.LlamaForCausalLM.forward

    def with_scaled_logits(*arguments, **options):
        output = forward(*arguments, **options)
        output.logits *= 1.01
        return output

    tiny.build("llama").to(dtype).save_pretrained(tmp_path)
    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", with_scaled_logits)
    with pytest.raises(ValueError, match="does not give the logits that transformers does"):
        load(tmp_path, "cpu")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_lora_adapter_is_merged_and_is_part_of_the_label_and_the_key(
    checkpoint, tokenizer, tmp_path, family
):
    folder = tmp_path / "adapter"
    adapted = with_lora(checkpoint(family))
    adapted.save_pretrained(folder)
    expected = definition.losses(adapted.base_model.model, IDS, SETTING)
    base = load(checkpoint(family), "cpu")
    base_change = base.score(TEXT, SETTING).change

    from_folder = load(folder, "cpu")
    from_memory = load(adapted, tokenizer=tokenizer)
    for loaded, label in ((from_folder, "adapter"), (from_memory, "with an adapter")):
        assert largest_error(loaded.token_losses(IDS, SETTING, "exact"), expected) < 1e-4
        score = loaded.score(TEXT, SETTING)
        assert score.change != base_change
        assert label in str(score)
        assert digests_of(loaded) != digests_of(base)
    assert torch.equal(definition.losses(adapted.base_model.model, IDS, SETTING), expected)

    first_change = from_folder.score(TEXT, SETTING).change
    with_lora(checkpoint(family), lora_alpha=1).save_pretrained(folder)
    assert load(folder, "cpu").score(TEXT, SETTING).change != first_change


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "PROMPT_TUNING"}, "only LoRA"),
        ({"base_model_name_or_path": None}, "doesn't name its model"),
        ({"base_model_name_or_path": "/no/such/base"}, "/no/such/base"),
        ({"r": 3}, "could not be merged"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "missing adapter keys"),
    ],
)
def test_a_bad_adapter_names_its_cause(checkpoint, tmp_path, changes, cause):
    with_lora(checkpoint("llama")).save_pretrained(tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(ValueError, match=cause):
        load(tmp_path, "cpu")


@pytest.mark.slow
def test_older_weights_load(stock, model, tmp_path):
    stock.config.save_pretrained(tmp_path)
    torch.save(stock.state_dict(), tmp_path / "pytorch_model.bin")
    older = load(tmp_path, "cpu")
    assert torch.equal(older.token_losses(IDS, SETTING), model.token_losses(IDS, SETTING))
    assert digests_of(older) == model.checkpoint.digests


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.slow
def test_code_in_older_weights_is_never_run(stock, tmp_path, dtype):
    class MakesAFolderWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    stock.config.save_pretrained(tmp_path)
    torch.save({"weight": MakesAFolderWhenUnpickled()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="never run"):
        load(tmp_path, "cpu", dtype)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_gguf_is_refused_with_what_to_use(hub, tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    for name in (tmp_path / "model.gguf", tmp_path, "other/model-GGUF"):
        with pytest.raises(ValueError, match=r"GGUF files.*base model"):
            load(name)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.slow
def test_a_revision_an_adapter_and_older_weights_come_from_the_hub(
    hub, checkpoint, model, stock, tmp_path
):
    pickled_weights = io.BytesIO()
    torch.save(stock.state_dict(), pickled_weights)
    older_files = files_in(checkpoint()) | {"pytorch_model.bin": pickled_weights.getvalue()}
    del older_files["model.safetensors"]
    adapted = with_lora(checkpoint("llama"))
    adapted.save_pretrained(tmp_path / "adapter")
    older_commit = "b" * 40
    adapter_commit = "c" * 40
    hub.commits = {
        "a" * 40: files_in(checkpoint("llama")),
        older_commit: older_files,
        adapter_commit: files_in(tmp_path / "adapter"),
    }

    older_losses = load("own/model", "cpu", revision=older_commit).token_losses(IDS, None)
    assert torch.equal(older_losses, model.token_losses(IDS, None))
    adapter_losses = load("own/model", "cpu", revision=adapter_commit).token_losses(IDS, None)
    assert largest_error(adapter_losses, definition.losses(adapted, IDS, None)) < 1e-4
    assert not list((tmp_path / "hub").glob("*/refs/main"))
