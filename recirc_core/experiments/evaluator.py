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
from recirc_core.models.multi_setting import Outcome, prefill_each, prefill_texts, work
from recirc_core.settings import Prefill, loops_of
from recirc_core.stats import (
    TEMPERATURES,
    Change,
    FeedbackControl,
    Losses,
    TemperatureControl,
    feedback_control,
    paired_change,
    temperature_control,
)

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
    no_feedback: Losses | None = None

    def where(self, chosen: NDArray[np.bool_]) -> "PairedLosses":
        control = None if self.no_feedback is None else self.no_feedback[:, chosen]
        return PairedLosses(self.plain[:, chosen], self.recirculated[:, chosen], self.documents[chosen], (), control)

    def change(self) -> Change:
        return paired_change(self.plain[0], self.recirculated[0], self.documents)

    def temperature(self) -> TemperatureControl | None:
        return temperature_control(self.plain, self.recirculated, self.documents)

    def control(self) -> FeedbackControl | None:
        if self.no_feedback is None or not len(self.documents):
            return None
        return feedback_control(self.plain, self.no_feedback, self.recirculated, self.documents)


def evaluate(
    context: Context,
    windows: Windows,
    intervention: Intervention,
    prefill: Prefill = "auto",
    tuned: Context | None = None,
    control: bool = False,
) -> Job[PairedLosses]:
    """A fine-`tuned` model takes the recirculated side. `control` adds the no-feedback control, if there is one."""
    own, controls = [list(window.ids) for window in shard(windows)], control_of(intervention) if control else []
    sides, measured = [None, intervention, *controls], list[list[Measurements]]()
    meter = Meter("Scoring both sides", sum(len(ids) - 1 for ids in own) * work(context.model.stack.depth, [*{*sides}]))
    apart = None
    if tuned or (len(own) > 1 and (prefill == "exact" or intervention.passes > 1)):
        apart = yield from meter.track(measure_texts(tuned or context, own, intervention, prefill, detailed=True))
    for number, ids in enumerate(own):
        these = [None, *controls] if apart else sides
        found = yield from meter.track(measure(context, ids, these, prefill, detailed=True))
        measured.append([found[0], apart[number], *found[1:]] if apart else found)
    measured = gather_shards(measured)
    plain, recirculated, *no_feedback = (
        np.concatenate([one["losses"][:, window.given - 1 :] for one, window in zip(side, windows, strict=True)], 1)
        for side in zip(*measured, strict=True)
    )
    return PairedLosses(plain, recirculated, windows.token_documents(), [each[:2] for each in measured], *no_feedback)


def control_of(intervention: Intervention) -> list[Intervention | None]:
    """Empty for a mixer whose control was not trained. A convex mix of a state with itself is the plain model."""
    if intervention.base_digest:
        return list(filter(None, [intervention.setting.control_intervention()]))
    convex = all(loop.beta == "convex" for loop in loops_of(intervention.setting))
    return [None if convex else intervention.without_feedback()]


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
        each = outcome.intervention
        results[each] = yield from _read_out(context, ids, outcome, keys[each], detailed)
        on_each(each, results[each])

    for each, key in keys.items():
        if cached := context.cache.get(key):
            results[each] = cached
            on_each(each, cached)
            yield work(model.stack.depth, [each]) * (len(ids) - 1)
    if missing := [each for each in keys if each not in results]:
        yield from prefill_each(model, ids[:-1], missing, prefill, read_out)
    return [results[each] for each in interventions]


def measure_texts(
    context: Context, texts: Sequence[list[int]], intervention: Intervention, prefill: Prefill, detailed: bool = False
) -> Steps[list[Measurements]]:
    """One result for each text. Those that must go token by token go side by side."""
    if prefill == "auto" and intervention.passes == 1:
        results = []
        for ids in texts:
            results += yield from measure(context, ids, [intervention], prefill, detailed)
        return results
    keys = [context.key(intervention, prefill, detailed, ids) for ids in texts]
    results = [context.cache.get(key) or {} for key in keys]
    missing = [number for number, cached in enumerate(results) if not cached]
    known = sum(len(ids) - 1 for ids, cached in zip(texts, results, strict=True) if cached)
    yield known * work(context.model.stack.depth, [intervention])

    def read_out(place: int, outcome: Outcome) -> Steps[None]:
        number = missing[place]
        results[number] = yield from _read_out(context, texts[number], outcome, keys[number], detailed)

    if missing:
        yield from prefill_texts(context.model, [texts[number][:-1] for number in missing], intervention, read_out)
    return results


def _read_out(context: Context, ids: list[int], outcome: Outcome, key: object, detailed: bool) -> Steps[Measurements]:
    model, (temperatures, top) = context.model, (TEMPERATURES, LIKELIEST) if detailed else ((1.0,), 0)
    predicted = yield from model.stack.lm_head.predict(outcome.hidden, model.tensor(ids)[0, 1:], temperatures, top)
    check_finite(predicted.losses, outcome.intervention)
    found = predicted._asdict() | {"rounds": torch.tensor(outcome.rounds).int(), "strengths": outcome.strengths}
    measured = {name: tensor.cpu().contiguous() for name, tensor in found.items() if tensor is not None}
    context.cache.put(key, measured)
    return measured


def check_finite(numbers: Tensor, intervention: Intervention | None) -> Tensor:
    if not numbers.isfinite().all():
        raise InputError(f"The model's numbers overflowed with {intervention.setting if intervention else 'no loop'}.")
    return numbers
