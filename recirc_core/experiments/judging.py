"""Judging answers to a list of prompts: by a blind vote, by expected answers, and by what they cost in time."""

import random
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from recirc_core.records import count_of
from recirc_core.stats.accuracy import sign_flip_test
from recirc_core.stats.votes import FALSE_VERDICTS, Tally
from recirc_core.storage.judging import Answered, Ballot, Pair, PromptList


def draw_ballot(listed: PromptList, most_pairs: int, chance: random.Random) -> Ballot:
    """A prompt comes up only once: with several settings, the answer that came up again would be the plain one."""
    differing = defaultdict[str, list[Answered]](list)
    for row in (row for row in listed.rows if row.differs):
        differing[row.request.model_dump_json(include={"prompt", "system", "messages"})].append(row)
    pairs = []
    for rows in chance.sample([*differing.values()], min(len(differing), most_pairs)):
        row = chance.choice(rows)
        left, right = chance.sample([answer.text.strip() for _, answer in row.answers], 2)
        pairs.append(Pair(number=row.number, left=left, right=right))
    return Ballot.sealing(listed, *pairs)


def preferred(ballot: Ballot, row: Answered) -> str | None:
    """A side, or "tie". None if this row's two answers were not voted on."""
    sides = {answer.text.strip(): side for side, answer in row.answers}
    for pair, vote in zip(ballot.pairs, ballot.votes, strict=False):
        if pair.number == row.number and sides.keys() == {pair.left, pair.right}:
            return vote if vote == "tie" else sides[getattr(pair, vote)]
    return None


def tally(ballot: Ballot, listed: PromptList, setting: object) -> Tally:
    votes = Counter(preferred(ballot, row) for row in listed.at(setting))
    return Tally(votes["recirculated"], votes["plain"], votes["tie"], len(listed.settings))


def can_give_a_verdict(ballot: Ballot, listed: PromptList) -> bool:
    """If all votes agreed. Several settings share the pairs."""
    every = ballot.model_copy(update={"votes": ("tie",) * len(ballot.pairs)})
    most = max(tally(every, listed, setting).votes for setting in listed.settings)
    return Tally(most, 0, 0, len(listed.settings)).has_verdict


def vote_verdict(counted: Tally) -> str:
    (low, high), votes = counted.interval, counted.votes
    if not votes:
        return "No verdict: no pair of its answers was voted on."
    if votes == counted.ties:
        return f"No verdict: you found no difference in {count_of(votes, 'pair')}."
    count = f"won {counted.wins}, lost {counted.losses} and tied {counted.ties}"
    confidence = f"{100 * counted.confidence:.3g}%"
    share = f"Leaving out ties, it wins between {low:.0%} and {high:.0%} of the time ({confidence} exact interval)"
    if counted.has_verdict:
        return f"You found recirculation {'better' if low > 0.5 else 'worse'}: it {count}. {share}."
    more = "The two are so level that these votes can't tell how many more a verdict would take."
    if needed := counted.votes_for_a_verdict:
        more = f"At this rate a verdict would take about {count_of(needed - votes, 'more vote')}"
        more += f": a new vote on new prompts, with {needed:,} pairs that differ at this setting."
    return f"No verdict: recirculation {count}, which a coin could have done. {share}. {more}"


@dataclass(frozen=True)
class Marks:
    """Of the rows that have an expected answer."""

    rows: list[Answered]

    @classmethod
    def of(cls, rows: list[Answered]) -> "Marks | None":
        return cls(marked) if (marked := [row for row in rows if row.expected]) else None

    @property
    def gained(self) -> list[Answered]:
        return [row for row in self.rows if row.is_right(row.answers.recirculated) > row.is_right(row.answers.plain)]

    @property
    def lost(self) -> list[Answered]:
        return [row for row in self.rows if row.is_right(row.answers.recirculated) < row.is_right(row.answers.plain)]

    def verdict(self, settings: int) -> str:
        gained, lost = len(self.gained), len(self.lost)
        before = sum(row.is_right(row.answers.plain) for row in self.rows)
        count = (
            f"Of {count_of(len(self.rows), 'expected answer')}, the plain side gave {before} and the recirculated "
            f"{before + gained - lost}: {gained} gained and {lost} lost."
        )
        if sign_flip_test([1] * gained + [-1] * lost) >= FALSE_VERDICTS / settings:
            return count + " That could be chance." * (gained != lost)
        return f"{count} That {'gain' if gained > lost else 'loss'} is beyond chance."


def cost(rows: list[Answered]) -> str:
    timings = [(row.answers.plain.timing, row.answers.recirculated.timing) for row in rows]
    both = [(plain, other) for plain, other in timings if plain and other]
    if not both:
        return ""
    waits = [statistics.median(pair[side].first_token_seconds for pair in both) for side in (0, 1)]
    said = f"The first word came after {waits[1]:.2f} s, against {waits[0]:.2f} s for the plain model."
    speeds = [(plain.tokens_per_second, other.tokens_per_second) for plain, other in both]
    if slower := [plain / other for plain, other in speeds if plain and other]:
        said += f" Each further token took {statistics.median(slower):.2f} times as long."
    return said
