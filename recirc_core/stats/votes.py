"""What a blind vote shows: an exact interval for the share of wins among the votes that were no tie."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom, binomtest

FALSE_VERDICTS = 0.05
MOST_VOTES_FORESEEN = 10_000


@dataclass(frozen=True)
class Tally:
    wins: int
    losses: int
    ties: int
    settings: int = 1  # that were voted on together, and share the allowance for a false verdict

    @property
    def votes(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def confidence(self) -> float:
        return 1 - FALSE_VERDICTS / self.settings

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's."""
        if not (decided := self.wins + self.losses):
            return 0, 1
        low, high = binomtest(self.wins, decided).proportion_ci(self.confidence, "exact")
        return low, high

    @property
    def has_verdict(self) -> bool:
        low, high = self.interval
        return low > 0.5 or high < 0.5

    @property
    def votes_for_a_verdict(self) -> int | None:
        """In all, if wins, losses and ties kept their shares. None if no practical number would do."""
        if self.wins == self.losses:
            return None
        decided = self.wins + self.losses
        counts = np.arange(decided, MOST_VOTES_FORESEEN)
        behind = np.ceil(counts * min(self.wins, self.losses) / decided)
        enough = counts[2 * binom.cdf(behind, counts, 0.5) < 1 - self.confidence]
        return math.ceil(enough[0] * self.votes / decided) if len(enough) else None
