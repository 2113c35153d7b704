"""Verdicts on a list's answers: by a blind vote, by the expected answers, and by their time.

The two sides are the plain model and the recirculated one. A row holds both answers to one prompt
at one setting. A mark is True, False, or None if unclear. A ballot's pairs are the answers that the
voter was shown, without their sides.
"""

import statistics
from collections import Counter
from dataclasses import dataclass

from recirc_core.results.conversations import Side
from recirc_core.results.lists import Answered, Ballot, PromptList
from recirc_core.stats.accuracy import sign_flip_test
from recirc_core.stats.votes import FALSE_VERDICTS, Tally
from recirc_core.strings import count_of

# A row's marks: whether the plain answer is right, and whether the recirculated one is.
_GAINED = (False, True)
_LOST = (True, False)


def preferred(ballot: Ballot, row: Answered) -> str | None:
    """Return the side that won the vote on this row, or "tie", or None if it was not voted on."""
    side_by_text: dict[str, str] = {answer.text.strip(): side for side, answer in row.answers}
    for pair, vote in zip(ballot.pairs, ballot.votes, strict=False):
        is_this_row = pair.number == row.number and side_by_text.keys() == {pair.left, pair.right}
        if not is_this_row:
            continue
        if vote == "tie":
            return "tie"
        winner = pair.left if vote == "left" else pair.right
        return side_by_text[winner]
    return None


def tally(ballot: Ballot, listed: PromptList, setting: object) -> Tally:
    """Count recirculation's wins, losses and ties at one of the list's settings."""
    votes = Counter(preferred(ballot, row) for row in listed.at(setting))
    return Tally(
        wins=votes["recirculated"],
        losses=votes["plain"],
        ties=votes["tie"],
        settings=len(listed.settings),
    )


def can_give_a_verdict(ballot: Ballot, listed: PromptList) -> bool:
    """Say whether any setting has enough pairs for a verdict, if all its votes were to agree."""
    # A pair can count for several settings. Pretending that all were voted on shows how many votes
    # each setting gets.
    all_voted = ballot.model_copy(update={"votes": ("tie",) * len(ballot.pairs)})
    most_votes = max(tally(all_voted, listed, setting).votes for setting in listed.settings)
    best_case = Tally(wins=most_votes, losses=0, ties=0, settings=len(listed.settings))
    return best_case.has_verdict


def vote_verdict(result: Tally) -> str:
    """Say whether the voter found recirculation better or worse."""
    if result.votes == 0:
        return "No verdict: no pair of its answers was voted on."
    if result.votes == result.ties:
        return f"No verdict: you found no difference in {count_of(result.votes, 'pair')}."
    counts = f"won {result.wins}, lost {result.losses} and tied {result.ties}"
    if not result.has_verdict:
        return f"No verdict: recirculation {counts}, which a coin could have done."
    finding = "better" if result.wins > result.losses else "worse"
    return f"You found recirculation {finding}: it {counts}."


def vote_interval(result: Tally) -> str:
    """Give the interval of the share of wins, and what a verdict would take if there is none."""
    if result.votes == result.ties:
        return ""
    low, high = result.interval
    share = (
        f"Leaving out ties, it wins between {low:.0%} and {high:.0%} of the time "
        f"({100 * result.confidence:.3g}% exact interval)."
    )
    return share if result.has_verdict else f"{share} {_votes_still_needed(result)}"


def _votes_still_needed(result: Tally) -> str:
    needed = result.votes_for_a_verdict
    if needed is None:
        return (
            "The two are so level that these votes can't tell how many more a verdict would take."
        )
    more_votes = count_of(needed - result.votes, "more vote")
    return (
        f"At this rate a verdict would take about {more_votes}: "
        f"a new vote on new prompts, with {needed:,} pairs that differ at this setting."
    )


