"""Questions as items, each of which has a right answer and rivals that can be weighed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from recirc_core.data.showcase_tasks import Puzzle
from recirc_core.experiments.answer_maps.margins import expectations
from recirc_core.experiments.answers.answering import checked_prompt
from recirc_core.experiments.answers.odds import spelt_after, text_before_answer
from recirc_core.experiments.cached_requests import run_loglikelihoods
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, Progress, relay
from recirc_core.models import GenerationRequest, Model
from recirc_core.models.batching import Ids, LoglikelihoodRequest, common_prefix
from recirc_core.results.messages import MultipleChoice, Question
from recirc_core.results.requests import Query

# A list with no more different answers than this is taken to choose among them, as Yes and No are.
_MOST_IN_A_CLOSED_SET = 6
# The right answer is weighed at so many places of the plain one, to find where it belongs.
_PLACES_TRIED = 3
_TOKENS_OF_A_PUZZLES_ANSWER = 10
_GAP = "_"


class Option(NamedTuple):
    """A possible answer, and the request for its likelihood."""

    text: str
    request: LoglikelihoodRequest


@dataclass(frozen=True)
class Item:
    """One question. `judged_by` says when a side has it right.

    - "mark": the answer that the side writes, by `writing`, is marked right.
    - "likelihood": the right answer is likelier than every rival.
    - "first word": what the side writes begins with the right answer, and does not go on to name a
      rival within that sentence, as "tea and coffee" would.
    """

    number: int
    prompt: str
    expected: tuple[str, ...]
    right: Option
    rivals: tuple[Option, ...]
    judged_by: Literal["mark", "likelihood", "first word"]
    writing: GenerationRequest | None = None

    @property
    def options(self) -> tuple[Option, ...]:
        return (self.right, *self.rivals)


def puzzle_item(model: Model, number: int, puzzle: Puzzle) -> Item:
    """Make an item of a showcase's question. Its answers are cut where their tokens part."""
    query = puzzle.query(model.tokenizer.chats)
    prompt = tuple(checked_prompt(model, query).ids)
    words = (puzzle.right, puzzle.wrong)
    spellings = [tuple(model.tokenizer.encode(f" {word}")) for word in words]
    length = common_prefix(spellings) + 1
    right, wrong = (
        Option(word, LoglikelihoodRequest(prompt, ids[:length]))
        for word, ids in zip(words, spellings, strict=True)
    )
    writing = GenerationRequest(prompt, _TOKENS_OF_A_PUZZLES_ANSWER)
    return Item(number, query.prompt, (puzzle.right,), right, (wrong,), "first word", writing)


def choice_item(model: Model, number: int, question: MultipleChoice, bos: bool) -> Item:
    """Ask a multiple-choice question as `eval --data` does: as ARC, or with a gap as WinoGrande."""
    before, _, after = question.stem.partition(_GAP)
    has_gap = question.stem.count(_GAP) == 1 and bool(after.strip())

    def option(choice: str) -> Option:
        if has_gap:
            start, rest = before + choice, f" {after.strip()}"
        else:
            start, rest = f"Question: {question.stem}\nAnswer:", f" {choice}"
        context = model.tokenizer.plain_prompt(start, bos).ids
        whole = model.tokenizer.plain_prompt(start + rest, bos).ids
        model.check_length(len(whole))
        continuation = whole[len(context) :] or model.tokenizer.encode(rest)
        return Option(choice, LoglikelihoodRequest(tuple(context), tuple(continuation)))

    options = [option(choice) for choice in question.choices]
    right = options.pop(question.right)
    return Item(number, question.stem, (right.text,), right, tuple(options), "likelihood")


