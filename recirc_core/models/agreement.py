"""The check that our engine, with recirculation off, computes what transformers does.

Every load runs it, so that an option which the engine lacks can't pass unnoticed. Both read
the *probe*, a few fixed random tokens. `stock` is the model as transformers builds and runs it.
"""

from typing import Any

import torch
from torch import Tensor

from recirc_core.engine import Stack, plain_pass
from recirc_core.errors import InputError
from recirc_core.jobs import finish
from recirc_core.models.embedding import Embedding
from recirc_core.models.widening import Widening

_PROBE_TOKENS = 12
# The end of a vocabulary may be untrained, so the probe's ids come from its start.
_PROBE_VOCABULARY = 20_000
# These bound the logits' relative error. In bfloat16, rounding alone comes to a few percent.
_FLOAT32_TOLERANCE = 1e-3
_16_BIT_TOLERANCE = 0.15


def probe_ids(stock: Any) -> Tensor:
    """Return the fixed random ids [1, tokens] on which a transformers model is checked."""
    table = stock.get_input_embeddings().weight
    vocabulary = min(len(table), _PROBE_VOCABULARY)
    generator = torch.Generator().manual_seed(0)
    return torch.randint(vocabulary, (1, _PROBE_TOKENS), generator=generator).to(table.device)


@torch.no_grad()
def reference_logits(stock: Any, dtype: torch.dtype) -> Tensor:
    """Return transformers' logits [tokens, vocabulary] for the probe, in float32 on the CPU.

    They are computed with eager attention, and in `dtype` whatever the weights are stored in.
    """
    stock.eval().set_attn_implementation("eager")
    stock.set_experts_implementation("eager")
    ids = probe_ids(stock)
    decoder = stock.get_decoder()
    inputs = {"inputs_embeds": Embedding.of_table(stock.get_input_embeddings(), dtype)(ids)}
    if hasattr(decoder, "embed_tokens_per_layer"):
        per_layer = Embedding.of_table(decoder.embed_tokens_per_layer, dtype)(ids)
        inputs["per_layer_inputs"] = per_layer.unflatten(-1, (len(decoder.layers), -1))
    with Widening(dtype):
        logits: Tensor = stock(**inputs, use_cache=False).logits[0]
    return logits.float().cpu()


@torch.inference_mode()
def check_agreement(stack: Stack, ids: Tensor, expected: Tensor, name: str) -> None:
    """Refuse the model called `name` unless its plain pass on `ids` gives the expected logits."""
    embedded = stack.embed(ids.to(stack.device))
    hidden = finish(plain_pass(stack, range(stack.depth), embedded))
    logits = stack.lm_head.logits(hidden[0]).cpu()
    if not logits_agree(logits, expected, stack.dtype):
        raise InputError(
            f"{name} is refused: with recirculation off, our engine does not give the logits that "
            "transformers does. Its config may have an option that the engine lacks, or its "
            "weights may not be finite."
        )


def logits_agree(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Tell whether two sets of logits are the same, within the rounding of `dtype`."""
    # An offset changes no probability, so it is taken out.
    actual = actual - actual.mean(-1, keepdim=True)
    expected = expected - expected.mean(-1, keepdim=True)
    tolerance = _FLOAT32_TOLERANCE if dtype == torch.float32 else _16_BIT_TOLERANCE
    return bool((actual - expected).norm() <= tolerance * expected.norm())
