"""Dividing work among the processes of `accelerate launch`. Alone, a process has all of it."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce
from torch import Tensor

Item = TypeVar("Item")


def in_team() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def size() -> int:
    return int(PartialState().num_processes) if in_team() else 1


def leads() -> bool:
    return not in_team() or bool(PartialState().is_main_process)


def own_share(items: Sequence[Item]) -> Sequence[Item]:
    return items[PartialState().process_index :: size()] if in_team() else items


def gathered(own: Sequence[Item]) -> list[Item]:
    """Every process's results, in the order that `own_share` dealt their work out."""
    if not in_team():
        return list(own)
    shares = gather_object([list(own)])
    return [share[turn] for turn in range(max(map(len, shares))) for share in shares if turn < len(share)]


def summed(tensor: Tensor) -> Tensor:
    total: Tensor = reduce(tensor, "sum") if in_team() else tensor
    return total
