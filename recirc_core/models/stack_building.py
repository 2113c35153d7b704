"""Taking a transformers model apart into the `Stack` that the engine runs."""

from functools import partial
from typing import Any

import transformers
from torch import Tensor, nn

from recirc_core.engine import Stack
from recirc_core.engine.attention import attend
from recirc_core.engine.lm_head import LMHead
from recirc_core.engine.stack import BlockKind
from recirc_core.models import families
from recirc_core.models.embedding import Embedding
from recirc_core.models.families import SLIDING, Family
from recirc_core.models.wide_states import StateLayout, WideBlock, WideReadout

# On a CPU, the logits of one slice of the vocabulary should fit the processor's cache. A GPU does
# best with the whole vocabulary at once.
CPU_VOCABULARY_SLICE = 8192
# The blocks of a model whose attention implementation has this name call the engine's `attend`.
_ATTENTION_NAME = "recirculation"


def build_stack(model: Any) -> Stack:
    """Take over a transformers model's text decoder. Its blocks then run only in the engine."""
    model.eval().requires_grad_(False)
    # Only this way of running experts can be given wider arithmetic than their weights.
    model.set_experts_implementation("eager")
    decoder = model.get_decoder()
    config = decoder.config
    transformers.AttentionInterface.register(_ATTENTION_NAME, attend)
    config._attn_implementation = _ATTENTION_NAME
    family = families.family_of(config)

    blocks = list(getattr(decoder, family.blocks))
    final_norm = getattr(decoder, family.final_norm)
    state_width = families.residual_width(config)
    for block in blocks:
        _replace_conv1d_layers(block)
    if family.learned_positions:
        blocks[0] = _WithLearnedPositions(getattr(decoder, family.learned_positions), blocks[0])
    if family.carries:
        layout = StateLayout(config)
        blocks = [WideBlock(decoder, layer, layout) for layer in range(len(blocks))]
        final_norm = WideReadout(decoder, layout)
        state_width = layout.width

    head = model.get_output_embeddings()
    lm_head = LMHead(
        norm=final_norm,
        projections=_vocabulary_slices(head),
        softcap=getattr(config, "final_logit_softcapping", None),
        divisor=getattr(config, "logits_scaling", 1),
    )
    return Stack(
        embed=Embedding.of_decoder(decoder),
        blocks=blocks,
        kinds=_block_kinds(decoder, family, depth=len(blocks)),
        lm_head=lm_head,
        width=families.residual_width(config),
        state_width=state_width,
        slot_width=families.slot_width(config),
        device=head.weight.device,
        dtype=head.weight.dtype,
        has_experts=families.has_experts(config),
    )


def _block_kinds(decoder: Any, family: Family, depth: int) -> list[BlockKind]:
    """Return each block's window and rotary table. Blocks of one type share one `BlockKind`."""
    config = decoder.config
    sliding_window = getattr(config, "sliding_window", None) if family.slides else None
    layer_types = getattr(config, "layer_types", None) or [SLIDING] * depth
    kinds = {}
    for layer_type in set(layer_types):
        window = sliding_window if layer_type == SLIDING else None
        key_heads, _ = families.key_heads(config, layer_types.index(layer_type))
        queries_per_key = config.num_attention_heads // key_heads
        rotary = _rotary_table(decoder, family, layer_type)
        kinds[layer_type] = BlockKind(window, queries_per_key, rotary)
    return [kinds[layer_type] for layer_type in layer_types]


def _rotary_table(decoder: Any, family: Family, layer_type: str) -> Any:
    """Return the function that gives this type of block the cosines and sines for its positions."""
    if family.learned_positions:
        return _no_rotation
    rotary = decoder.rotary_emb
    _freeze_dynamic_table(rotary)
    if family.rotary_per_kind:
        return partial(rotary, layer_type=layer_type)
    return rotary


def _no_rotation(hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Stand in for a rotary table, for blocks that ignore what it returns."""
    return hidden, hidden


def _freeze_dynamic_table(rotary: Any) -> None:
    """Turn a dynamic rotary table into a fixed one.

    A dynamic table changes only beyond `context_length`, and no text that long is let in. Yet it
    reads the positions on the host at each call, which stalls a GPU and can't be part of a graph.
    """

    def fixed(rope_type: str) -> str:
        return "default" if rope_type in ("dynamic", "longrope") else rope_type

    if isinstance(rotary.rope_type, dict):
        rotary.rope_type = {kind: fixed(rope_type) for kind, rope_type in rotary.rope_type.items()}
    else:
        rotary.rope_type = fixed(rotary.rope_type)


class _WithLearnedPositions(nn.Module):
    """The first block, with learned positions added to its input.

    A token's second pass starts above this block, so the positions are never added twice.
    """

    def __init__(self, positions: nn.Module, block: nn.Module) -> None:
        super().__init__()
        self.positions = positions
        self.block = block

    def forward(self, hidden: Tensor, position_ids: Tensor, **options: Any) -> Tensor:
        output: Tensor = self.block(hidden + self.positions(position_ids), **options)
        return output


def _replace_conv1d_layers(module: nn.Module) -> None:
    """Replace GPT-2's `Conv1D`, a linear layer with a transposed weight, by `nn.Linear`."""
    for name, child in module.named_children():
        if isinstance(child, transformers.Conv1D):
            setattr(module, name, _frozen_linear(child.weight.T.contiguous(), child.bias))
        else:
            _replace_conv1d_layers(child)


def _vocabulary_slices(head: nn.Linear) -> list[nn.Module]:
    """Split the projection onto the vocabulary into linear layers that share its memory."""
    on_cpu = head.weight.device.type == "cpu"
    width = CPU_VOCABULARY_SLICE if on_cpu else head.out_features
    slices = []
    for start in range(0, head.out_features, width):
        tokens = slice(start, start + width)
        bias = None if head.bias is None else head.bias[tokens]
        slices.append(_frozen_linear(head.weight[tokens], bias))
    return slices


def _frozen_linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
    """Wrap existing tensors in a linear layer, without allocating any."""
    out_features, in_features = weight.shape
    linear = nn.Linear(in_features, out_features, bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias, requires_grad=False)
    return linear
