"""The LM head turns the last block's states into logits and losses.

The vocabulary is large, so it is projected in slices, and losses never need all logits at once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recirc_core.engine.mixing import at_least_float32
from recirc_core.jobs import Steps

# Logits are computed for at most so many tokens at a time.
ROWS_AT_ONCE = 256


class Predictions(NamedTuple):
    """How well each token was predicted, and which tokens were likeliest in its place."""

    losses: Tensor  # [temperatures, tokens], in nats
    likeliest: Tensor  # [tokens, top]: their ids
    probabilities: Tensor  # [tokens, top]: their probabilities at the first temperature


@dataclass(frozen=True)
class LMHead:
    """A model's final norm, and its projection onto the vocabulary."""

    norm: nn.Module
    projections: Sequence[nn.Module]  # one for each consecutive slice of the vocabulary
    softcap: float | None = None  # the bound that Gemma puts on its logits
    divisor: float = 1  # what Granite divides its logits by

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the logits [..., vocabulary] for states [..., width], in float32 or wider."""
        return torch.cat(list(self.logits_by_slice(hidden)), dim=-1)

    @torch.no_grad()
    def predict(
        self, hidden: Tensor, targets: Tensor, temperatures: Sequence[float] = (1.0,), top: int = 0
    ) -> Steps[Predictions]:
        """Judge states [tokens, width] against the ids `targets` [tokens] that follow them.

        Give the losses at each of the `temperatures`, and the `top` likeliest tokens.
        """
        parts = []
        groups = zip(hidden.split(ROWS_AT_ONCE), targets.split(ROWS_AT_ONCE), strict=True)
        for states, ids in groups:
            part = yield from self._predict_rows(states, ids, temperatures, top)
            parts.append(part)
        return Predictions(
            losses=torch.cat([part.losses for part in parts], dim=1),
            likeliest=torch.cat([part.likeliest for part in parts]),
            probabilities=torch.cat([part.probabilities for part in parts]),
        )

    def unrounded_logits(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Return the logits [tokens] of the `targets` alone, projected in float32.

        In bfloat16, the logits of two choices would often tie.
        """
        normed = at_least_float32(self.norm(hidden))
        logits = hidden.new_zeros(len(hidden)).float()
        first_id = 0
        for projection in self.projections:
            size = int(projection.out_features)  # type: ignore[arg-type]
            in_slice = (targets >= first_id) & (targets < first_id + size)
            if in_slice.any():
                columns = targets[in_slice] - first_id
                logits[in_slice] = _project_onto(projection, normed[in_slice], columns)
            first_id += size
        return self._adjusted(logits)

    def _predict_rows(
        self, hidden: Tensor, targets: Tensor, temperatures: Sequence[float], top: int
    ) -> Steps[Predictions]:
        softmax = _SlicedSoftmax(hidden, targets, len(self.projections), temperatures, top)
        for number, logits in enumerate(self.logits_by_slice(hidden)):
            softmax.add_slice(number, logits)
            yield 0  # The job can pause here, though no token is finished yet.
        return softmax.predictions()

    def logits_by_slice(self, hidden: Tensor) -> Iterator[Tensor]:
        """Give the logits of each consecutive slice of the vocabulary."""
        normed = self.norm(hidden)
        for projection in self.projections:
            yield self._adjusted(at_least_float32(projection(normed)))

    def _adjusted(self, logits: Tensor) -> Tensor:
        if self.divisor != 1:
            logits = logits / self.divisor
        if self.softcap is None:
            return logits
        return self.softcap * torch.tanh(logits / self.softcap)


def _project_onto(projection: nn.Module, normed: Tensor, columns: Tensor) -> Tensor:
    """Return the layer's output `columns[i]` for each row i of `normed`, in the rows' dtype."""
    weight = projection.weight
    assert isinstance(weight, Tensor)
    columns = columns.to(weight.device)
    logits = (normed * weight[columns].to(normed)).sum(-1)
    if isinstance(projection.bias, Tensor):
        logits += projection.bias[columns].to(normed)
    return logits


