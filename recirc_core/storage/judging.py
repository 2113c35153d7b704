"""A list of prompts as both sides answered it, and a blind vote on it. docs/interface.md describes the formats."""

import base64
import re
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from recirc_core.records import Record
from recirc_core.storage.schemas import Answer, Answers, AnySetting, Provenance, Request

Vote = Literal["left", "right", "tie"]
_IN_A_WORD = r"[^\W_\u0e00-\u0eff\u2e80-\ud7af]"  # Thai and East Asian scripts run words together.


class Answered(Record):
    """One prompt at one setting."""

    number: NonNegativeInt  # of the prompt, from zero
    request: Request
    answers: Answers
    provenance: Provenance
    expected: str = ""

    @property
    def differs(self) -> bool:
        """To a reader, who can't see how a text was cut into tokens."""
        return self.answers.plain.text.strip() != self.answers.recirculated.text.strip()

    def is_right(self, answer: Answer) -> bool:
        """Whether it holds the expected words, not within a longer word or number. Only a lone letter minds case."""
        expected, text = (each.replace("’", "'").replace("−", "-") for each in (self.expected, answer.text))
        words = r"\s+".join(map(re.escape, expected.split()))
        whole = rf"(?<!{_IN_A_WORD})(?<!\d[.,])(?!(?<=-)(?<!\w-)\d){words}(?!{_IN_A_WORD}|[.,]\d)"
        return bool(re.search(whole, text, re.IGNORECASE if len(expected) > 1 else re.NOFLAG))


class PromptList(Record):
    """As far as it has got."""

    prompts: NonNegativeInt
    settings: tuple[AnySetting, ...] = Field(min_length=1)
    rows: tuple[Answered, ...] = ()
    left_out: tuple[str, ...] = ()  # why, for each prompt that was refused
    done: NonNegativeInt = 0

    def at(self, setting: object) -> list[Answered]:
        return [row for row in self.rows if str(row.request.setting) == str(setting)]


class Pair(Record):
    number: NonNegativeInt  # of the prompt
    left: str
    right: str


class Ballot(Record):
    """The pairs are fixed before the first vote. Which side wrote what is sealed, so that no glance gives it away."""

    format: Literal["recirc-vote"] = "recirc-vote"
    version: Literal[1] = 1
    sealed: str  # the list, as JSON in base64
    pairs: tuple[Pair, ...] = ()
    votes: tuple[Vote, ...] = ()

    @classmethod
    def sealing(cls, listed: PromptList, *pairs: Pair) -> Self:
        return cls(sealed=base64.b64encode(listed.model_dump_json().encode()).decode(), pairs=pairs)

    @property
    def listed(self) -> PromptList:
        return PromptList.model_validate_json(base64.b64decode(self.sealed))

    @property
    def is_over(self) -> bool:
        return len(self.votes) == len(self.pairs)

    @model_validator(mode="after")
    def _fits_its_list(self) -> Self:
        known = {row.number for row in self.listed.rows}
        if len(self.votes) > len(self.pairs) or any(pair.number not in known for pair in self.pairs):
            raise ValueError("its votes, pairs and prompts don't match")
        return self
