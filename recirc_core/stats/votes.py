"""What a blind vote shows: an exact interval for the share of wins among the votes with no tie."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

# A voter who tosses a coin gets a verdict at most this often.
FALSE_VERDICTS = 0.05
MOST_VOTES_FORESEEN = 10_000


@dataclass(frozen=True)
class Tally:
    """The votes for and against one recirculated setting."""

    wins: int
    losses: int
    ties: int
    # This many settings were voted on together. They share FALSE_VERDICTS, by Bonferroni's rule.
    settings: int = 1

    @property
    def votes(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def confidence(self) -> float:
        """The confidence level of the interval."""
        return 1 - FALSE_VERDICTS / self.settings

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's interval for the share of wins among the votes that were no tie."""
        decided = self.wins + self.losses
        if decided == 0:
            return 0, 1
        test = scipy.stats.binomtest(self.wins, decided)
        low, high = test.proportion_ci(self.confidence, "exact")
        return low, high

    @property
    def has_verdict(self) -> bool:
        """Whether the interval excludes one half."""
        low, high = self.interval
        return low > 0.5 or high < 0.5

    @property
    def votes_for_a_verdict(self) -> int | None:
        """How many votes in all would give a verdict, if wins, losses and ties kept their shares.

        It is None if no practical number would do.
        """
        if self.wins == self.losses:
            return None
        decided = self.wins + self.losses
        future_decided = np.arange(decided, MOST_VOTES_FORESEEN)
        future_minority = np.ceil(future_decided * min(self.wins, self.losses) / decided)
        p_values = 2 * scipy.stats.binom.cdf(future_minority, future_decided, 0.5)
        enough_decided = future_decided[p_values < 1 - self.confidence]
        if len(enough_decided) == 0:
            return None
        return math.ceil(int(enough_decided[0]) * self.votes / decided)
