"""Faster CPU kernels: weights packed ahead for oneDNN, with neighbouring operations fused.

The operators are private to torch, so they are tried against the stock ones before a model is given any.
"""

import copy
import dataclasses
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from recirc_core.engine import Stack
from recirc_core.engine.attention import stock_attention
from recirc_core.jobs import Steps

_ONEDNN = torch.ops.mkldnn
_TYPICAL_ROWS, _ROWS_COPIED_AT_ONCE = 128, 16_384
# oneDNN's name and variant for the activations that it can apply as it writes a product.
_FUSED_ACTIVATIONS = {"GELUTanh": ("gelu", "tanh"), "SiLUActivation": ("swish", "")}
# Below this many rows, oneDNN's set-up costs more than its kernels save in attention.
_ATTENTION_MIN_ROWS = 128


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None, then: tuple[str, str] = ("none", "")) -> Tensor:
    output: Tensor = _ONEDNN._linear_pointwise.default(rows, weight, bias, then[0], [], then[1])
    return output


class _PackedProduct(torch.autograd.Function):
    """The backward pass that packed weights lack. They are frozen, so only the input gets a gradient."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient.contiguous(), context.weight.to_dense().T), None, None


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed: Tensor = _ONEDNN._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self.bias = None if linear.bias is None else linear.bias.detach().clone()
        self.out_features = linear.out_features

    @property
    def weight(self) -> Tensor:
        return self.packed.to_dense()

    def forward(self, rows: Tensor) -> Tensor:
        if rows.requires_grad:
            output: Tensor = _PackedProduct.apply(rows, self.packed, self.bias)
            return output
        return _product(rows, self.packed, self.bias)


class PackedGatedMLP(nn.Module):
    """down(activation(gate(x)) * up(x)) as three kernels instead of five."""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate, self.up, self.down = map(PackedLinear, (mlp.gate_proj, mlp.up_proj, mlp.down_proj))
        self.activation = mlp.act_fn
        self.fused_activation = _FUSED_ACTIVATIONS[type(mlp.act_fn).__name__]

    def forward(self, rows: Tensor) -> Tensor:
        if rows.requires_grad:
            inner = self.activation(self.gate(rows)) * self.up(rows)
        else:
            gate = _product(rows, self.gate.packed, self.gate.bias, self.fused_activation)
            inner = _ONEDNN._linear_pointwise.binary(rows, gate, self.up.packed, self.up.bias, "mul")
        return self.down.forward(inner)


class FusedNorm(nn.Module):
    """RMS norm in float32 with one temporary as large as its input, where the stock one makes three."""

    def __init__(self, gain: Tensor, epsilon: float) -> None:
        super().__init__()
        self.gain, self.floor = gain * len(gain) ** 0.5, torch.tensor(len(gain) * epsilon).sqrt()

    def forward(self, rows: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
        return (rows / torch.hypot(length, self.floor)).mul_(self.gain)


def onednn_attention(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if query.shape[2] < _ATTENTION_MIN_ROWS or query.requires_grad or query.dtype != torch.float32:
        return stock_attention(query, keys, values, mask, scale)
    # On strided operands oneDNN drops to a reference loop, a thousand times slower.
    heads = zip(*(map(Tensor.contiguous, each.flatten(0, 1)) for each in (query * scale, keys, values)), strict=True)
    outputs = [_product(_product(q, k).add_(mask).softmax(-1), v.T) for q, k, v in heads]
    return torch.stack(outputs).view(query.shape)


def _packed(module: nn.Module) -> nn.Module:
    if type(module) is nn.Linear:
        return PackedLinear(module)
    if hasattr(module, "gate_proj") and type(module.act_fn).__name__ in _FUSED_ACTIVATIONS:
        return PackedGatedMLP(module)
    if type(module).__name__.endswith("RMSNorm") and (weight := module.get_parameter("weight")).dtype == torch.float32:
        # Families store the gain differently. On a long vector the norm shows it, free of epsilon.
        epsilon = vars(module).get("eps") or vars(module)["variance_epsilon"]
        return FusedNorm(module(torch.full_like(weight, 1024.0)), epsilon)
    for name, child in module.named_children():
        setattr(module, name, _packed(child))
    return module


def _kernels_agree(stack: Stack) -> bool:
    """Run a block of this very model both ways, at the sizes of a decoding step and of a chunk."""
    stock = dataclasses.replace(stack, blocks=stack.blocks[:1])
    tuned = dataclasses.replace(stock, blocks=[_packed(copy.deepcopy(stack.blocks[0]))], attention=onednn_attention)
    tolerance = 1e-4 if stack.dtype == torch.float32 else 3e-2
    for count in (2, _ATTENTION_MIN_ROWS):
        hidden = stack.embed(torch.arange(count)[None] % len(stack.embed.get_parameter("weight")))
        expected, actual = (each.block(0, hidden, each.rows(0, count), None).float() for each in (stock, tuned))
        if not (actual - expected).norm() <= tolerance * expected.norm():
            return False
    return True


def tune_for_cpu(stack: Stack) -> Steps[Stack]:
    """The stack with packed weights in place of its own, or unchanged where the fast kernels can't be trusted."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.mkldnn.enabled:
        return stack
    try:
        problem = None if _kernels_agree(stack) else "they disagree with the stock kernels"
    except (AttributeError, RuntimeError, TypeError) as error:
        problem = str(error)
    if problem:
        warnings.warn(f"Using torch's stock CPU kernels, since oneDNN's failed their check: {problem}", stacklevel=2)
        return stack
    parts = []
    for part in [*stack.blocks, *stack.lm_head.projections]:
        parts.append(_packed(part))
        yield 0
    blocks, projections = parts[: stack.depth], parts[stack.depth :]
    # What is left unpacked may be a view of the mapped checkpoint, and would keep the whole file in memory.
    for weight in nn.ModuleList([stack.embed, *blocks, stack.lm_head.norm]).parameters():
        copied = torch.empty_like(weight.data)
        for target, part in zip(
            copied.split(_ROWS_COPIED_AT_ONCE), weight.data.split(_ROWS_COPIED_AT_ONCE), strict=True
        ):
            target.copy_(part)
            yield 0
        weight.data = copied
    lm_head = dataclasses.replace(stack.lm_head, projections=projections)
    return dataclasses.replace(stack, blocks=blocks, lm_head=lm_head, attention=onednn_attention)