class _SlicedSoftmax:
    """A softmax over the vocabulary that sees one slice of the logits at a time.

    A token's loss is the log of the sum of exp(logit - target's logit). A slice's part of that sum
    follows from any one of its logits, its *anchor*, and the anchor's probability within the slice.
    Where the likeliest tokens are wanted, the anchor is the slice's largest logit, which keeps the
    losses exact at any low temperature. Otherwise it is the slice's first.
    """

    def __init__(
        self, hidden: Tensor, targets: Tensor, slices: int, temperatures: Sequence[float], top: int
    ) -> None:
        self._targets = targets
        self._temperatures = tuple(temperatures)
        self._top = top
        self._first_id = 0  # The next slice begins with this token.

        # These are allocated ahead. Small tensors that piled up between the slices' large ones
        # would fragment the heap.
        tokens = len(hidden)
        floats = at_least_float32(hidden[:, 0])
        self._target_logits = torch.zeros_like(floats)
        self._anchor_logits = floats.new_empty(slices, tokens)
        self._anchor_log_probabilities = floats.new_empty(slices, len(temperatures), tokens)
        self._top_logits = floats.new_full((tokens, top), -torch.inf)
        self._top_ids = targets.new_zeros(tokens, top)
        self._first_column = targets.new_zeros(tokens, 1)

    def add_slice(self, number: int, logits: Tensor) -> None:
        """Take in the next slice's `logits` [tokens, slice], which may be overwritten."""
        self._note_targets(logits)
        top_columns = self._note_likeliest(logits)
        anchors = top_columns[:, :1] if self._top else self._first_column
        self._note_anchors(number, logits, anchors)
        self._first_id += logits.shape[-1]

    def predictions(self) -> Predictions:
        """Join the slices, once all have been added."""
        # A logit's lead is how far it lies above the target's.
        anchor_leads = self._anchor_logits - self._target_logits
        scaled_leads = torch.stack(
            [anchor_leads / temperature for temperature in self._temperatures], dim=1
        )
        losses = (scaled_leads - self._anchor_log_probabilities).logsumexp(0)
        top_leads = (self._top_logits - self._target_logits[:, None]) / self._temperatures[0]
        top_probabilities = (top_leads - losses[0, :, None]).exp()
        return Predictions(losses, self._top_ids, top_probabilities)

    def _note_targets(self, logits: Tensor) -> None:
        """Keep the logits of those targets that lie in this slice."""
        columns = (self._targets - self._first_id).clamp(0, logits.shape[-1] - 1)
        in_slice = columns + self._first_id == self._targets
        self._target_logits += torch.where(in_slice, logits.gather(-1, columns[:, None])[:, 0], 0)

    def _note_likeliest(self, logits: Tensor) -> Tensor:
        """Merge this slice's likeliest tokens with those so far, and return their columns."""
        top_logits, top_columns = logits.topk(min(self._top, logits.shape[-1]))
        candidate_logits = torch.cat([self._top_logits, top_logits], dim=-1)
        candidate_ids = torch.cat([self._top_ids, top_columns + self._first_id], dim=-1)
        self._top_logits, winners = candidate_logits.topk(self._top)
        self._top_ids = candidate_ids.gather(-1, winners)
        return top_columns

    def _note_anchors(self, number: int, logits: Tensor, anchors: Tensor) -> None:
        """Keep the logits in the columns `anchors` [tokens, 1], and their log-probabilities."""
        self._anchor_logits[number] = logits.gather(-1, anchors)[:, 0]
        needs_no_copy = self._temperatures == (1,)
        for row, temperature in enumerate(self._temperatures):
            scaled = logits if needs_no_copy else logits / temperature
            # This works in place, and is one kernel where logsumexp is five.
            torch.log_softmax(scaled, -1, out=scaled)
            self._anchor_log_probabilities[number, row] = scaled.gather(-1, anchors)[:, 0]
