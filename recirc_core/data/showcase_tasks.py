"""The tasks on which showcases are sought, made from the templates in assets/showcases.toml."""

import random
import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

from recirc_core.errors import InputError
from recirc_core.paths import bundled
from recirc_core.results.messages import Question
from recirc_core.results.requests import Query

Kind = Literal["aim", "mirror"]

# A template can take up to so many different words from each pool.
_DRAWN_FROM_A_POOL = 3
_MOST_DRAWS = 2000
_LISTED_TASK = "memory"
_LISTED_PAIRS = 20


class Puzzle(NamedTuple):
    """A short story and a question, whose answer is the one word after `lead`."""

    story: str
    question: str
    lead: str
    right: str
    wrong: str

    def query(self, chats: bool) -> Query:
        """Ask a model that chats, and begin its answer for it. Any other goes on from the lead."""
        if chats:
            return Query(prompt=f"{self.story} {self.question}", answer_start=self.lead)
        return Query(prompt=f"{self.story} {self.lead}")


@dataclass(frozen=True)
class ShowcaseTask:
    """Templates for questions that a setting is to help on, and for their mirror images."""

    name: str
    title: str
    aim: dict[str, str]
    mirror: dict[str, str]

    def puzzles(self, kind: Kind, count: int) -> list[Puzzle]:
        """Fill in one kind's template in so many different ways, which are always the same."""
        template = self.aim if kind == "aim" else self.mirror
        pools = _read()["pools"]
        chance = random.Random(f"{self.name} {kind}")
        puzzles: dict[Puzzle, None] = {}
        for _ in range(_MOST_DRAWS):
            words = {name: chance.sample(pool, _DRAWN_FROM_A_POOL) for name, pool in pools.items()}
            puzzles[Puzzle(*(template[part].format(**words) for part in Puzzle._fields))] = None
            if len(puzzles) == count:
                return list(puzzles)
        raise InputError(f"The task {self.name} has fewer than {count} different questions.")


def showcase_tasks() -> dict[str, ShowcaseTask]:
    """Return the tasks by name, in the order in which their showcases are offered."""
    return {fields["name"]: ShowcaseTask(**fields) for fields in _read()["task"]}


def puzzle_questions(chats: bool) -> list[Question]:
    """Return an example list to find a setting for: one task's two kinds of question, in turns."""
    task = showcase_tasks()[_LISTED_TASK]
    pairs = zip(
        task.puzzles("aim", _LISTED_PAIRS), task.puzzles("mirror", _LISTED_PAIRS), strict=True
    )
    return [
        Question(prompt=puzzle.query(chats).prompt, expected=(puzzle.right,))
        for pair in pairs
        for puzzle in pair
    ]


@cache
def _read() -> dict[str, Any]:
    return tomllib.loads((bundled("assets") / "showcases.toml").read_text(encoding="utf-8"))
