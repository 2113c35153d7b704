"""A Gemma 3, Llama, Qwen or Mistral block in float32, with four matrix products, not seven."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from recirc_core.engine.attention import KVCache, View
from recirc_core.models.cpu.layers import FusedNorm, gelu_tanh
from recirc_core.models.cpu.linear import PackedLinear, pack

Layer = Callable[[Tensor], Tensor]


class FusedBlock(nn.Module):
    """Computes transformers' block, with one product for q, k and v and one for gate and up.

    Its layers are kept as bare functions, since calling a module costs as much as a small operator.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        attention = block.self_attn
        mlp = block.mlp
        self.head_width = attention.head_dim
        self.scale = attention.scaling
        self.heads = attention.q_proj.out_features // self.head_width
        self.key_heads = attention.k_proj.out_features // self.head_width
        # A rotation swaps the two halves of a head, and negates the one that then comes first.
        signs = torch.tensor([-1.0, 1.0], dtype=torch.float32)
        self.rotation_signs = signs.repeat_interleave(self.head_width // 2)

        # This list lets `modules()` find the layers whose functions are kept below.
        self.linears = nn.ModuleList()
        self.query_key_value = self._add_linear(
            attention.q_proj, attention.k_proj, attention.v_proj
        )
        self.output = self._add_linear(attention.o_proj)
        self.gate_up = self._add_linear(mlp.gate_proj, mlp.up_proj)
        self.down = self._add_linear(mlp.down_proj)
        is_gelu_tanh = type(mlp.act_fn).__name__ == "GELUTanh"
        self.activation = gelu_tanh if is_gelu_tanh else mlp.act_fn.forward

        self.head_norm = self._norm_of_heads(attention)
        self.norm_before_attention = _norm(block.input_layernorm)
        if hasattr(block, "pre_feedforward_layernorm"):
            # Gemma has a norm on either side of both its attention and its MLP.
            self.norm_after_attention = _norm(block.post_attention_layernorm)
            self.norm_before_mlp = _norm(block.pre_feedforward_layernorm)
            self.norm_after_mlp = _norm(block.post_feedforward_layernorm)
        else:
            self.norm_after_attention = _identity
            self.norm_before_mlp = _norm(block.post_attention_layernorm)
            self.norm_after_mlp = _identity

    def _add_linear(self, *stock_linears: Any) -> Layer:
        linear = _pack_together(*stock_linears)
        self.linears.append(linear)
        return linear.forward

    def _norm_of_heads(self, attention: Any) -> Layer:
        """Return one norm for all query and key heads, if the family has norms there."""
        if getattr(attention, "q_norm", None) is None:
            return _identity
        query_norms = [attention.q_norm] * self.heads
        key_norms = [attention.k_norm] * self.key_heads
        return _norm(*query_norms, *key_norms)

    def forward(
        self,
        hidden: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        recirculation: tuple[int, View, KVCache | None],
        skip: int,
    ) -> Tensor:
        """Take states [batch, rows, width] through the block.

        A row is one pass of one token. `recirculation` holds the block's index, which keys the rows
        may attend to, and the cache. The first `skip` rows only leave their keys and values, and
        are missing from the output.
        """
        block_index, view, cache = recirculation
        queries, keys, values = self._queries_keys_values(hidden, position_embeddings)
        if cache is not None:
            keys, values = cache.write(block_index, view.slots, keys, values)
        if skip == hidden.shape[1]:
            return hidden[:, :0]
        if skip:
            hidden = hidden[:, skip:]
            queries = queries[:, :, skip:]
            view = view.without_first(skip)

        attended = view.attend(queries, keys, values, self.scale).flatten(2)
        hidden = hidden + self.norm_after_attention(self.output(attended))

        gate, up = self.gate_up(self.norm_before_mlp(hidden)).chunk(2, dim=-1)
        gated = self.activation(gate).mul_(up)
        return hidden + self.norm_after_mlp(self.down(gated))

    def _queries_keys_values(
        self, hidden: Tensor, position_embeddings: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return all three as [batch, heads, rows, head width], with queries and keys rotated."""
        batch, rows, _ = hidden.shape
        projected = self.query_key_value(self.norm_before_attention(hidden))
        by_head = projected.view(batch, rows, -1, self.head_width)
        # Queries and keys stay in one tensor, so that they share the norm's and rotation's calls.
        queries_keys, values = by_head.split((self.heads + self.key_heads, self.key_heads), dim=2)
        queries_keys = self.head_norm(queries_keys).transpose(1, 2)

        cos, sin = (table[:, None] for table in position_embeddings)
        rotated = queries_keys.roll(self.head_width // 2, dims=-1) * (sin * self.rotation_signs)
        rotated.addcmul_(queries_keys, cos)
        queries, keys = rotated.split((self.heads, self.key_heads), dim=1)
        return queries, keys, values.transpose(1, 2)


def _pack_together(*linears: Any) -> PackedLinear:
    """Join linear layers that have the same input into one, whose output is all of theirs."""
    weight = torch.cat([linear.weight for linear in linears])
    bias = None
    if linears[0].bias is not None:
        bias = torch.cat([linear.bias for linear in linears])
    return pack(weight, bias, torch.float32)


def _norm(*stock_norms: nn.Module) -> Layer:
    return FusedNorm.from_stock(*stock_norms).forward


def _identity(rows: Tensor) -> Tensor:
    return rows
