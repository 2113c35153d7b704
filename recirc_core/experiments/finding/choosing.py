"""Choosing the loop and the strength, of either sign, that help most on some items.

The slopes of the items' margins give a short list. That is measured at one strength, and its best
loops at others.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.breakdown import perplexity_changes
from recirc_core.experiments.answer_maps.margins import margin_slopes
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.items import Item
from recirc_core.experiments.finding.judging import Side, weigh
from recirc_core.jobs import Job, Progress, ProgressCounter, relay, stage
from recirc_core.results.answer_maps import BROKEN_PERCENT
from recirc_core.settings import Recirculation

# A loop enters the short list at the first of these sizes of strength that leaves the model whole.
FIRST_STRENGTHS = (0.25, 0.1, 0.04)
# The best are then tried at these multiples of that.
OTHER_MULTIPLES = (0.4, 1.6)
_LOOPS_FROM_A_RANKING = 4
_FINALISTS = 2


class Choice(NamedTuple):
    setting: Recirculation
    perplexity_percent: float
    mean_slopes: Tensor  # [source, destination]


def choose_setting(
    context: Context, items: Sequence[Item], only_adding: bool = False
) -> Job[Choice]:
    """Return the best of the settings tried that does not break the model down.

    With `only_adding`, no strength is below zero, as none is in the paper.
    """
    context = context.in_float32()
    slopes, margins = yield from stage(_slopes_of(context, items), "", 0, 0.45)
    # An item that is safely right has little to gain, so the second ranking weighs it less.
    doubts = torch.sigmoid(-margins)[:, None, None]
    rankings = [slopes.mean(0), (doubts * slopes).mean(0)]
    race = _Race(context, items)
    short_list = []
    for ranking in rankings:
        if only_adding:
            ranking = ranking.clamp(min=0)
        short_list += yield from stage(_steepest_unbroken(race, ranking), "", 0.45, 0.45)
    if not short_list:
        raise InputError("Every loop breaks this model down, even at a low strength.")

    yield from stage(race.measure(list(dict.fromkeys(short_list))), "", 0.45, 0.75)
    variations = [
        replace(loop, alpha=round(multiple * loop.alpha, 2))
        for loop in race.best_first()[:_FINALISTS]
        for multiple in OTHER_MULTIPLES
    ]
    yield from stage(race.measure(variations), "", 0.75, 0.9)
    winner = yield from stage(race.winner(), "", 0.9, 1)
    return Choice(winner, race.perplexity_percent[winner], rankings[0])


def _slopes_of(context: Context, items: Sequence[Item]) -> Job[tuple[Tensor, Tensor]]:
    """Return the slopes [items, source, destination], and the plain margins [items]."""
    plain = yield from stage(weigh(context, items, None), "", 0, 0)
    counter = ProgressCounter("", len(items))
    slopes = []
    for item, weighed in zip(items, plain, strict=True):
        computing = margin_slopes(context, item.right.request, weighed.rival.request)
        slopes.append((yield from counter.count(computing)))
    return torch.stack(slopes), torch.tensor([weighed.margin for weighed in plain])


def _steepest_unbroken(race: "_Race", slopes: Tensor) -> Job[list[Recirculation]]:
    """Return the loops that promise most at a strength, of either sign, that the model can take.

    Neighbouring sources act much alike, so only the steepest for each destination is considered.
    """
    loops = []
    for destination in range(len(slopes) - 1):
        source = destination + 1 + int(slopes[destination + 1 :, destination].abs().argmax())
        alpha = math.copysign(FIRST_STRENGTHS[0], slopes[source, destination])
        loops.append(Recirculation(source, destination, alpha))

    def promise(loop: Recirculation) -> float:
        return loop.alpha * float(slopes[loop.source, loop.destination])

    weaker = dict(pairwise(FIRST_STRENGTHS))
    while True:
        best = sorted(loops, key=promise, reverse=True)[:_LOOPS_FROM_A_RANKING]
        broken = yield from race.broken_among(best)
        if not broken:
            return best
        loops = [loop for loop in loops if loop not in broken]
        for loop in broken:
            if abs(loop.alpha) in weaker:
                loops.append(
                    replace(loop, alpha=math.copysign(weaker[abs(loop.alpha)], loop.alpha))
                )


class _Race:
    """The settings that have been measured so far, and how they did."""

    def __init__(self, context: Context, items: Sequence[Item]) -> None:
        self._context = context
        self._items = items
        self._fits: dict[Recirculation, float] = {}
        self.perplexity_percent: dict[Recirculation, float] = {}

    def broken_among(self, settings: Sequence[Recirculation]) -> Job[list[Recirculation]]:
        checking = perplexity_changes(self._context, settings)
        changes = yield from relay(checking, lambda _: Progress(""))
        self.perplexity_percent |= dict(zip(settings, changes, strict=True))
        return [loop for loop in settings if self.perplexity_percent[loop] >= BROKEN_PERCENT]

    def measure(self, settings: Sequence[Recirculation]) -> Job[None]:
        """Measure those of the settings that leave the model whole."""
        broken = yield from self.broken_among(settings)
        whole = [setting for setting in settings if setting not in broken]
        for done, setting in enumerate(whole):
            fitting = self._fit(as_intervention(setting))
            start = done / len(whole)
            end = (done + 1) / len(whole)
            self._fits[setting] = yield from stage(fitting, "", start, end)

    def best_first(self) -> list[Recirculation]:
        return sorted(self._fits, key=self._fits.__getitem__, reverse=True)

    def winner(self) -> Job[Recirculation]:
        """Return the one of the best that gains most over both the plain model and its control."""
        plain = yield from self._fit(None)
        gains = {}
        for setting in self.best_first()[: _FINALISTS + 1]:
            control = yield from self._fit(as_intervention(setting).without_feedback())
            gains[setting] = self._fits[setting] - max(plain, control)
        return max(gains, key=gains.__getitem__)

    def _fit(self, side: Side) -> Job[float]:
        """Return the right answer's mean log-probability, with only its rival to compete.

        Unlike the mean margin, this can't be raised far by items that are right already.
        """
        weighed = yield from weigh(self._context, self._items, side)
        margins = torch.tensor([options.margin for options in weighed])
        return float(torch.nn.functional.logsigmoid(margins).mean())