def closed_set(questions: Sequence[Question]) -> list[str]:
    """Return the few answers that a list's questions share among them, or [] if it has many."""
    spellings = {question.expected[0].casefold(): question.expected[0] for question in questions}
    counts = Counter(question.expected[0].casefold() for question in questions)
    is_closed = len(counts) <= min(_MOST_IN_A_CLOSED_SET, len(questions) // 2)
    return list(spellings.values()) if is_closed else []


class WrittenQuestion(NamedTuple):
    """A question whose answer is written out, with the plain model's answer to it."""

    number: int
    query: Query
    expected: tuple[str, ...]
    writing: GenerationRequest
    plain_answer: Ids


def written_item(context: Context, question: WrittenQuestion, others: Sequence[str]) -> Job[Item]:
    """Find the place in the plain answer where the right one belongs, and its rivals there.

    A model seldom blurts out its result, so "Paris" is weighed after "The capital is". The rivals
    are the `others` that this question does not accept, or else the likeliest other token.
    """
    accepted = {text.casefold() for text in question.expected}
    wrong = [text for text in others if text.casefold() not in accepted]
    place = yield from _likeliest_place(context, question, [*question.expected, *wrong])
    right = yield from _likeliest(context, _options_at(context, question, place, question.expected))

    rivals = []
    for text in wrong:
        rival = yield from _likeliest(context, _options_at(context, question, place, [text]))
        rivals.append(rival)
    if not rivals:
        right, rival = yield from _at_the_weakest_token(context, right)
        rivals = [rival]
    prompt = question.query.prompt
    return Item(
        question.number, prompt, question.expected, right, tuple(rivals), "mark", question.writing
    )


def _options_at(
    context: Context, question: WrittenQuestion, place: int, texts: Sequence[str]
) -> list[Option]:
    """Spell each text after so many tokens of the plain answer, with and without a capital."""
    tokenizer = context.model.tokenizer
    lead = question.plain_answer[:place]
    before = text_before_answer(question.query, tokenizer.chats) + tokenizer.decode(list(lead))
    options = []
    for text in texts:
        cases = [text, text[0].upper() + text[1:], text[0].lower() + text[1:]]
        for spelling in dict.fromkeys(cases):
            spaced = f" {spelling}" if spelling[0] in "$€£" and before[-1:].strip() else spelling
            ids = tuple(tokenizer.encode(spelt_after(before, spaced)))
            options.append(Option(text, LoglikelihoodRequest(question.writing.prompt + lead, ids)))
    return options


def _likeliest_place(context: Context, question: WrittenQuestion, texts: Sequence[str]) -> Job[int]:
    """Return how many tokens of the plain answer come before the likeliest place for any text."""
    places = range(len(question.plain_answer) + 1)
    options = [_options_at(context, question, place, texts) for place in places]
    first_tokens = [{option.request.continuation[0] for option in at} for at in options]
    asked = sorted(set().union(*first_tokens))
    whole = question.writing.prompt + question.plain_answer
    reading = expectations(context, whole, len(places), asked)
    expected = yield from relay(reading, lambda _: Progress(""))

    def by_first_token(place: int) -> float:
        return max(expected[place].asked[asked.index(token)] for token in first_tokens[place])

    # A first token may be only a space or a digit, so the whole text decides among the best.
    promising = sorted(places, key=by_first_token, reverse=True)[:_PLACES_TRIED]
    best = yield from _likeliest(context, [option for at in promising for option in options[at]])
    return len(best.request.context) - len(question.writing.prompt)


def _likeliest(context: Context, options: Sequence[Option]) -> Job[Option]:
    requests = [option.request for option in options]
    likelihoods = yield from run_loglikelihoods(context, requests, None, "auto")
    return max(options, key=lambda option: likelihoods[option.request].log_probability)


def _at_the_weakest_token(context: Context, right: Option) -> Job[tuple[Option, Option]]:
    """Cut the right answer after the token that the plain model is least sure of.

    Return that, and the same with the likeliest other token in that place.
    """
    ids = right.request.continuation
    reading = expectations(context, right.request.row, len(ids), ids)
    expected = yield from relay(reading, lambda _: Progress(""))

    def lead_of(place: int) -> float:
        _, other = expected[place].best_other_than(ids[place])
        return expected[place].asked[place] - other

    weakest = min(range(len(ids)), key=lead_of)
    other_token, _ = expected[weakest].best_other_than(ids[weakest])
    cut = right.request._replace(continuation=ids[: weakest + 1])
    rival = right.request._replace(continuation=(*ids[:weakest], other_token))
    rival_text = context.model.tokenizer.decode(list(rival.continuation)).strip()
    return Option(right.text, cut), Option(rival_text, rival)
