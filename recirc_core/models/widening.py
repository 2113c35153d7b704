"""Float32 arithmetic on weights that are stored in 16 bits.

Each weight is widened as it is used, so none is kept in memory twice.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from recirc_core.models.embedding import Embedding
from recirc_core.models.model import Model
from recirc_core.models.sharding import RemotePart

_ROWS_WIDENED_AT_ONCE = 8192


def widened(model: Model) -> Model:
    """Return a twin of the model that reads texts in float32, and shares the model's weights.

    It is for scoring only: decoding would replay the model's CUDA graphs, which are in the model's
    own dtype. Making the twin does no work on the device.
    """
    stack = model.stack
    lm_head = replace(
        stack.lm_head,
        norm=_InFloat32(stack.lm_head.norm),
        projections=[_InFloat32(projection) for projection in stack.lm_head.projections],
    )
    twin = copy.copy(model)
    twin.stack = replace(
        stack,
        embed=_embedding_in_float32(stack.embed),
        blocks=[_InFloat32(block) for block in stack.blocks],
        lm_head=lm_head,
        dtype=torch.float32,
    )
    return twin


def _embedding_in_float32(embed: nn.Module) -> nn.Module:
    # In a model that is spread over several GPUs, the table may lie on another device.
    if isinstance(embed, RemotePart):
        return RemotePart(_embedding_in_float32(embed.part), embed.engine_device)
    assert isinstance(embed, Embedding)
    return embed.in_dtype(torch.float32)


class _InFloat32(nn.Module):
    """Runs a part of the model under `Widening`.

    The mode is entered for each call, since a job may pause between two calls and go on in another
    thread.
    """

    def __init__(self, part: nn.Module) -> None:
        super().__init__()
        self.part = part

    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        with Widening(torch.float32):
            output: Tensor = self.part(*arguments, **options)
        return output


class Widening(TorchFunctionMode):
    """A context that converts weights to `dtype` for the operators that refuse mixed dtypes.

    All other operators promote their arguments by themselves.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.linear:
            weight = args[1]
            if weight.dtype != self.dtype:
                return self._linear(*args, **kwargs)
        if func is Tensor.matmul:  # An expert's weight is a slice, and so is no `Parameter`.
            inputs, weight = args
            return func(inputs, weight.to(inputs.dtype))
        if func in (torch.addmm, nn.functional.layer_norm, Tensor.type_as):
            args = [self._widen_if_weight(argument) for argument in args]
            kwargs = {name: self._widen_if_weight(argument) for name, argument in kwargs.items()}
        return func(*args, **kwargs)

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Apply a linear layer in slices, so that a large weight is never widened all at once."""
        outputs = [
            nn.functional.linear(inputs, weight_slice.to(self.dtype))
            for weight_slice in weight.split(_ROWS_WIDENED_AT_ONCE)
        ]
        output = torch.cat(outputs, dim=-1)
        return output if bias is None else output + bias

    def _widen_if_weight(self, argument: Any) -> Any:
        return argument.to(self.dtype) if isinstance(argument, nn.Parameter) else argument
