"""“What would make it say this?”: the box that opens when a token of an answer is picked."""

from collections.abc import Sequence

from pydantic import NonNegativeInt

from recirc_core.errors import InputError
from recirc_core.experiments.answers.odds import spelt_after
from recirc_core.present import spans
from recirc_core.present.control_values import values_of_contrast, values_of_request
from recirc_core.present.templates import render
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.conversations import Side
from recirc_core.results.history import Entry
from recirc_core.results.runs import Run
from recirc_core.ui.results.entries import result_as

QUESTION_TAB = "This question"


def alternatives(entry: Entry, side: Side, index: NonNegativeInt) -> str:
    """Draw what else could stand at a token of one side's answer. Each choice starts a map."""
    run = result_as(entry, Run)
    pieces = dict(run.answers)[side].pieces
    if index >= len(pieces):
        raise InputError("That answer has no such token.")
    start, end = _word_around(pieces, index)
    word = Contrast(against="".join(pieces[start:end]), lead="".join(pieces[:start]))
    # A token within a word is offered with the letters before it, so that each choice is a word.
    stem = "".join(pieces[start:index])
    others = [stem + text for text in _likeliest_at(run, side, index) if text != pieces[index]]
    values = values_of_request(entry.label.model, run.request) | values_of_contrast(word)
    return render("answer_map.alternatives", word.against, others, values)


def _word_around(pieces: Sequence[str], index: int) -> tuple[int, int]:
    """Return where the word with this token begins and ends.

    A possible answer gets a space before it unless it has one, so it can't begin within a word.
    """

    def goes_on_a_word(position: int) -> bool:
        before = "".join(pieces[:position])
        piece = pieces[position]
        return bool(piece) and spelt_after(before, piece) != piece

    start = index
    while start > 0 and goes_on_a_word(start):
        start -= 1
    end = index + 1
    while end < len(pieces) and goes_on_a_word(end):
        end += 1
    return start, end


def _likeliest_at(run: Run, side: Side, index: int) -> list[str]:
    """List both sides' likeliest tokens there. They are known only along the plain answer."""
    parting = run.answers.parting
    if side == "recirculated" and parting is not None and index > parting:
        return []
    answer_tokens = [token for token in run.score.tokens if token.role == "answer"]
    token = answer_tokens[index]
    texts = [text for text, _ in (*token.plain_likeliest, *token.recirculated_likeliest)]
    return [text for text in dict.fromkeys(texts) if spans.is_text(text)]
