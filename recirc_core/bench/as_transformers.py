"""Decoding through transformers' `generate`, beside our own loop."""

from functools import partial

from recirc_core.bench.testbed import Figures, Testbed
from recirc_core.models.as_transformers.causal_model import RecirculatedForCausalLM

_PROMPT_TOKENS = 16
_NEW_TOKENS = 64


def through_generate(testbed: Testbed) -> Figures:
    """Time a whole answer to a short prompt, so that nearly all of the time is decoding."""
    model = testbed.model
    twin = RecirculatedForCausalLM(model, testbed.setting, "auto")
    ids = testbed.ids[:_PROMPT_TOKENS]
    options = {"max_new_tokens": _NEW_TOKENS, "do_sample": False, "eos_token_id": None}
    return testbed.median_seconds(
        {
            "stock": partial(testbed.stock.generate, model.tensor(ids), **options),
            "our own loop": lambda: list(testbed.stream(testbed.setting, _NEW_TOKENS, ids=ids)),
            "as_transformers": partial(twin.generate, model.tensor(ids), **options),
        }
    )
