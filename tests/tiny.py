"""Tiny random checkpoints of every family, with a tokenizer that has Gemma's chat form."""

from functools import cache
from typing import get_args

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from recirc_core.data.dataset import TUNING_PASSAGES
from recirc_core.data.windows import Window, Windows
from recirc_core.engine import as_intervention
from recirc_core.models.batching import GenerationRequest
from recirc_core.models.mixer_networks import new_network
from recirc_core.sampling import Sampling
from recirc_core.settings import Variant

LAYERS = 6
WINDOW = 8  # the sliding window of the local blocks
VOCABULARY = 400
VARIANTS = get_args(Variant)
SPECIAL = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>"]
PAD, EOS, BOS, START_OF_TURN, END_OF_TURN = range(5)
GEMMA_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<start_of_turn>{{ 'model' if message.role == 'assistant' else 'user' }}\n"
    "{{ message.content | trim }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)

SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "initializer_range": 0.12,  # large enough for attention to depend on its keys
    "pad_token_id": PAD,
    "eos_token_id": EOS,
    "bos_token_id": BOS,
}
GROUPED = SHAPE | {"num_key_value_heads": 2, "head_dim": 8}
# The loop 4→1 has local and global blocks both below and inside its band, and a local one above.
KINDS = {
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"] * 2,
}
GEMMA = GROUPED | KINDS | {"query_pre_attn_scalar": 32}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 128.0,
    "original_max_position_embeddings": 16,
}
MINISTRAL = GROUPED | {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.3}}
# Blocks 4 and 5 reuse the keys and values of blocks 2 and 3, which lie inside the band of 4→1.
GEMMA_WITH_SHARING = GROUPED | {
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "num_kv_shared_layers": 2,
    "final_logit_softcapping": 5.0,
}
PER_LAYER_INPUTS = {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": VOCABULARY}
GEMMA_4 = GEMMA_WITH_SHARING | {"global_head_dim": 16}
GEMMA_3N = {
    **GEMMA_WITH_SHARING,
    **PER_LAYER_INPUTS,
    "laurel_rank": 4,
    "activation_sparsity_pattern": [0.5, 0.0] * 3,
}
GRANITE = SHAPE | {
    "num_key_value_heads": 2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.7,
    "attention_multiplier": 0.3,
    "logits_scaling": 0.5,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
EVERY_EXPERT = {"num_experts_per_tok": 4, "top_k_experts": 4}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0, 1.1, 1.3, 1.5],
    "long_factor": [2.0, 4.0, 8.0, 16.0],
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}

CONFIGS = {
    "gemma3": lambda: transformers.Gemma3TextConfig(**GEMMA, final_logit_softcapping=5.0),
    "gemma3-multimodal": lambda: transformers.Gemma3Config(
        text_config=GEMMA, vision_config=VISION, mm_tokens_per_image=4
    ),
    "llama": lambda: transformers.LlamaConfig(**GROUPED),
    "qwen3": lambda: transformers.Qwen3Config(**GROUPED, **KINDS, use_sliding_window=True),
    "ministral3": lambda: transformers.Ministral3Config(**MINISTRAL, sliding_window=WINDOW),
    "ministral3-multimodal": lambda: transformers.Mistral3Config(
        text_config=transformers.Ministral3Config(**MINISTRAL),
        vision_config=VISION | {"model_type": "pixtral"},
    ),
    # A cap this low bends scores that are of this size.
    "gemma2": lambda: transformers.Gemma2Config(
        **GEMMA, attn_logit_softcapping=0.3, final_logit_softcapping=5.0
    ),
    "qwen2": lambda: transformers.Qwen2Config(**GROUPED, **KINDS, use_sliding_window=True),
    "mistral": lambda: transformers.MistralConfig(**GROUPED, sliding_window=WINDOW),
    "olmo2": lambda: transformers.Olmo2Config(**GROUPED),
    "gpt2": lambda: transformers.GPT2Config(
        **SHAPE, n_inner=48, scale_attn_by_inverse_layer_idx=True
    ),
    "phi": lambda: transformers.PhiConfig(**SHAPE),
    "pythia": lambda: transformers.GPTNeoXConfig(**SHAPE),
    "gemma4": lambda: transformers.Gemma4TextConfig(**GEMMA_4, **PER_LAYER_INPUTS),
    "gemma4-experts": lambda: transformers.Gemma4TextConfig(
        **GEMMA_4 | {"num_kv_shared_layers": 0},
        hidden_size_per_layer_input=0,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=4,
        top_k_experts=2,
        moe_intermediate_size=16,
    ),
    "gemma4-unified": lambda: transformers.Gemma4UnifiedTextConfig(**GEMMA_4),
    "gemma3n": lambda: transformers.Gemma3nTextConfig(**GEMMA_3N),
    # Its fourth block has no positions.
    "smollm3": lambda: transformers.SmolLM3Config(**GROUPED, **KINDS, use_sliding_window=True),
    "phi3": lambda: transformers.Phi3Config(
        **GROUPED,
        sliding_window=WINDOW,
        rope_parameters=dict(LONGROPE),
        original_max_position_embeddings=1024,
    ),
    "granite": lambda: transformers.GraniteConfig(**GRANITE),
    "granite-experts": lambda: transformers.GraniteMoeConfig(**GRANITE, **EXPERTS),
    "granite4": lambda: transformers.GraniteMoeHybridConfig(
        **GRANITE,
        num_local_experts=0,
        shared_intermediate_size=48,
        layer_types=["attention"] * LAYERS,
        position_embedding_type="rope",
        mamba_n_heads=4,
    ),
    "olmo3": lambda: transformers.Olmo3Config(**GROUPED, **KINDS),
    "qwen3-experts": lambda: transformers.Qwen3MoeConfig(
        **GROUPED, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16
    ),
    "mixtral-experts": lambda: transformers.MixtralConfig(
        **GROUPED, **EXPERTS, sliding_window=WINDOW
    ),
    "gpt-oss-experts": lambda: transformers.GptOssConfig(
        **GROUPED, **KINDS, **EXPERTS, rope_parameters=dict(YARN)
    ),
}
WITHOUT_EXPERTS = [family for family in CONFIGS if not family.endswith("experts")]


