"""What the engine is measured against: stock transformers, and the method done token by token."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from recirc_core.engine import KVCache, as_intervention
from recirc_core.models import Model
from recirc_core.settings import Recirculation


@torch.inference_mode()
def stock_losses(stock: Any, ids: list[int]) -> Tensor:
    """Return the loss of each token after the first, as a user of transformers would get it."""
    tokens = torch.tensor([ids], device=stock.device)
    logits = stock(tokens[:, :-1], use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), tokens[0, 1:], reduction="none")


def serial_step(
    model: Model, setting: Recirculation, capacity: int
) -> Callable[[Tensor, int], Tensor]:
    """Return the method at its most literal: a token's whole first pass, then its whole second.

    The function takes a token [1, 1] and its position, and returns the last block's output
    [1, width]. It runs on our kernels, with a cache of its own for `capacity` tokens.
    """
    stack = model.stack
    (mixer,) = model.prepare(as_intervention(setting)).mixers
    cache = KVCache(capacity)
    up_to_destination = range(setting.destination + 1)
    band = range(setting.destination + 1, setting.source + 1)
    above_source = range(setting.source + 1, stack.depth)
    above_destination = range(setting.destination + 1, stack.depth)

    def step(token: Tensor, position: int) -> Tensor:
        rows = stack.rows(position, 1)
        # These are the token's states at the destination layer and at the source layer.
        z_d = stack.run(up_to_destination, stack.embed(token), rows, cache)
        z_s = stack.run(band, z_d, rows, cache)
        output = stack.run(above_source, z_s, rows, cache)
        # The second pass only replaces the token's keys and values.
        mixed = mixer(z_d, stack.residual(z_s), rows.positions[0])
        stack.run(above_destination, mixed, rows, cache)
        return output[0]

    return step


def token_by_token(model: Model, ids: list[int], setting: Recirculation) -> Tensor:
    """Read a text with `serial_step`, and return the last block's output [tokens, width]."""
    step = serial_step(model, setting, capacity=len(ids))
    tokens = model.tensor(ids).split(1, dim=1)
    return torch.cat([step(token, position) for position, token in enumerate(tokens)])
