"""From last-block states to logits and losses. The vocabulary is large, so it is projected in slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recirc_core.engine.mixing import at_least_float32
from recirc_core.jobs import Steps

ROWS_AT_ONCE = 256


class Predictions(NamedTuple):
    losses: Tensor  # [temperatures, tokens], in nats
    likeliest: Tensor  # [tokens, top]: ids
    probabilities: Tensor  # [tokens, top], at the first temperature


@dataclass(frozen=True)
class LMHead:
    norm: nn.Module
    projections: Sequence[nn.Module]  # consecutive slices of the vocabulary
    softcap: float | None = None

    def logits(self, hidden: Tensor) -> Tensor:
        return torch.cat(list(self._slices(hidden)), dim=-1)

    def predict(
        self, hidden: Tensor, targets: Tensor, temperatures: Sequence[float] = (1.0,), top: int = 0
    ) -> Steps[Predictions]:
        """Judge states [tokens, width] against the ids [tokens] that follow them."""
        parts = []
        for states, wanted in zip(hidden.split(ROWS_AT_ONCE), targets.split(ROWS_AT_ONCE), strict=True):
            parts.append((yield from self._predict(states, wanted, temperatures, top)))
        losses, likeliest, probabilities = zip(*parts, strict=True)
        return Predictions(torch.cat(losses, dim=1), torch.cat(likeliest), torch.cat(probabilities))

    def unrounded_logits(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """The targets' logits [tokens], projected in float32. In bfloat16 two choices would often tie."""
        normed, logits, offset = at_least_float32(self.norm(hidden)), hidden.new_zeros(len(hidden)).float(), 0
        for project in self.projections:
            width = int(project.out_features)  # type: ignore[arg-type]
            if (inside := (targets >= offset) & (targets < offset + width)).any():
                weight, bias = project.weight, project.bias
                assert isinstance(weight, Tensor)
                rows = (targets[inside] - offset).to(weight.device)
                logits[inside] = (normed[inside] * weight[rows].to(normed)).sum(-1)
                if isinstance(bias, Tensor):
                    logits[inside] += bias[rows].to(normed)
            offset += width
        return self._capped(logits)

    def _predict(self, hidden: Tensor, targets: Tensor, temperatures: Sequence[float], top: int) -> Steps[Predictions]:
        offset, totals, picked, best_logits, best_ids = 0, [], [], [], []
        for logits in self._slices(hidden):
            width = logits.shape[-1]
            totals.append(torch.stack([_log_total(logits if t == 1 else logits / t) for t in temperatures]))
            column = (targets - offset).clamp(0, width - 1)
            picked.append(torch.where(column + offset == targets, logits.gather(-1, column[:, None])[:, 0], 0))
            best = logits.topk(min(top, width))
            best_logits.append(best.values)
            best_ids.append(best.indices + offset)
            offset += width
            yield 0
        total, target_logit = torch.stack(totals).logsumexp(0), torch.stack(picked).sum(0)
        best = torch.cat(best_logits, dim=-1).topk(top)
        return Predictions(
            losses=total - torch.stack([target_logit / t for t in temperatures]),
            likeliest=torch.cat(best_ids, dim=-1).gather(-1, best.indices),
            probabilities=(best.values / temperatures[0] - total[0, :, None]).exp(),
        )

    def _slices(self, hidden: Tensor) -> Iterator[Tensor]:
        normed = self.norm(hidden)
        for project in self.projections:
            yield self._capped(at_least_float32(project(normed)))

    def _capped(self, logits: Tensor) -> Tensor:
        return logits if self.softcap is None else self.softcap * torch.tanh(logits / self.softcap)


def _log_total(logits: Tensor) -> Tensor:
    """logsumexp by way of log_softmax, which is one kernel where logsumexp is five."""
    return logits[:, 0] - logits.log_softmax(-1)[:, 0]