@dataclass(frozen=True)
class Marks:
    """The marks of the rows that have an expected answer.

    A row in which either mark is unclear counts for neither side.
    """

    rows: list[Answered]

    @classmethod
    def of(cls, rows: list[Answered]) -> "Marks | None":
        """Gather the rows that can be marked, or return None if there are none."""
        marked = [row for row in rows if row.accepted]
        return cls(marked) if marked else None

    @property
    def clear(self) -> list[Answered]:
        return [row for row in self.rows if None not in _marks_of(row)]

    @property
    def unclear(self) -> list[Answered]:
        return [row for row in self.rows if None in _marks_of(row)]

    @property
    def gained(self) -> list[Answered]:
        """The rows that only the recirculated side got right."""
        return [row for row in self.rows if _marks_of(row) == _GAINED]

    @property
    def lost(self) -> list[Answered]:
        """The rows that only the plain side got right."""
        return [row for row in self.rows if _marks_of(row) == _LOST]

    def right(self, side: Side) -> int:
        """Count the clear rows that this side got right."""
        return sum(1 for row in self.clear if row.mark(side))

    def verdict(self, settings: int) -> str:
        """Give both sides' counts, and say whether the difference is beyond chance.

        `settings` is how many settings the list ran at. The significance level is divided by it.
        """
        unclear = len(self.unclear)
        if not self.clear:
            questions = count_of(unclear, "question")
            return f"No verdict: for each of {questions}, a person must decide what is right."
        questions = count_of(len(self.clear), "question")
        if unclear:
            questions += " with clear marks"
        sentences = [
            f"Of {questions}, the plain side got {self.right('plain')} right and the recirculated "
            f"{self.right('recirculated')}: {len(self.gained)} gained and {len(self.lost)} lost."
        ]
        if len(self.gained) != len(self.lost):
            sentences.append(self._significance(allowed_chance=FALSE_VERDICTS / settings))
        if unclear:
            verb = "is" if unclear == 1 else "are"
            sentences.append(f"{unclear:,} more {verb} unclear, and not counted.")
        return " ".join(sentences)

    def _significance(self, allowed_chance: float) -> str:
        """Call a difference beyond chance only if no marking of the unclear answers can undo it."""
        is_gain = len(self.gained) > len(self.lost)
        fewer, more = sorted([len(self.gained), len(self.lost)])
        if not _is_beyond_chance(more, fewer, allowed_chance):
            return "That could be chance."
        contrary_marks = _LOST if is_gain else _GAINED
        possibly_contrary = [
            row for row in self.unclear if row.differs and _could_be(row, contrary_marks)
        ]
        if not _is_beyond_chance(more, fewer + len(possibly_contrary), allowed_chance):
            return "Whether that is beyond chance depends on the unclear answers."
        return "That gain is beyond chance." if is_gain else "That loss is beyond chance."


def _marks_of(row: Answered) -> tuple[bool | None, bool | None]:
    return row.mark("plain"), row.mark("recirculated")


def _could_be(row: Answered, marks: tuple[bool, bool]) -> bool:
    """Say whether the row could have these marks, once a person has decided its unclear ones."""
    pairs = zip(_marks_of(row), marks, strict=True)
    return all(actual is None or actual == wanted for actual, wanted in pairs)


def _is_beyond_chance(in_favour: int, against: int, allowed_chance: float) -> bool:
    """Say whether the rows in favour outnumber those against by more than luck would explain."""
    if in_favour <= against:
        return False
    signs = [1] * in_favour + [-1] * against
    return sign_flip_test(signs) < allowed_chance


def cost(rows: list[Answered]) -> str:
    """Say what recirculation cost in time, by the medians over the rows that were timed."""
    plain_waits = []
    recirculated_waits = []
    slowdowns = []
    for row in rows:
        plain = row.answers.plain.timing
        recirculated = row.answers.recirculated.timing
        if plain is None or recirculated is None:
            continue
        plain_waits.append(plain.first_token_seconds)
        recirculated_waits.append(recirculated.first_token_seconds)
        if plain.tokens_per_second and recirculated.tokens_per_second:
            slowdowns.append(plain.tokens_per_second / recirculated.tokens_per_second)
    if not plain_waits:
        return ""
    text = (
        f"The first word came after {statistics.median(recirculated_waits):.2f} s, "
        f"against {statistics.median(plain_waits):.2f} s for the plain model."
    )
    if slowdowns:
        text += f" Each further token took {statistics.median(slowdowns):.2f} times as long."
    return text


def has_shared_context(listed: PromptList) -> bool:
    """Say whether the same system prompt or messages come before every prompt of a list."""
    contexts = {tuple(row.request.earlier) for row in listed.rows}
    return len(contexts) == 1 and () not in contexts


def flaws(row: Answered, side: Side) -> list[str]:
    """Name whatever is amiss with one side's answer, apart from being wrong."""
    answer = row.answer_of(side)
    names = []
    if row.request.cuts_off(answer):
        names.append("cut off")
    if answer.repeats_itself:
        names.append("repeats itself")
    return names
