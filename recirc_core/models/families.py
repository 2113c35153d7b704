"""The model families that the engine runs, and what their configs say."""

from dataclasses import dataclass
from typing import Any

import transformers
from transformers import PreTrainedConfig

from recirc_core.errors import InputError

# This ends the message that refuses quantized checkpoints or GGUF files.
USE_THE_ORIGINAL = (
    "Their rounding is larger than the effect that is measured here. Use the checkpoint in "
    "bfloat16 or float32 that it was made from, which its page on Hugging Face names as its base "
    "model."
)
SLIDING = "sliding_attention"
_FULL = "full_attention"
_RECURRENT_BLOCKS = {"linear_attention", "mamba", "conv"}
_RECURRENT_FAMILIES = {"lfm2", "qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"}


@dataclass(frozen=True)
class Family:
    """What the engine must know about one architecture in transformers.

    Attributes:
        name: What messages call the family.
        multimodal_type: The model type of its multimodal checkpoints, if it has any.
        blocks: The decoder's attribute that lists its blocks.
        final_norm: The decoder's attribute for the norm after the last block.
        learned_positions: The decoder's attribute for a table of positions, if it adds one to its
            embeddings in place of rotating queries and keys.
        slides: Whether its blocks heed a sliding window in the config.
        rotary_per_kind: Whether sliding and full blocks have different rotary tables.
        carries: Whether a token carries more than one residual stream from block to block. See
            wide_states.py.
        skips_towers: Whether a multimodal checkpoint's text decoder is loaded alone, because its
            other parts need packages of their own.
        fusable: Whether `FusedBlock` computes what its blocks do.
    """

    name: str
    multimodal_type: str | None = None
    blocks: str = "layers"
    final_norm: str = "norm"
    learned_positions: str | None = None
    slides: bool = False
    rotary_per_kind: bool = False
    carries: bool = False
    skips_towers: bool = False
    fusable: bool = False


# The keys are the model types of the text decoders.
FAMILIES = {
    "gemma3_text": Family(
        "Gemma 3", multimodal_type="gemma3", slides=True, rotary_per_kind=True, fusable=True
    ),
    "gemma3n_text": Family(
        "Gemma 3n",
        multimodal_type="gemma3n",
        slides=True,
        rotary_per_kind=True,
        carries=True,
        skips_towers=True,
    ),
    "gemma4_text": Family(
        "Gemma 4", multimodal_type="gemma4", slides=True, rotary_per_kind=True, carries=True
    ),
    "gemma4_unified_text": Family(
        "Gemma 4", multimodal_type="gemma4_unified", slides=True, rotary_per_kind=True, carries=True
    ),
    "gemma2": Family("Gemma 2", slides=True),
    "llama": Family("Llama", fusable=True),
    "qwen3": Family("Qwen 3", slides=True, fusable=True),
    "qwen2": Family("Qwen 2 and 2.5", slides=True, fusable=True),
    "mistral": Family("Mistral", multimodal_type="mistral3", slides=True, fusable=True),
    "olmo2": Family("OLMo 2"),
    "olmo3": Family("OLMo 3", slides=True, rotary_per_kind=True),
    "smollm3": Family("SmolLM3", slides=True),
    "phi3": Family("Phi-3 and 4", slides=True),
    "granite": Family("Granite"),
    "granitemoe": Family("Granite"),
    "granitemoehybrid": Family("Granite"),
    "qwen3_moe": Family("Qwen3-MoE", slides=True),
    "mixtral": Family("Mixtral", slides=True),
    "gpt_oss": Family("gpt-oss", slides=True),
    "gpt2": Family("GPT-2", blocks="h", final_norm="ln_f", learned_positions="wpe"),
    "ministral3": Family("Ministral 3", multimodal_type="mistral3", slides=True),
    "phi": Family("Phi-2", final_norm="final_layernorm"),
    "gpt_neox": Family("Pythia", final_norm="final_layer_norm"),
}


