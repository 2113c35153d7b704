"""Turning a prompt and a contrast into tokens, and choosing whatever the contrast leaves open."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.margins import (
    LONGEST_FOR_SLOPES,
    expectations,
    margin_slopes,
)
from recirc_core.experiments.answer_maps.readings import Probe, Reading, answer_text, read_sides
from recirc_core.experiments.answers.answering import checked_prompt
from recirc_core.experiments.answers.odds import checked_choices, spelt_after, text_before_answer
from recirc_core.experiments.context import Context
from recirc_core.jobs import Steps, uncounted
from recirc_core.models import GenerationRequest, Model
from recirc_core.models.batching import Ids, LoglikelihoodRequest
from recirc_core.models.tokenizer import TextStream
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.requests import Query
from recirc_core.strings import clean

END_OF_ANSWER = "(the end)"
# An answer that is read as a sentence is followed for at most so many tokens.
SENTENCE_TOKENS = 24


class Asking(NamedTuple):
    """A question as its asker put it."""

    query: Query
    contrast: Contrast = Contrast()
    writes_answers: bool = True
    # The page reads an answer as a person does. It ends with its first sentence, and a contrast
    # with no lead is placed within it. Otherwise such a contrast is at the answer's first token.
    as_sentence: bool = False

    @classmethod
    def on_the_page(cls, query: Query, contrast: Contrast) -> "Asking":
        length = min(query.max_new_tokens, SENTENCE_TOKENS)
        return cls(query.model_copy(update={"max_new_tokens": length}), contrast, as_sentence=True)


@dataclass(frozen=True)
class PosedQuestion:
    """A question in tokens, with the plain model's reading of it. Its context is in float32."""

    context: Context
    asking: Asking
    contrast: Contrast
    probe: Probe
    plain: Reading

    def text_of(self, reading: Reading) -> str:
        return answer_text(self.context.model, self.probe, reading.ids)

    def about(self) -> dict[str, Any]:
        """Return the fields of an `AboutAnswer`."""
        return {
            "provenance": self.context.provenance(),
            "query": self.asking.query,
            "contrast": self.contrast,
            "plain_margin": self.plain.margin,
            "plain_answer": self.text_of(self.plain) if self.asking.writes_answers else None,
        }

    def slopes(self, ramp: int = 0) -> Steps[Tensor | None]:
        """Return the margin's slopes [source, destination], or None if the prompt is too long."""
        toward = LoglikelihoodRequest(self.probe.writing.prompt, self.probe.toward)
        against = LoglikelihoodRequest(self.probe.writing.prompt, self.probe.against)
        if max(len(toward.row), len(against.row)) > LONGEST_FOR_SLOPES:
            return None
        return (yield from margin_slopes(self.context, toward, against, ramp))


def pose(context: Context, asking: Asking) -> Steps[PosedQuestion]:
    """Check a question, have the plain model answer it, and settle its contrast."""
    wanted = _checked(asking.contrast)
    # A margin has no interval that could allow for bfloat16's rounding.
    context = context.in_float32()
    model = context.model
    query = asking.query
    prompt = tuple(checked_prompt(model, query).ids)
    if len(prompt) < 2:
        raise InputError("The prompt is a single token, which no loop can change. Add a word.")

    answer_tokens = query.max_new_tokens if asking.writes_answers else 0
    writing = GenerationRequest(prompt, answer_tokens, query.sampling)
    probe = Probe(writing, one_sentence=asking.as_sentence)
    answer: Ids = ()
    if asking.writes_answers:
        (written,) = yield from uncounted(read_sides(context, probe, [None]))
        answer = tuple(written.ids)

    lead = tuple(model.tokenizer.encode(wanted.lead))
    if asking.as_sentence and not lead:
        lead = yield from _lead_within(context, probe, answer, wanted)
    lead_text = _spell(model, lead, after=prompt)
    before = text_before_answer(query, model.tokenizer.chats) + lead_text
    toward, against = yield from _both_ways(context, prompt + lead, before, wanted)
    model.check_length(len(prompt + lead), max(len(toward), len(against)))

    probe = probe._replace(toward=lead + toward, against=lead + against)
    margin_only = probe._replace(writing=writing._replace(max_new_tokens=0))
    (weighed,) = yield from uncounted(read_sides(context, margin_only, [None]))
    contrast = Contrast(
        toward=_spell(model, toward, after=prompt + lead),
        against=_spell(model, against, after=prompt + lead),
        lead=lead_text,
    )
    return PosedQuestion(context, asking, contrast, probe, Reading(weighed.margin, list(answer)))


def _checked(contrast: Contrast) -> Contrast:
    checked_choices([text for text in (contrast.toward, contrast.against) if text.strip()])
    return Contrast(**{name: clean(text) for name, text in contrast})


def _lead_within(context: Context, probe: Probe, answer: Ids, wanted: Contrast) -> Steps[Ids]:
    """Return the tokens of the plain answer that come before the place for a contrast.

    That place is where the answer gives one of the two. If neither was asked for, it is where the
    plain model came closest to writing another word. A choice between marks of punctuation counts
    only if there is no other.
    """
    model = context.model
    prompt = probe.writing.prompt
    words = [text.strip() for text in (wanted.against, wanted.toward) if text.strip()]
    shown = answer_text(model, probe, answer)
    starts = [len(_spell(model, answer[:count], after=prompt)) for count in range(len(answer))]
    if words:
        either_word = "|".join(map(re.escape, words))
        found = re.search(rf"\s?(?<!\w)(?:{either_word})(?!\w)", shown)
        place = starts.index(found.start()) if found and found.start() in starts else 0
        return answer[:place]

    expected = yield from expectations(context, prompt + answer[:-1], len(answer))
    places = [place for place, start in enumerate(starts) if start < len(shown)]

    def dullness(place: int) -> tuple[bool, float]:
        pieces = [model.tokenizer.piece(token) for token, _ in expected[place].likeliest]
        are_words = all(piece.strip()[:1].isalnum() for piece in pieces)
        return not are_words, expected[place].gap

    return answer[: min(places, key=dullness, default=0)]


def _both_ways(
    context: Context, ids: Ids, text_before: str, wanted: Contrast
) -> Steps[tuple[Ids, Ids]]:
    """Return the tokens toward and against. One that is missing is the likeliest other token."""
    tokenizer = context.model.tokenizer
    toward, against = (
        tuple(tokenizer.encode(spelt_after(text_before, text))) if text else ()
        for text in (wanted.toward, wanted.against)
    )
    if toward and toward == against:
        raise InputError("The two possible answers are the same. Give two that differ.")
    if toward and against:
        return toward, against

    (expected,) = yield from expectations(context, ids, 1)
    if not against:
        token, _ = expected.best_other_than(toward[0] if toward else None)
        against = (token,)
    if not toward:
        token, _ = expected.best_other_than(against[0])
        toward = (token,)
    return toward, against


def _spell(model: Model, ids: Ids, after: Ids) -> str:
    """Return tokens as they read after others. A lone one shows even if it is no whole letter."""
    if len(ids) == 1 and ids[0] in model.stop_ids:
        return END_OF_ANSWER
    stream = TextStream(model.tokenizer, after)
    text = "".join(stream.add(token) for token in ids) + stream.flush()
    if len(ids) == 1 and "\ufffd" in text:
        return model.tokenizer.piece(ids[0])
    return text
