"""How much memory a model needs, worked out from its config before anything is downloaded."""

import copy
from typing import Any

import torch
from accelerate import init_empty_weights
from accelerate.utils import compute_module_sizes
from transformers import PreTrainedConfig

from recirc_core.engine.lm_head import ROWS_AT_ONCE
from recirc_core.models.families import auto_class, part_to_load, slot_width
from recirc_core.models.stack_building import CPU_VOCABULARY_SLICE

# These three are allowances, not measurements.
# The KV cache must hold 1,024 tokens for both the plain and the recirculated model, with two slots
# for each token.
_WORKING_SLOTS = 4096
# The head holds the logits, their log-softmax and a gradient.
_COPIES_OF_LOGITS = 3
_ACTIVATION_BYTES = 256 * 2**20


def skeleton_of(config: PreTrainedConfig) -> Any:
    """Return the model in float32, with weights that take no memory."""
    config = part_to_load(config)
    with init_empty_weights(include_buffers=True):
        skeleton = auto_class(config).from_config(
            copy.deepcopy(config), dtype=torch.float32, trust_remote_code=False
        )
    skeleton.tie_weights()
    return skeleton


def float32_bytes(config: PreTrainedConfig) -> int:
    """Return the size of the model's weights in float32."""
    sizes_by_module = compute_module_sizes(skeleton_of(config))
    return int(sizes_by_module[""])  # The empty name is that of the whole model.


def logit_bytes(vocabulary: int) -> int:
    """Return the bytes that the LM head holds while it scores `ROWS_AT_ONCE` tokens."""
    return _COPIES_OF_LOGITS * ROWS_AT_ONCE * vocabulary * torch.float32.itemsize


def working_bytes(config: PreTrainedConfig, device: torch.device) -> int:
    """Return the bytes that must stay free beside the weights, for a usual comparison or score."""
    text_config = config.get_text_config()
    vocabulary: int = text_config.vocab_size
    if device.type == "cpu":
        vocabulary = min(vocabulary, CPU_VOCABULARY_SLICE)
    cache_bytes = _WORKING_SLOTS * slot_width(text_config) * torch.float32.itemsize
    return cache_bytes + logit_bytes(vocabulary) + _ACTIVATION_BYTES
