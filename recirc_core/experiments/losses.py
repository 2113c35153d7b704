"""Losses on one window of text, through the disk cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from recirc_core.engine.steps import Steps
from recirc_core.errors import InputError
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.temperature import TEMPERATURES
from recirc_core.models.many import Outcome, read_each, work
from recirc_core.models.model import Setting
from recirc_core.settings import Prefill

LIKELIEST = 5

# "losses" [temperatures, tokens], "likeliest" and "probabilities" [tokens, top], the band's "rounds",
# and for a trained mixer the "strengths" [tokens] of the tokens that were read.
Measured = dict[str, Tensor]


def check_finite(numbers: Tensor, setting: Setting | None) -> Tensor:
    if not numbers.isfinite().all():
        raise InputError(f"The model's numbers overflowed with {setting or 'no recirculation'}.")
    return numbers


def measure(
    lab: Lab,
    ids: list[int],
    settings: Sequence[Setting | None],
    prefill: Prefill,
    detailed: bool = False,
    on_each: Callable[[Setting | None, Measured], None] = lambda setting, measured: None,
) -> Steps[list[Measured]]:
    """One result for each setting, None being the plain model. Each is cached as soon as it is known.

    `detailed` adds the other temperatures and the likeliest tokens.
    """
    model, stack = lab.model, lab.model.stack
    results: dict[Setting | None, Measured] = {}

    def key(setting: Setting | None) -> object:
        return lab.key(setting, prefill, detailed, ids)

    def read_out(outcome: Outcome) -> Steps[None]:
        setting = outcome.setting
        temperatures, top = (TEMPERATURES, LIKELIEST) if detailed else ((1.0,), 0)
        predictions = yield from stack.readout.predict(outcome.hidden, model.tensor(ids)[0, 1:], temperatures, top)
        check_finite(predictions.losses, setting)
        results[setting] = {name: tensor.cpu().contiguous() for name, tensor in vars(predictions).items()}
        results[setting]["rounds"] = torch.tensor(outcome.rounds, dtype=torch.int32)
        if outcome.strengths is not None:
            results[setting]["strengths"] = outcome.strengths.cpu()
        lab.store.put(key(setting), results[setting])
        on_each(setting, results[setting])

    for setting in dict.fromkeys(settings):
        if cached := lab.store.get(key(setting)):
            results[setting] = cached
            on_each(setting, cached)
            yield work(stack.depth, [setting]) * (len(ids) - 1)
    if missing := [setting for setting in settings if setting not in results]:
        yield from read_each(model, ids[:-1], missing, prefill, read_out)
    return [results[setting] for setting in settings]
