"""What the plain model expects next, and how every loop starts to move a margin."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine import prefill
from recirc_core.experiments.context import Context
from recirc_core.jobs import Steps, uncounted
from recirc_core.models import Model
from recirc_core.models.batching import Ids, LoglikelihoodRequest
from recirc_core.training.slopes import Term, log_probability_slopes

# The backward pass holds every layer's states and a mask of both passes, so a longer text than
# this gets no slopes.
LONGEST_FOR_SLOPES = 1024
_LIKELIEST = 2


class Expectation(NamedTuple):
    """What the plain model expects at one position. All figures are log-probabilities."""

    likeliest: list[tuple[int, float]]  # the likeliest token and the runner-up
    asked: list[float]  # the tokens that were asked about

    @property
    def gap(self) -> float:
        """How far the likeliest token leads the runner-up."""
        (_, first), (_, second) = self.likeliest
        return first - second

    def best_other_than(self, token: int | None) -> tuple[int, float]:
        return next(candidate for candidate in self.likeliest if candidate[0] != token)


def expectations(
    context: Context, ids: Ids, count: int, asked: Sequence[int] = ()
) -> Steps[list[Expectation]]:
    """Return what the plain model expects after each of the last `count` tokens."""
    key = context.key(None, "auto", "expectations", ids, count, list(asked))
    table = yield from context.cached(key, lambda: _expect(context.model, ids, count, asked))
    found = []
    for row in table.tolist():
        tokens = [int(token) for token in row[:_LIKELIEST]]
        log_probabilities = row[_LIKELIEST:]
        likeliest = list(zip(tokens, log_probabilities, strict=False))
        found.append(Expectation(likeliest, asked=log_probabilities[_LIKELIEST:]))
    return found


@torch.inference_mode()
def _expect(model: Model, ids: Ids, count: int, asked: Sequence[int]) -> Steps[Tensor]:
    """Return a row for each position: the likeliest ids, and then all the log-probabilities."""
    reading = prefill(model.stack, model.tensor(ids), None, None, wanted=count, cache=None)
    output = yield from uncounted(reading)
    rows = []
    # A few positions at a time keep the logits of a large vocabulary small.
    for hidden in output.hidden[0].split(32):
        log_probabilities = model.stack.lm_head.logits(hidden).log_softmax(-1)
        top = log_probabilities.topk(_LIKELIEST)
        columns = [top.indices, top.values, log_probabilities[:, list(asked)]]
        rows.append(torch.cat([column.cpu().double() for column in columns], dim=1))
        yield 0
    return torch.cat(rows)


def margin_slopes(
    context: Context, toward: LoglikelihoodRequest, against: LoglikelihoodRequest, ramp: int = 0
) -> Steps[Tensor]:
    """Return the slope of the margin between two continuations, as [source, destination].

    The diagonal holds the slopes of the no-feedback control.
    """
    model = context.model
    rows = (toward.row, against.row)
    terms_by_row = defaultdict(list)
    for request, sign in ((toward, 1), (against, -1)):
        # A text that the other one begins with needs no pass of its own.
        row = max((row for row in rows if row[: len(request.row)] == request.row), key=len)
        for position, token in enumerate(request.continuation, len(request.context) - 1):
            terms_by_row[row].append(Term(position, token, sign))

    def compute() -> Steps[Tensor]:
        parts = []
        for row, terms in terms_by_row.items():
            slopes = log_probability_slopes(model.stack, model.tensor(row), terms, ramp)
            parts.append((yield from uncounted(slopes)))
        return torch.stack(parts).sum(0)

    key = context.key(None, "auto", "margin slopes", toward, against, ramp)
    return context.cached(key, compute)
