"""The paired evaluator: both sides' losses on the same tokens, through the disk cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recirc_core.data import Windows
from recirc_core.engine import Intervention
from recirc_core.errors import InputError
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, Meter, Steps
from recirc_core.jobs.distributed import gather_shards, shard
from recirc_core.models.multi_setting import Outcome, prefill_each, work
from recirc_core.settings import Prefill
from recirc_core.stats import TEMPERATURES, Change, Losses, TemperatureControl, paired_change, temperature_control

LIKELIEST = 5

# Of one window: "losses" [temperatures, tokens], "likeliest" and "probabilities" [tokens, top], the band's "rounds",
# and for a trained mixer the "strengths" [tokens] of its input.
Measurements = dict[str, Tensor]


@dataclass(frozen=True)
class PairedLosses:
    plain: Losses  # [temperatures, tokens]
    recirculated: Losses
    documents: NDArray[np.integer]  # [tokens]
    by_window: Sequence[Sequence[Measurements]] = ()

    def where(self, chosen: NDArray[np.bool_]) -> "PairedLosses":
        return PairedLosses(self.plain[:, chosen], self.recirculated[:, chosen], self.documents[chosen])

    def change(self) -> Change:
        return paired_change(self.plain[0], self.recirculated[0], self.documents)

    def temperature(self) -> TemperatureControl | None:
        return temperature_control(self.plain, self.recirculated, self.documents)


def evaluate(
    context: Context,
    windows: Windows,
    intervention: Intervention,
    prefill: Prefill = "auto",
    tuned: Context | None = None,
) -> Job[PairedLosses]:
    """A fine-`tuned` model takes the recirculated side."""
    own, depth, measured = shard(windows), context.model.stack.depth, []
    meter = Meter("Scoring both sides", sum(len(window.ids) - 1 for window in own) * work(depth, [None, intervention]))
    sides: list[Any] = [(context, [None]), (tuned, [intervention])] if tuned else [(context, [None, intervention])]
    for window in own:
        pair = []
        for where, these in sides:
            pair += yield from meter.track(measure(where, list(window.ids), these, prefill, detailed=True))
        measured.append(pair)
    measured = gather_shards(measured)
    plain, recirculated = (
        np.concatenate([one["losses"][:, window.given - 1 :] for one, window in zip(side, windows, strict=True)], 1)
        for side in zip(*measured, strict=True)
    )
    return PairedLosses(plain, recirculated, windows.token_documents(), measured)


def plain_losses(context: Context, ids: Sequence[int]) -> Steps[Losses]:
    return (yield from measure(context, list(ids), [None], "auto"))[0]["losses"][0].numpy()


def measure(
    context: Context,
    ids: list[int],
    interventions: Sequence[Intervention | None],
    prefill: Prefill,
    detailed: bool = False,
    on_each: Callable[[Any, Measurements], None] = lambda intervention, measured: None,
) -> Steps[list[Measurements]]:
    """One result for each intervention, None being the plain model. Each is cached as soon as it is known.

    `detailed` adds the other temperatures and the likeliest tokens.
    """
    model, results = context.model, dict[Intervention | None, Measurements]()
    keys = {each: context.key(each, prefill, detailed, ids) for each in interventions}

    def read_out(outcome: Outcome) -> Steps[None]:
        each, (temperatures, top) = outcome.intervention, (TEMPERATURES, LIKELIEST) if detailed else ((1.0,), 0)
        predicted = yield from model.stack.lm_head.predict(outcome.hidden, model.tensor(ids)[0, 1:], temperatures, top)
        check_finite(predicted.losses, each)
        found = predicted._asdict() | {"rounds": torch.tensor(outcome.rounds).int(), "strengths": outcome.strengths}
        results[each] = {name: tensor.cpu().contiguous() for name, tensor in found.items() if tensor is not None}
        context.cache.put(keys[each], results[each])
        on_each(each, results[each])

    for each, key in keys.items():
        if cached := context.cache.get(key):
            results[each] = cached
            on_each(each, cached)
            yield work(model.stack.depth, [each]) * (len(ids) - 1)
    if missing := [each for each in keys if each not in results]:
        yield from prefill_each(model, ids[:-1], missing, prefill, read_out)
    return [results[each] for each in interventions]


def check_finite(numbers: Tensor, intervention: Intervention | None) -> Tensor:
    if not numbers.isfinite().all():
        raise InputError(f"The model's numbers overflowed with {intervention.setting if intervention else 'no loop'}.")
    return numbers
