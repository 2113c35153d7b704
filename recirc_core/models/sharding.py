"""A model that accelerate has laid over several GPUs.

The engine still sees one device, since each block, the embedding and the final norm send their
output back to it.
"""

from dataclasses import replace
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_submodules
from accelerate.utils import send_to_device
from torch import Tensor, nn

from recirc_core.engine import Stack
from recirc_core.errors import InputError


class RemotePart(nn.Module):
    """Runs a part of the model where its weights are, and returns the output to the engine."""

    def __init__(self, part: nn.Module, engine_device: torch.device) -> None:
        super().__init__()
        self.engine_device = engine_device
        self.device = next(part.parameters()).device
        # A part may be made of layers that accelerate has laid on different devices.
        self.part = part.to(self.device)

    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        arguments = send_to_device(arguments, self.device)
        options = send_to_device(options, self.device)
        output: Tensor = self.part(*arguments, **options)
        return output.to(self.engine_device)


def route_between_devices(stock: nn.Module, stack: Stack) -> Stack:
    """Return the stack with our own routing between devices in place of accelerate's hooks.

    `stock` is the transformers model that accelerate has placed, and `stack` holds its blocks.
    The engine's device is that of the projection onto the vocabulary, so logits never travel.
    """
    devices = set(getattr(stock, "hf_device_map", {}).values())
    if devices & {"cpu", "disk"}:
        raise InputError(
            "The model doesn't fit the GPUs' free memory. Choose a smaller one, or bfloat16."
        )
    remove_hook_from_submodules(stock)
    return replace(
        stack,
        embed=RemotePart(stack.embed, stack.device),
        blocks=[RemotePart(block, stack.device) for block in stack.blocks],
        lm_head=replace(stack.lm_head, norm=RemotePart(stack.lm_head.norm, stack.device)),
        spread=True,
    )
