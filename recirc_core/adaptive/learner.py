"""The training loop. Under `accelerate launch` the processes share out each step's windows, and sum their gradients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recirc_core.adaptive.gradients import UNSCORED, backpropagate
from recirc_core.adaptive.lessons import Sample
from recirc_core.engine.mixing import Feedback
from recirc_core.engine.stack import Stack
from recirc_core.engine.steps import Steps, relay
from recirc_core.errors import InputError
from recirc_core.experiments import team
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.records import LossCurve, Recipe

LARGEST_GRADIENT = 1.0
# Tokens in one forward and backward pass, unless the user says how many windows.
CPU_TOKENS_AT_ONCE, ACCELERATOR_TOKENS_AT_ONCE = 512, 4096


@dataclass(frozen=True)
class Economy:
    """Ways to save memory, which leave the result as it is."""

    micro_batch: int | None = None
    recompute: bool = False


class Learner:
    """Holds all that changes in training. Between two yields it is whole, so a stopped one can be saved or go on."""

    def __init__(self, weights: nn.Module, recipe: Recipe) -> None:
        self.weights, self.recipe, self.curve = weights, recipe, LossCurve()
        self.optimizer = torch.optim.AdamW(weights.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay)

    @property
    def steps(self) -> int:
        return len(self.curve.trained)

    def learn(self, stack: Stack, feedback: Feedback, samples: Sequence[Sample], economy: Economy) -> Job[None]:
        recipe, processes = self.recipe, team.size()
        if team.summed(torch.tensor(self.steps, device=stack.device)) != self.steps * processes:
            raise InputError(
                "The processes resumed at different steps. The output folder must be one that all can see."
            )
        while self.steps < recipe.steps:
            batch = samples[self.steps * recipe.batch :][: recipe.batch]
            own = team.own_share(batch)
            losses = yield from relay(self._accumulate(stack, feedback, own, economy), lambda _: self._progress())
            self._update(losses, sum(len(sample.scored) for sample in batch))
            yield self._progress()

    def _progress(self) -> Progress:
        return Progress(
            f"Trained {self.steps} of {self.recipe.steps} steps", self.steps / self.recipe.steps, self.curve
        )

    def _accumulate(self, stack: Stack, feedback: Feedback, own: Sequence[Sample], economy: Economy) -> Steps[Tensor]:
        self.optimizer.zero_grad()
        tokens = CPU_TOKENS_AT_ONCE if stack.device.type == "cpu" else ACCELERATOR_TOKENS_AT_ONCE
        waiting, sums = sorted(own, key=lambda sample: -len(sample.ids)), torch.zeros(2)
        while waiting:
            size = economy.micro_batch or max(1, tokens // len(waiting[0].ids))
            ids, targets = (each.to(stack.device) for each in _padded(waiting[:size]))
            del waiting[:size]
            losses = yield from backpropagate(stack, feedback, ids, targets, self.recipe.rounds, economy.recompute)
            sums += torch.tensor(losses)
        return sums.to(stack.device)

    def _update(self, losses: Tensor, tokens: int) -> None:
        trained, plain = (team.summed(losses) / tokens).tolist()
        for weight in self.weights.parameters():
            weight.grad = team.summed(torch.zeros_like(weight) if weight.grad is None else weight.grad) / tokens
        size = nn.utils.clip_grad_norm_(self.weights.parameters(), LARGEST_GRADIENT)
        if not math.isfinite(trained + float(size)):
            raise InputError(f"Training diverged at step {self.steps + 1}. Try a lower learning rate or another pair.")
        left = 1 - self.steps / self.recipe.steps if self.recipe.anneal else 1
        self.optimizer.param_groups[0]["lr"] = self.recipe.learning_rate * left
        self.optimizer.step()
        self.curve = LossCurve(trained=(*self.curve.trained, trained), plain=(*self.curve.plain, plain))


def _padded(samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """Inputs and targets. Padding comes last, where no real token can see it."""
    shape = len(samples), max(len(sample.ids) for sample in samples) - 1
    ids, targets = torch.zeros(shape, dtype=torch.long), torch.full(shape, UNSCORED)
    for row, sample in enumerate(samples):
        end = len(sample.ids) - 1
        ids[row, :end] = torch.tensor(sample.ids[:-1])
        targets[row, sample.given - 1 : end] = torch.tensor(sample.scored)
    return ids, targets