def parse_config(raw: dict[str, Any]) -> PreTrainedConfig:
    """Turn the content of a config.json into a config, or refuse a model that the engine can't run.

    Only transformers' own classes are used, whatever code the checkpoint points to.
    """
    _check_has_no_recurrent_state(raw)
    _check_architecture(raw)
    if is_natively_in_4_bits(raw):
        raw = {name: value for name, value in raw.items() if name != "quantization_config"}
    if raw.get("quantization_config") or raw.get("quantization"):
        raise InputError(f"Quantized checkpoints are not supported. {USE_THE_ORIGINAL}")
    if raw.get("use_bidirectional_attention") not in (None, False, "vision"):
        raise InputError(
            "This checkpoint is an encoder: recirculation needs a causal language model."
        )
    try:
        config: PreTrainedConfig = transformers.CONFIG_MAPPING[raw["model_type"]].from_dict(raw)
    except Exception as error:  # Several libraries validate it, each with errors of its own.
        raise InputError(f"The model's config.json is not valid: {error}") from error
    _check_long_text_options(config.get_text_config())
    return config


def is_natively_in_4_bits(raw: dict[str, Any]) -> bool:
    """Say whether this is gpt-oss as it was trained. Its 4 bits are then no copy's rounding."""
    quantization = raw.get("quantization_config") or {}
    return raw.get("model_type") == "gpt_oss" and quantization.get("quant_method") == "mxfp4"


def _check_has_no_recurrent_state(raw: dict[str, Any]) -> None:
    text = raw.get("text_config") or raw
    has_recurrent_blocks = _RECURRENT_BLOCKS.intersection(text.get("layer_types") or ())
    if has_recurrent_blocks or text.get("model_type") in _RECURRENT_FAMILIES:
        raise InputError(
            "This model is a hybrid: some of its blocks keep a recurrent state in place of keys "
            "and values. A second pass would have to wind that state back, which the engine can't."
        )


def _check_architecture(raw: dict[str, Any]) -> None:
    outer_type = raw.get("model_type")
    inner_type = (raw.get("text_config") or {}).get("model_type", outer_type)
    for text_type, family in FAMILIES.items():
        if outer_type == text_type:
            return
        is_multimodal = outer_type is not None and outer_type == family.multimodal_type
        if is_multimodal and inner_type in (outer_type, text_type):
            return
    architecture = outer_type if inner_type == outer_type else f"{outer_type} around {inner_type}"
    supported = ", ".join(dict.fromkeys(family.name for family in FAMILIES.values()))
    raise InputError(
        f"The architecture {architecture!r} is not supported. "
        f"The supported families are {supported}."
    )


def _check_long_text_options(config: PreTrainedConfig) -> None:
    """Refuse unsupported options that take effect only on long texts.

    Loading compares our logits with those of transformers, but on too few tokens to show these.
    """
    layer_types = set(getattr(config, "layer_types", None) or ())
    if layer_types and config.model_type in ("mistral", "ministral3") and config.sliding_window:
        raise InputError(
            "This model's config has layer_types and a sliding window, which its family doesn't "
            "combine."
        )
    unknown = layer_types - {SLIDING, _FULL}
    if unknown:
        raise InputError(f"This model has a kind of block that the engine lacks: {min(unknown)}.")


def family_of(config: PreTrainedConfig) -> Family:
    return FAMILIES[config.get_text_config().model_type]


def part_to_load(config: PreTrainedConfig) -> PreTrainedConfig:
    """Return the config of as much of a checkpoint as is loaded."""
    return config.get_text_config() if family_of(config).skips_towers else config


def auto_class(config: PreTrainedConfig) -> Any:
    """Return the class of transformers that builds a model from this config."""
    if config.model_type in FAMILIES:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModelForImageTextToText


def context_length(config: PreTrainedConfig) -> int:
    """Return the most tokens that a decoder reads at once.

    Beyond its original length, "longrope" turns every position another way, the cached ones too.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return int(config.max_position_embeddings)


def residual_width(config: PreTrainedConfig) -> int:
    """Return the width of what a loop mixes. Gemma 3n has several streams, which count as one."""
    return int(config.hidden_size * getattr(config, "altup_num_inputs", 1))


def has_experts(config: PreTrainedConfig) -> bool:
    return bool(getattr(config, "num_local_experts", 0) or getattr(config, "num_experts", 0))


def key_heads(config: PreTrainedConfig, layer: int) -> tuple[int, int]:
    """Return how many key heads a decoder's block has, and their width."""
    if config.is_heterogeneous:
        config = config.per_layer_config[layer]
    heads = config.num_attention_heads
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return int(getattr(config, "num_key_value_heads", None) or heads), int(head_width)


def slot_width(config: PreTrainedConfig) -> int:
    """Return how many numbers one token's keys and values take, over all blocks of a decoder."""
    shapes = [key_heads(config, layer) for layer in range(config.num_hidden_layers)]
    return sum(2 * heads * head_width for heads, head_width in shapes)
