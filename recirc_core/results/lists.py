"""A list of prompts as both sides answered it, and a blind vote on those answers.

The two sides are the plain model and the recirculated one. A mark says whether an answer is right,
by the rules in `marking` or by the user's word. docs/formats.md describes the formats.
"""

import base64
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from recirc_core.marking import mark, mark_unfinished
from recirc_core.results.answers import Answer, Answers
from recirc_core.results.conversations import SIDES, Side
from recirc_core.results.provenance import Provenance
from recirc_core.results.record import Record
from recirc_core.results.requests import Request
from recirc_core.results.stored_settings import AnySetting

Vote = Literal["left", "right", "tie"]


# The cache is there because a list's marks are asked for again each time that it is drawn.
@lru_cache(maxsize=4096)
def _mark_by_rules(
    answer: str, accepted: tuple[str, ...], question: str, is_cut_off: bool
) -> bool | None:
    if is_cut_off:
        return mark_unfinished(answer, accepted, question)
    return mark(answer, accepted, question)


class Answered(Record):
    """One row of a list: both sides' answers to one prompt at one setting."""

    # Which of the list's prompts this is, counted from zero.
    number: NonNegativeInt
    request: Request
    answers: Answers
    provenance: Provenance
    # The right answer, if the list gave one.
    expected: str = ""
    also_accepted: tuple[str, ...] = ()
    # The marks that the user has set, which count in place of the rules' marks.
    overruled: Mapping[Side, bool] = Field(default_factory=dict)

    @property
    def accepted(self) -> tuple[str, ...]:
        """Every answer that counts as right. There are none if nothing was expected."""
        if not self.expected.strip():
            return ()
        return (self.expected, *self.also_accepted)

    @property
    def differs(self) -> bool:
        """Whether the answers differ to a reader, who can't see how they were cut into tokens."""
        return self.answers.plain.text.strip() != self.answers.recirculated.text.strip()

    def answer_of(self, side: Side) -> Answer:
        return self.answers.plain if side == "plain" else self.answers.recirculated

    def mark(self, side: Side) -> bool | None:
        """Say whether that side is right, or None if that is unclear or nothing was expected."""
        if side in self.overruled:
            return self.overruled[side]
        if not self.accepted:
            return None
        answer = self.answer_of(side)
        is_cut_off = self.request.cuts_off(answer)
        return _mark_by_rules(answer.text, self.accepted, self.request.prompt, is_cut_off)

    def with_mark_on(self, text: str, is_right: bool | None) -> Self:
        """Return the row with the user's mark on any answer that says `text`. None removes it."""
        sides = [side for side in SIDES if self.answer_of(side).text.strip() == text.strip()]
        overruled = {side: right for side, right in self.overruled.items() if side not in sides}
        if is_right is not None:
            overruled |= dict.fromkeys(sides, is_right)
        return self.model_copy(update={"overruled": overruled})


class PromptList(Record):
    """A list of prompts, with the answers that have been written so far."""

    # How many prompts the list has. Each is answered at every setting.
    prompts: NonNegativeInt
    settings: tuple[AnySetting, ...] = Field(min_length=1)
    rows: tuple[Answered, ...] = ()
    # The reason for each prompt that was refused.
    left_out: tuple[str, ...] = ()
    # How many pairs of a prompt and a setting have been answered or refused.
    done: NonNegativeInt = 0
    # Notes on whatever the list's files hold that was not used.
    notes: tuple[str, ...] = ()

    def at(self, setting: object) -> list[Answered]:
        """Return the rows that were answered at this setting."""
        return [row for row in self.rows if str(row.request.setting) == str(setting)]

    def with_mark(self, index: int, side: Side, is_right: bool | None) -> Self:
        """Return the list with the user's mark on one answer of the row at `index`.

        None removes it, so that the rules decide again. Every answer to that prompt with the same
        text gets the same mark, or else two identical answers could count as a gain or a loss.
        """
        chosen = self.rows[index]
        text = chosen.answer_of(side).text
        rows = tuple(
            row.with_mark_on(text, is_right) if row.number == chosen.number else row
            for row in self.rows
        )
        return self.model_copy(update={"rows": rows})


class Pair(Record):
    """Two answers to one prompt as the voter sees them, with no sign of which side wrote which."""

    # Which of the list's prompts they answer, counted from zero.
    number: NonNegativeInt
    left: str
    right: str


def _seal(prompt_list: PromptList) -> str:
    return base64.b64encode(prompt_list.model_dump_json().encode()).decode()


class Ballot(Record):
    """A blind vote on a list's answers. Its pairs are fixed before the first vote."""

    format: Literal["recirc-vote"] = "recirc-vote"
    version: Literal[1] = 1
    # The list, as JSON in base64, so that no glance gives away which side wrote what.
    sealed: str
    pairs: tuple[Pair, ...] = ()
    # The votes so far, in the order of the pairs.
    votes: tuple[Vote, ...] = ()
    # The last vote can be taken back like any other, so the voter must ask to see the sides.
    awaits_reveal: bool = Field(default=False, exclude_if=lambda awaits: not awaits)

    @classmethod
    def sealing(cls, listed: PromptList, *pairs: Pair) -> Self:
        """Make a ballot on these pairs, with the list sealed inside it."""
        return cls(sealed=_seal(listed), pairs=pairs)

    @property
    def listed(self) -> PromptList:
        """The list, unsealed."""
        return PromptList.model_validate_json(base64.b64decode(self.sealed))

    def with_list(self, listed: PromptList) -> Self:
        """Return the same pairs and votes with this list sealed in, as after a change of marks."""
        return self.model_copy(update={"sealed": _seal(listed)})

    @property
    def is_over(self) -> bool:
        """Whether the sides are revealed."""
        return self.has_every_vote and not self.awaits_reveal

    @property
    def has_every_vote(self) -> bool:
        return len(self.votes) == len(self.pairs)

    @model_validator(mode="after")
    def _check_that_it_fits_its_list(self) -> Self:
        answered = {row.number for row in self.listed.rows}
        has_unknown_prompt = any(pair.number not in answered for pair in self.pairs)
        if has_unknown_prompt or len(self.votes) > len(self.pairs):
            raise ValueError("its votes, pairs and prompts don't match")
        return self
