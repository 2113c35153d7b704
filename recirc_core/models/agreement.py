"""The check that our plain side computes what transformers does, so that no unforeseen option passes in silence."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from recirc_core.engine import Stack, plain_pass
from recirc_core.errors import InputError
from recirc_core.jobs import finish
from recirc_core.models.cpu.layers import Embedding

_TOKENS, _ROWS_WIDENED_AT_ONCE = 12, 8192
# On the logits' relative error. In bfloat16, rounding alone comes to a few percent.
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.15}


def probe_ids(stock: Any) -> Tensor:
    table = stock.get_input_embeddings().weight
    # From the start of the vocabulary, whose end may be untrained.
    ids = torch.randint(min(len(table), 20_000), (1, _TOKENS), generator=torch.Generator().manual_seed(0))
    return ids.to(table.device)


@torch.no_grad()
def reference_logits(stock: Any, dtype: torch.dtype) -> Tensor:
    """By transformers' plainest attention, in `dtype` whatever the weights are in."""
    stock.eval().set_attn_implementation("eager")
    embedded = Embedding(stock.get_input_embeddings(), dtype)(probe_ids(stock))
    with _Widening(dtype):
        logits: Tensor = stock(inputs_embeds=embedded, use_cache=False).logits[0]
    return logits.float().cpu()


@torch.inference_mode()
def check_agreement(stack: Stack, ids: Tensor, expected: Tensor, name: str) -> None:
    hidden = finish(plain_pass(stack, range(stack.depth), stack.embed(ids.to(stack.device))))
    if not agree(stack.lm_head.logits(hidden[0]).cpu(), expected, stack.dtype):
        raise InputError(
            f"{name} is refused: with recirculation off, our engine does not give the logits that transformers does. "
            "Its config may have an option that the engine lacks, or its weights may not be finite."
        )


def agree(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Apart from an offset, which changes no probability."""
    actual, expected = (each - each.mean(-1, keepdim=True) for each in (actual, expected))
    return bool((actual - expected).norm() <= _TOLERANCES.get(dtype, _TOLERANCES[torch.bfloat16]) * expected.norm())


class _Widening(TorchFunctionMode):
    """Widens each weight as it is used, so that the model is never in memory twice."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and args[1].dtype != self.dtype:
            rows, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
            parts = [func(rows, part.to(self.dtype)) for part in weight.split(_ROWS_WIDENED_AT_ONCE)]
            return torch.cat(parts, dim=-1) + (0 if bias is None else bias)
        if func in (torch.addmm, nn.functional.layer_norm):
            args, kwargs = [self._wide(each) for each in args], {k: self._wide(v) for k, v in (kwargs or {}).items()}
        return func(*args, **kwargs or {})

    def _wide(self, argument: Any) -> Any:
        return argument.to(self.dtype) if isinstance(argument, nn.Parameter) else argument
