"""The map for a question, and a loop's range of strengths, in words.

A contrast is two ways in which an answer could go on. Its margin is shown as the *share* that
`toward` has of the two probabilities, since anyone can read a percentage.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from recirc_core.present.sentences.numbers import chance, with_minus_signs
from recirc_core.results.answer_maps import (
    AboutAnswer,
    AnswerCell,
    AnswerMap,
    StrengthPoint,
    StrengthRange,
)
from recirc_core.results.requests import Query
from recirc_core.strings import count_of

# A change of this many nats gets full colour, unless it takes more than that to tip the answer. So
# a small move stays pale however close the call is.
SMALLEST_SCALE = 1.0
# Perplexity is measured here on too little text for a smaller change to mean anything.
_SMALLEST_PERCENT = 5
_TENFOLD_PERCENT = 900
_GROUPS_IN_A_HEADLINE = 2
# Answers are named only if that accounts for this share of the loops.
_SHARE_TO_NAME = 0.6
_WORDS_IN_A_HEADLINE = 4
_ENDING_CHARACTERS = 24
_NAMES_OF_SIGNS = {
    " ": "a space",
    "\n": "a new line",
    "\n\n": "a new paragraph",
    ",": "a comma",
    ".": "a full stop",
}


class Group(NamedTuple):
    """The measured cells that gave one answer."""

    answer: str
    cells: list[AnswerCell]
    is_plain: bool


def groups_of(found: AnswerMap) -> list[Group]:
    """Group the cells by answer: the plain one first, and then the commonest."""
    cells_by_answer = defaultdict(list)
    for cell in found.cells:
        if cell.answer is not None:
            cells_by_answer[cell.answer].append(cell)
    groups = [
        Group(answer, cells, is_plain=answer == found.plain_answer)
        for answer, cells in cells_by_answer.items()
    ]
    return sorted(groups, key=lambda group: (not group.is_plain, -len(group.cells)))


def typical_cell(group: Group) -> AnswerCell:
    """Return the middle cell of a group by its margin, which is unlikely to be a near tie."""
    by_change = sorted(group.cells, key=lambda cell: cell.margin_change or 0)
    return by_change[len(by_change) // 2]


def share(margin: float) -> float:
    """Return the share of `toward` in the two probabilities. tanh can't overflow, as exp would."""
    return (1 + math.tanh(margin / 2)) / 2


def share_in_words(margin: float) -> str:
    part = share(margin)
    if part > 0.999:
        return "over 99.9%"
    return "under 0.1%" if part < 0.001 else chance(part)


def quote(text: str) -> str:
    """Put a text into quotation marks on one line, or name it if it would hardly show."""
    if text in _NAMES_OF_SIGNS:
        return _NAMES_OF_SIGNS[text]
    if not text.strip():
        return "white space" if text else "nothing"
    return f"“{' '.join(text.split())}”"


def strength(alpha: float) -> str:
    return with_minus_signs(f"{alpha:g}")


def scale_of(found: AnswerMap) -> float:
    """Return the change in the margin that gets full colour."""
    return max(abs(found.plain_margin), SMALLEST_SCALE)


def words_before(about: AboutAnswer) -> str:
    """Return the last few words of the answer that come before the contrast."""
    lead = " ".join((about.query.answer_start + about.contrast.lead).split())
    if len(lead) <= _ENDING_CHARACTERS:
        return lead
    return "…" + lead[-_ENDING_CHARACTERS:].partition(" ")[2]


def contrast(about: AboutAnswer) -> str:
    """Say which choice the odds are of, and how the plain model makes it."""
    toward = quote(about.contrast.toward)
    against = quote(about.contrast.against)
    lead = words_before(about)
    place = f"After “{lead}”" if lead else "At the start of the answer"
    return (
        f"{place}, between {toward} and {against}, "
        f"the plain model gives {toward} {share_in_words(about.plain_margin)}."
    )


def how_far_followed(query: Query, one_sentence: bool) -> str:
    tokens = count_of(query.max_new_tokens, "token")
    if one_sentence:
        return f"Answers are followed to the end of their first sentence, or for {tokens}."
    return f"Answers are followed for up to {tokens}."


def headline(found: AnswerMap) -> str:
    """Say what the measured loops did to the answer, or else to the odds."""
    measured = found.measured_cells
    if not measured:
        return "No loop has been measured yet. The dashes are only an estimate."
    is_whole = len(measured) == len(found.cells)
    so_far = " tried" if is_whole else " tried so far"
    loops = f"the {count_of(len(measured), 'loop')}{so_far}"
    changing = sum(found.changes_answer(cell) for cell in measured)
    if found.plain_answer is None:
        return odds_moved(found)
    if not changing:
        return f"None of {loops} changes this answer at strength {strength(found.alpha or 0)}."

    groups = groups_of(found)
    named = _groups_to_name(found, groups)
    in_named = sum(len(group.cells) for group in named)
    if in_named >= _SHARE_TO_NAME * len(measured):
        return f"Of {loops}, {_who_says_what(named, others=len(measured) - in_named)}."
    ways = count_of(sum(not group.is_plain for group in groups), "different way")
    return f"Of {loops}, {changing:,} {'changes' if changing == 1 else 'change'} it, in {ways}."


def _groups_to_name(found: AnswerMap, groups: list[Group]) -> list[Group]:
    """Return the first groups, and the commonest with the word that the map's colour is of."""
    named = groups[:_GROUPS_IN_A_HEADLINE]
    sought = found.contrast.lead + found.contrast.toward
    with_word = [group for group in groups if group.answer.startswith(sought)]
    if with_word and with_word[0] not in named:
        named.append(with_word[0])
    return named


