"""Giving a stack the faster kernels, once they have agreed with the stock ones on one block.

A stack is the engine's view of a model. The *stock* kernels are those that transformers runs.
"""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from recirc_core.engine import Stack
from recirc_core.jobs import Steps
from recirc_core.models.cpu.block import FusedBlock
from recirc_core.models.cpu.layers import ATTENTION_MIN_ROWS, FusedNorm, onednn_attention
from recirc_core.models.cpu.linear import PackedLinear, pack
from recirc_core.models.embedding import Embedding

_ROWS_COPIED_AT_ONCE = 16_384
_ROWS_IN_A_DECODING_STEP = 2
# These bound the relative error of a tuned block's output.
_FLOAT32_TOLERANCE = 1e-4
_BFLOAT16_TOLERANCE = 3e-2


def tune_for_cpu(stack: Stack, dtype: torch.dtype, fusable: bool) -> Steps[Stack]:
    """Return the stack with the faster kernels, or with the stock ones if the check fails.

    Its arithmetic is in `dtype`, however the weights are stored. They are converted one by one, and
    so are never all in memory in 32 bits. `fusable` says whether `FusedBlock` suits the family.
    """
    assert isinstance(stack.embed, Embedding)
    embed = stack.embed.in_dtype(dtype)
    final_norm = stack.lm_head.norm.to(dtype)
    stock_projections = stack.lm_head.projections
    stack = replace(stack, embed=embed, dtype=dtype)
    fused = fusable and dtype == torch.float32
    if not _kernels_work(stack, fused):
        nn.ModuleList([*stack.blocks, *stock_projections]).to(dtype)
        return stack

    blocks = []
    for block in stack.blocks:
        blocks.append(_tune_block(block, dtype, fused))
        yield 0

    # This compares addresses, so it must come before the embedding's weight is copied.
    tied = stock_projections[0].get_parameter("weight").data_ptr() == embed.weight.data_ptr()
    yield from _copy_weights(nn.ModuleList([embed, *blocks, final_norm]))
    projections = yield from _pack_projections(stock_projections, embed if tied else None, dtype)
    lm_head = replace(stack.lm_head, projections=projections)
    return replace(stack, blocks=blocks, lm_head=lm_head, attention=onednn_attention, fused=fused)


def _tune_block(block: nn.Module, dtype: torch.dtype, fused: bool) -> nn.Module:
    if fused:
        return FusedBlock(block)
    return _replace_layers(block, dtype).to(dtype)


def _replace_layers(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Return the module with our linear layers and RMS norms in place of the stock ones."""
    if type(module) is nn.Linear:
        return pack(module.weight, module.bias, dtype)
    is_norm_with_gain = type(module).__name__.endswith("RMSNorm") and hasattr(module, "weight")
    if is_norm_with_gain and dtype == torch.float32:
        return FusedNorm.from_stock(module)
    for name, child in module.named_children():
        setattr(module, name, _replace_layers(child, dtype))
    return module


def _pack_projections(
    projections: Sequence[Any], tied_embedding: Embedding | None, dtype: torch.dtype
) -> Steps[list[PackedLinear]]:
    """Pack the head's slices of the vocabulary. A tied head takes them from the embedding."""
    weights = [projection.weight for projection in projections]
    if tied_embedding is not None:
        slice_length = len(weights[0])
        weights = list(tied_embedding.weight.split(slice_length))
    packed = []
    for projection, weight in zip(projections, weights, strict=True):
        packed.append(pack(weight, projection.bias, dtype, kept_anyway=tied_embedding is not None))
        yield 0
    return packed


def _copy_weights(module: nn.Module) -> Steps[None]:
    """Give the module's unpacked weights memory of their own.

    They may be views of the mapped checkpoint, and would then keep the whole file in memory.
    """
    for weight in module.parameters():
        copied = torch.empty_like(weight.data)
        for start in range(0, len(copied), _ROWS_COPIED_AT_ONCE):
            rows = slice(start, start + _ROWS_COPIED_AT_ONCE)
            copied[rows].copy_(weight.data[rows])
            yield 0
        weight.data = copied


def _kernels_work(stack: Stack, fused: bool) -> bool:
    """Tell whether oneDNN is here and our kernels are right. Warn if they fail their check."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.mkldnn.enabled:
        return False
    try:
        if _kernels_agree(stack, fused):
            return True
        problem = "they disagree with the stock kernels"
    except (AttributeError, IndexError, RuntimeError, TypeError) as error:
        problem = str(error)
    warnings.warn(
        f"Using torch's stock CPU kernels, since the faster ones failed: {problem}", stacklevel=3
    )
    return False


def _kernels_agree(stack: Stack, fused: bool) -> bool:
    """Run this model's first block both ways, at the sizes of a decoding step and of a chunk."""
    stock_block = copy.deepcopy(stack.blocks[0]).to(stack.dtype)
    tuned_block = _tune_block(copy.deepcopy(stack.blocks[0]), stack.dtype, fused)
    stock = replace(stack, blocks=[stock_block])
    tuned = replace(stack, blocks=[tuned_block], attention=onednn_attention, fused=fused)
    tolerance = _FLOAT32_TOLERANCE if stack.dtype == torch.float32 else _BFLOAT16_TOLERANCE
    vocabulary = len(stack.embed.get_parameter("weight"))

    for count in (_ROWS_IN_A_DECODING_STEP, ATTENTION_MIN_ROWS):
        ids = torch.arange(count)[None] % vocabulary
        hidden = stack.embed(ids)
        expected = stock.block(0, hidden, stock.rows(0, count), cache=None).float()
        actual = tuned.block(0, hidden, tuned.rows(0, count), cache=None).float()
        # It is written this way round so that a NaN fails.
        is_close = (actual - expected).norm() <= tolerance * expected.norm()
        if not is_close:
            return False
    return True
