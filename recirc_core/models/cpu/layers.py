"""Replacements for the layers around the matrix products: norm, GELU and attention.

A *stock* layer is the one that is replaced.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from recirc_core.engine.attention import stock_attention
from recirc_core.models.cpu.linear import onednn_product

# Below this many rows, oneDNN's set-up costs more than its kernels save in attention.
ATTENTION_MIN_ROWS = 128
# oneDNN keeps a kernel for every shape that it has met. One for each length of a long text would
# pin 0.8 GiB of heap, so the keys are taken in tiles of this size.
_KEYS_AT_ONCE = 1024
# GELU's approximation is x * sigmoid(x * (linear + cubic * x**2)).
_GELU_LINEAR = torch.tensor(2 * math.sqrt(2 / math.pi), dtype=torch.float32)
_GELU_CUBIC = 0.044715 * float(_GELU_LINEAR)
# Beside a vector whose entries are this large, a norm's epsilon rounds away.
_LARGE_ENTRY = 1024.0


class FusedNorm(nn.Module):
    """RMS norm in float32, with one temporary as large as its input where the stock one has three.

    It computes x / sqrt(mean(x²) + epsilon) as sqrt(width) * x / hypot(|x|, sqrt(width * epsilon)).
    """

    def __init__(self, gain: Tensor, epsilon: float) -> None:
        super().__init__()
        width = gain.shape[-1]
        self.gain = gain * width**0.5
        self.least_length = torch.tensor(width * epsilon, dtype=torch.float32).sqrt()

    @classmethod
    def from_stock(cls, *norms: Any) -> "FusedNorm":
        """Replace one stock norm, or several at once for rows of the shape [..., norms, width]."""
        # Families store the gain differently, but each norm returns it for a large constant vector.
        gains = [
            norm(torch.full(norm.weight.shape, _LARGE_ENTRY, dtype=torch.float32)) for norm in norms
        ]
        epsilon = getattr(norms[0], "eps", None) or norms[0].variance_epsilon
        return cls(torch.stack(gains).squeeze(0), epsilon)

    def forward(self, rows: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
        return (rows / torch.hypot(length, self.least_length)).mul_(self.gain)


def gelu_tanh(rows: Tensor) -> Tensor:
    """Compute GELU's tanh approximation, by 1 + tanh(u) = 2 sigmoid(2u).

    torch's tanh takes four times as long as its sigmoid.
    """
    if rows.requires_grad:  # The steps below work in place, which autograd can't follow.
        return nn.functional.gelu(rows, approximate="tanh")
    polynomial = torch.addcmul(_GELU_LINEAR, rows, rows, value=_GELU_CUBIC).mul_(rows)
    return polynomial.sigmoid_().mul_(rows)


def onednn_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float
) -> Tensor:
    """Do what `stock_attention` does, with oneDNN's matrix products where those are faster."""
    few_rows = query.shape[2] < ATTENTION_MIN_ROWS
    is_padded = mask.ndim > 2
    if few_rows or is_padded or query.requires_grad or query.dtype != torch.float32:
        return stock_attention(query, keys, values, mask, scale)
    # Flattening joins the batch and the heads into one dimension.
    heads = zip(
        (query * scale).flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), strict=True
    )
    outputs = [_attend_one_head(*head, mask=mask) for head in heads]
    return torch.stack(outputs).view(query.shape)


def _attend_one_head(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Attend from scaled queries [rows, head width] to keys and values [slots, head width]."""
    # On strided operands oneDNN drops to a reference loop, which is a thousand times slower.
    queries = queries.contiguous()
    keys = keys.contiguous()
    values = values.contiguous()
    tiles = [slice(start, start + _KEYS_AT_ONCE) for start in range(0, len(keys), _KEYS_AT_ONCE)]

    scores = torch.empty_like(mask)
    for tile in tiles:
        torch.add(onednn_product(queries, keys[tile]), mask[:, tile], out=scores[:, tile])
    probabilities = torch.softmax(scores, dim=-1, out=scores)

    def weighted_values(tile: slice) -> Tensor:
        return onednn_product(probabilities[:, tile].contiguous(), values[tile].T)

    output = weighted_values(tiles[0])
    for tile in tiles[1:]:
        output.add_(weighted_values(tile))
    return output