def _who_says_what(named: Sequence[Group], others: int) -> str:
    """Write such words as: 380 say “… Lima”, and 41 say “… Oslo”."""
    parts: list[str] = []
    for group in named:
        rival = next((other for other in named if other is not group), group)
        answer = _where_it_parts(group.answer, rival.answer)
        count = len(group.cells)
        ending = "s" if count == 1 else ""
        if not group.is_plain:
            parts.append(f"{count:,} say{ending} {answer}")
        elif answer.endswith("…”"):
            parts.append(f"{count:,} keep{ending} the plain answer")
        else:
            parts.append(f"{count:,} say{ending} {answer} as before")
    if others:
        parts.append(f"{others:,} {'says' if others == 1 else 'say'} something else")
    *first, last = parts
    return f"{', '.join(first)}, and {last}" if first else last


def _where_it_parts(answer: str, rival: str) -> str:
    """Quote a few words of an answer, from the first word that its rival does not share."""
    words = answer.split()
    # An answer that is only the beginning of the other keeps its last word.
    pairs = zip(words[:-1], rival.split()[:-1], strict=False)
    shared = 0 if answer == rival else len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    shown = words[shared : shared + _WORDS_IN_A_HEADLINE]
    before = ["…"] if shared else []
    after = ["…"] if len(words) > shared + len(shown) else []
    return quote(" ".join([*before, *shown, *after]).removesuffix("."))


def odds_moved(found: AnswerMap) -> str:
    """Say how far the measured loops move the odds."""
    margins = [found.margin_of(cell) for cell in found.measured_cells]
    tipped = sum(found.tips(margin) for margin in margins)
    moved = (
        f"The loops move the share of {quote(found.contrast.toward)} "
        f"from {share_in_words(found.plain_margin)} "
        f"to between {share_in_words(min(margins))} and {share_in_words(max(margins))}"
    )
    if not tipped:
        return f"{moved}, and none tips the choice."
    return f"{moved}, and {tipped:,} {'tips' if tipped == 1 else 'tip'} the choice."


def leaves_it_as_it_was(found: AnswerMap) -> bool:
    """Say whether no measured loop both tips the choice and changes the answer."""
    return not any(
        found.tips(found.margin_of(cell)) and found.changes_answer(cell) for cell in found.cells
    )


def about_cell(found: AnswerMap, cell: AnswerCell) -> str:
    """Write what shows while a cell is pointed at or has the focus."""
    loop = f"Layer {cell.source} back to {cell.destination}"
    toward = quote(found.contrast.toward)
    against = quote(found.contrast.against)
    if not cell.measured:
        if cell.slope is None:
            return f"{loop} is not measured."
        favoured = toward if push_of(found, cell) > 0 else against
        return f"{loop} is not measured. It seems to favour {favoured}."
    odds = f"{share_in_words(found.margin_of(cell))} for {toward} over {against}"
    if cell.answer is None:
        return f"{loop}: {odds}."
    says = "says" if found.changes_answer(cell) else "still says"
    return f"{loop} {says} {quote(cell.answer)} ({odds})"


def push_of(found: AnswerMap, cell: AnswerCell) -> float:
    """Return a cell's measured change in the margin, or else what its slope suggests."""
    if cell.margin_change is not None:
        return cell.margin_change
    return (cell.slope or 0) * (1 if found.alpha is None else found.alpha)


def strongest_cell(found: AnswerMap) -> AnswerCell:
    """Return the cell that pushes hardest against the plain model's choice."""
    direction = -1 if found.plain_margin > 0 else 1
    cells = found.measured_cells or found.cells
    return max(cells, key=lambda cell: direction * push_of(found, cell))


def about_point(measured: StrengthRange, point: StrengthPoint) -> str:
    """Say what kind of outcome one strength has, and what it costs."""
    if point.is_broken:
        return f"The model has broken down: it {on_ordinary_text(point.perplexity_percent or 0)}."
    if point.answer == measured.plain_answer:
        outcome = "That is the plain answer."
    elif point.answer == point.control_answer:
        outcome = "The answer changes, but a dummy loop does that too."
    else:
        outcome = "The answer changes."
    if point.perplexity_percent is None or point.alpha == 0:
        return outcome
    return f"{outcome} The model {on_ordinary_text(point.perplexity_percent)}."


def on_ordinary_text(percent: float) -> str:
    """Put a change in perplexity into everyday words, which follow a subject."""
    if abs(percent) < _SMALLEST_PERCENT:
        return "guesses everyday text about as well as before"
    if percent >= _TENFOLD_PERCENT:
        return "guesses everyday text over ten times worse"
    return f"guesses everyday text about {abs(percent):.0f}% {'worse' if percent > 0 else 'better'}"


def perplexity_change(percent: float) -> str:
    """Word a change in perplexity, to follow "is"."""
    if abs(percent) < _SMALLEST_PERCENT:
        return "about the same"
    if percent >= _TENFOLD_PERCENT:
        return "over ten times as high"
    return f"about {abs(percent):.0f}% {'higher' if percent > 0 else 'lower'}"


def search_outcome(measured: StrengthRange) -> str:
    """Say what the search for the gentlest setting found."""
    search = measured.search
    if search is None:
        return ""
    tried = f"the {count_of(search.loops_tried, 'loop')} that push hardest"
    if search.alpha is None:
        return (
            f"None of {tried} changes this answer, at any strength that leaves the model whole. "
            "This is the first of them."
        )
    loop = f"{measured.source}→{measured.destination}"
    return f"Of {tried}, the gentlest to change it is {loop} at strength {strength(search.alpha)}."