def build(family, all_digits=False, **changes):
    """Return a stock model, with these changes to its config. Its weights are always the same.

    They fit in 16 bits, as a published model's do, unless they have `all_digits`. Then they need
    oneDNN's kernels, which take a millisecond to set up for each new length of text.
    """
    config = CONFIGS[family]()
    config.update(changes)
    if family.endswith("multimodal"):
        auto_class = transformers.AutoModelForImageTextToText
    else:
        auto_class = transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = auto_class.from_config(config, experts_implementation="eager")
    with torch.no_grad():
        # Norms and biases start as ones and zeros, which would hide a mistake in handling them.
        for weight in model.parameters():
            if weight.ndim == 1:
                weight += 0.1 * torch.randn_like(weight)
        if family.startswith(("gemma4", "gemma3n")):
            as_if_trained(model)
        if not all_digits:
            for weight in model.parameters():
                weight.copy_(weight.half())
    return model.eval()


def as_if_trained(model):
    """These Gemmas leave the scale of their scores, and of each block's output, to training.

    Unscaled, they amplify float32's rounding beyond the tests' tolerance, in the definition too.
    """
    for name, tensor in model.state_dict().items():
        if name.endswith("q_norm.weight"):
            tensor *= 0.3
        if ".post_" in name:
            tensor *= 0.4
        if name.endswith("layer_scalar"):
            tensor *= 0.9
        if name.endswith("correct_output_scale"):
            tensor += 1


def save(family, folder, chats=False, **changes):
    """Write a checkpoint into the folder, and return that. With `chats` it has a chat template."""
    build(family, **changes).save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_tokenizer_json()),
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<pad>",
        chat_template=GEMMA_TEMPLATE if chats else None,
    )
    tokenizer.save_pretrained(folder)
    return folder


@cache
def _tokenizer_json():
    """Train a byte-level tokenizer on a few of the bundled passages."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TUNING_PASSAGES.texts[:3], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", BOS)]
    )
    return tokenizer.to_str()


def network(variant, seed=0):
    """Return a mixer whose weights differ by dimension and by token wherever they can."""
    mixer = new_network(variant, SHAPE["hidden_size"], (0.25, 0.8))
    generator = torch.Generator().manual_seed(seed)
    for weight in mixer.parameters():
        weight.data += 0.15 * torch.randn(weight.shape, generator=generator)
    return mixer


def random_ids(count, seed=0):
    """Return a list of ids, none of which is a special token."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(len(SPECIAL), VOCABULARY, (count,), generator=generator).tolist()


def intervention_of(setting):
    return None if setting is None else as_intervention(setting)


def windows_of(*texts):
    """Return each list of ids as a window, all of one document."""
    return Windows([Window(ids, 0) for ids in texts], "given ids")


def stream(model, ids, setting, tokens, temperature=0.0, prefill="auto"):
    """Start an answer of exactly so many tokens, and return the generator that writes it."""
    request = GenerationRequest(tuple(ids), tokens, Sampling(temperature), ignore_stop_tokens=True)
    return model.stream([request], model.prefix_cache(intervention_of(setting), prefill))
