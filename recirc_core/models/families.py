"""The one place that knows how model families differ."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedConfig

from recirc_core.engine import Stack
from recirc_core.engine.attention import ATTENTION_NAME
from recirc_core.engine.lm_head import LMHead
from recirc_core.engine.stack import BlockKind
from recirc_core.errors import InputError

# On a CPU the logits of one slice should fit the processor's cache. A GPU does best with the whole vocabulary.
CPU_VOCABULARY_SLICE = 8192


@dataclass(frozen=True)
class Family:
    name: str
    wrapper: str | None = None  # the model type of its multimodal checkpoints
    final_norm: str = "norm"
    slides: bool = False  # whether its blocks heed a sliding window in the config
    rotary_per_kind: bool = False
    fusable: bool = False  # whether `FusedBlock` computes what its blocks do


# By the model type of the text decoder.
FAMILIES = {
    "gemma3_text": Family("Gemma 3", wrapper="gemma3", slides=True, rotary_per_kind=True, fusable=True),
    "llama": Family("Llama", fusable=True),
    "qwen3": Family("Qwen 3", slides=True, fusable=True),
    "ministral3": Family("Ministral 3", wrapper="mistral3", slides=True),
    "phi": Family("Phi-2", final_norm="final_layernorm"),
    "gpt_neox": Family("Pythia", final_norm="final_layer_norm"),
}


def _check_supported(config: dict[str, Any]) -> None:
    outer = config.get("model_type")
    inner = (config.get("text_config") or {}).get("model_type", outer)
    for text_type, family in FAMILIES.items():
        if outer == text_type or (outer is not None and outer == family.wrapper and inner in (outer, text_type)):
            if config.get("quantization_config"):
                raise InputError("Quantized checkpoints are not supported: use the bfloat16 or float32 one.")
            if config.get("use_bidirectional_attention"):
                raise InputError("This checkpoint is an encoder: recirculation needs a causal language model.")
            return
    found = outer if inner == outer else f"{outer} around {inner}"
    supported = ", ".join(family.name for family in FAMILIES.values())
    raise InputError(f"The architecture {found!r} is not supported. The supported families are {supported}.")


def parse_config(raw: dict[str, Any]) -> PreTrainedConfig:
    """Only transformers' own classes are used, whatever code the checkpoint points to."""
    _check_supported(raw)
    try:
        config: PreTrainedConfig = CONFIG_MAPPING[raw["model_type"]].from_dict(raw)
    except Exception as error:  # Configs are validated by several libraries, each with errors of its own.
        raise InputError(f"The model's config.json is not valid: {error}") from error
    return config


def auto_class(config: PreTrainedConfig) -> Any:
    return AutoModelForCausalLM if config.model_type in FAMILIES else AutoModelForImageTextToText


def build_stack(model: Any) -> Stack:
    """Take over a model's text decoder. From here on its blocks run only through the engine."""
    model.eval().requires_grad_(False)
    decoder = model.get_decoder()
    config = decoder.config
    config._attn_implementation = ATTENTION_NAME
    family = FAMILIES[config.model_type]

    window = getattr(config, "sliding_window", None) if family.slides else None
    kind_names = getattr(config, "layer_types", None) or ["sliding_attention"] * len(decoder.layers)
    kinds = {}
    for name in set(kind_names):
        rotary = partial(decoder.rotary_emb, layer_type=name) if family.rotary_per_kind else decoder.rotary_emb
        kinds[name] = BlockKind(window if name == "sliding_attention" else None, rotary)
    head, heads = model.get_output_embeddings(), config.num_attention_heads
    softcap = getattr(config, "final_logit_softcapping", None)
    return Stack(
        embed=decoder.get_input_embeddings(),
        blocks=list(decoder.layers),
        kinds=[kinds[name] for name in kind_names],
        lm_head=LMHead(getattr(decoder, family.final_norm), _slices(head), softcap),
        queries_per_key=heads // (getattr(config, "num_key_value_heads", None) or heads),
        device=head.weight.device,
        dtype=head.weight.dtype,
    )


def _slices(head: torch.nn.Linear) -> list[torch.nn.Module]:
    width = CPU_VOCABULARY_SLICE if head.weight.device.type == "cpu" else head.out_features
    slices: list[torch.nn.Module] = []
    for start in range(0, head.out_features, width):
        weight = head.weight[start : start + width]
        part = torch.nn.Linear(head.in_features, len(weight), bias=False, device="meta")
        part.weight = torch.nn.Parameter(weight, requires_grad=False)
        if head.bias is not None:
            part.bias = torch.nn.Parameter(head.bias[start : start + width], requires_grad=False)
        slices.append(part)
    return slices
