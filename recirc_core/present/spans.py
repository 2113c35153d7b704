"""A text as the spans that the templates colour, one for each token that can be seen."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from recirc_core.results.scores import Role, Score, Token

# A token gets full colour from a change in loss of this many nats.
FULL_COLOUR_NATS = 0.5
# In the ripple, the effect of one recirculated token, full colour is this change in percent.
FULL_RIPPLE_PERCENT = 10

# A token that is part of a character is written as bytes such as \xe4, or as U+FFFD.
_PART_OF_A_CHARACTER = re.compile(r"\\x[0-9a-f]{2}|\ufffd")
_SPECIAL_TOKEN = re.compile(r"<.+>$", re.DOTALL)


@dataclass(frozen=True)
class Span:
    """A scored token as it is shown. Tokens that share a character are shown as one."""

    # The index in `Score.tokens` of the first of its tokens.
    index: int
    text: str
    role: Role
    # The change in loss over all its tokens, in nats.
    delta: float
    # The first token of a window with no BOS is shown, although it has no score.
    unscored: bool = False


def of_score(score: Score) -> list[Span]:
    """Cut a scored text into spans."""
    return of_tokens(score.tokens, [token.delta for token in score.tokens])


def of_tokens(tokens: Sequence[Token], deltas: Sequence[float]) -> list[Span]:
    """Cut a text into spans, given each token's change in loss."""
    shown = []
    first = 0
    for index, token in enumerate(tokens):
        # This is the text of an unscored token just before this one.
        if token.before:
            shown.append(Span(index, token.before, role="template", delta=0, unscored=True))
        # Of the tokens that share a character only the last has text, so their span is made there.
        is_last = index == len(tokens) - 1
        if token.text or is_last:
            shown.append(Span(first, token.text, token.role, sum(deltas[first : index + 1])))
            first = index + 1
    return shown


def colour_depth(value: float, full: float) -> float:
    """Return how strongly to colour a value: 0 for zero, and 1 for a size of `full` or more."""
    return round(min(abs(value) / full, 1), 2)


def of_pieces(pieces: list[str]) -> list[tuple[int, str, int]]:
    """Return each token that has text: its position, its text and its last character's index.

    `pieces` are the tokens' texts, and the index is into all of them joined.
    """
    shown = []
    characters = 0
    for position, piece in enumerate(pieces):
        characters += len(piece)
        if piece:
            shown.append((position, piece, characters - 1))
    return shown


def has_bytes(text: str) -> bool:
    """Say whether some tokens' text shows part of a character."""
    return _PART_OF_A_CHARACTER.search(text) is not None


def is_text(piece: str) -> bool:
    """Say whether a token could be typed, which a special token or part of a character can't."""
    if not piece or _SPECIAL_TOKEN.match(piece):
        return False
    return "\\x" not in piece and "\ufffd" not in piece
