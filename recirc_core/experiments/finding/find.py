"""Finding a setting for a user's list of questions."""

import random
from collections.abc import Sequence

from recirc_core.data.showcase_tasks import showcase_tasks
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.margins import LONGEST_FOR_SLOPES
from recirc_core.experiments.answers.answering import checked_prompt
from recirc_core.experiments.cached_requests import run_generations
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.biases import find_biases
from recirc_core.experiments.finding.choosing import choose_setting
from recirc_core.experiments.finding.items import (
    Item,
    WrittenQuestion,
    choice_item,
    closed_set,
    puzzle_item,
    written_item,
)
from recirc_core.experiments.finding.judging import judge, margins_only, verdict_on
from recirc_core.jobs import Job, stage
from recirc_core.models import GenerationRequest, Model
from recirc_core.results.answer_maps import AnswerCell
from recirc_core.results.findings import Finding
from recirc_core.results.messages import Question
from recirc_core.results.record import validated
from recirc_core.results.requests import Query
from recirc_core.strings import count_of

# Half are held out, and no gain on fewer than six of those can be told from chance.
FEWEST_QUESTIONS = 20
# More than this hardly change the choice, so the rest of a long list is held out.
MOST_THAT_CHOOSE = 40
# These two showcase tasks have their right answers in the prompt, and in the model's memory.
_PROBE_TASKS = ("context", "memory")
_PROBES_FROM_A_TASK = 8

# The questions that can be used, by their numbers in the list.
Numbered = dict[int, Question]


def usable_questions(questions: Sequence[Question]) -> tuple[Numbered, list[str]]:
    """Return the different questions that have an expected answer, and notes on the others.

    An `InputError` says how many more are needed. No model is, so a caller can check this first.
    """
    marked = {number: question for number, question in enumerate(questions) if question.expected}
    # A question that came twice could both choose the setting and judge it.
    first_numbers = {
        (question.system, question.messages, question.prompt): number
        for number, question in reversed(marked.items())
    }
    usable = {number: marked[number] for number in sorted(first_numbers.values())}
    notes = []
    if len(marked) < len(questions):
        unmarked = count_of(len(questions) - len(marked), "question")
        notes.append(f"Left out: {unmarked} with no expected answer.")
    if len(usable) < len(marked):
        notes.append(f"Left out: {count_of(len(marked) - len(usable), 'repeated question')}.")
    _check_there_are_enough(len(usable), notes)
    return usable, notes


def _check_there_are_enough(count: int, notes: Sequence[str]) -> None:
    if count >= FEWEST_QUESTIONS:
        return
    problem = (
        f"Finding a setting takes at least {FEWEST_QUESTIONS} questions with expected answers: "
        f"half choose it, and the rest judge it. This list has {count}, "
        f"so add {FEWEST_QUESTIONS - count} more. A small gain shows only on a hundred or more."
    )
    raise InputError(" ".join([problem, *notes]))


def find_setting(
    context: Context, questions: Sequence[Question], options: Query, notes: Sequence[str] = ()
) -> Job[Finding]:
    """Choose a loop on one part of the list, and judge it on the rest.

    `options` says how answers are written, and has the system prompt for questions with none. Any
    `notes` on how the list was read are kept with the result.
    """
    usable, unused = usable_questions(questions)
    reading = _items_of(context, usable, options)
    items, left_out = yield from stage(reading, "1 of 4: reading the questions", 0, 0.2)
    _check_there_are_enough(len(items), unused + left_out[:1])

    # A list is often sorted by kind, so its first half would be no fair sample.
    random.Random(0).shuffle(items)
    choosers = items[: min(len(items) // 2, MOST_THAT_CHOOSE)]
    held_out = items[len(choosers) :]
    choosing = choose_setting(context, choosers)
    choice = yield from stage(choosing, "2 of 4: choosing a setting", 0.2, 0.65)

    judging = judge(context, held_out, choice.setting)
    judged = yield from stage(judging, "3 of 4: judging it on the other questions", 0.65, 0.95)

    probes = _probes(context.model)
    weighing = margins_only(context, choosers + probes, choice.setting)
    weighed = yield from stage(weighing, "4 of 4: looking for a bias", 0.95, 1)
    results = sorted(judged + weighed[: len(choosers)], key=lambda result: result.number)

    layers = context.model.stack.depth
    slopes = choice.mean_slopes.tolist()
    cells = [
        AnswerCell(source=source, destination=destination, slope=slopes[source][destination])
        for source in range(layers)
        for destination in range(source)
    ]
    return Finding(
        provenance=context.provenance(),
        setting=choice.setting,
        layers=layers,
        cells=tuple(cells),
        items=tuple(results),
        verdict=verdict_on(judged),
        biases=tuple(find_biases(results, probes=weighed[len(choosers) :])),
        perplexity_percent=choice.perplexity_percent,
        notes=(*notes, *unused, *left_out),
    )


def _probes(model: Model) -> list[Item]:
    tasks = [showcase_tasks()[name] for name in _PROBE_TASKS]
    puzzles = [puzzle for task in tasks for puzzle in task.puzzles("aim", _PROBES_FROM_A_TASK)]
    return [puzzle_item(model, number, puzzle) for number, puzzle in enumerate(puzzles)]


def _items_of(
    context: Context, questions: Numbered, options: Query
) -> Job[tuple[list[Item], list[str]]]:
    """Return an item for each question, or else the reason for leaving it out."""
    items = []
    left_out = []
    to_write: dict[int, tuple[Query, GenerationRequest]] = {}
    for number, question in questions.items():
        try:
            query = _query_of(question, options)
            if question.multiple_choice and not query.earlier:
                item = choice_item(context.model, number, question.multiple_choice, options.bos)
                _check_length(max(len(option.request.row) for option in item.options))
                items.append(item)
            else:
                prompt = tuple(checked_prompt(context.model, query).ids)
                _check_length(len(prompt) + query.max_new_tokens)
                writing = GenerationRequest(prompt, query.max_new_tokens, query.sampling)
                to_write[number] = (query, writing)
        except InputError as error:
            left_out.append(f"Question {number + 1} was left out. {error}")

    writings = [writing for _, writing in to_write.values()]
    answers = yield from stage(run_generations(context, writings, None, "auto"), "", 0, 0.4)
    shared_answers = closed_set([questions[number] for number in to_write])
    for done, (number, (query, writing)) in enumerate(to_write.items()):
        expected = questions[number].expected
        written = WrittenQuestion(number, query, expected, writing, tuple(answers[writing]))
        fraction = 0.4 + 0.6 * done / len(to_write)
        placing = written_item(context.in_float32(), written, shared_answers)
        items.append((yield from stage(placing, "", fraction, fraction)))
    return sorted(items, key=lambda item: item.number), left_out


def _query_of(question: Question, options: Query) -> Query:
    system = question.system or options.system
    asked = {"prompt": question.prompt, "system": system, "messages": question.messages}
    return validated(Query, **(dict(options) | asked))


def _check_length(tokens: int) -> None:
    if tokens > LONGEST_FOR_SLOPES:
        raise InputError(
            f"With its answer it has {tokens:,} tokens, and the limit is {LONGEST_FOR_SLOPES:,}."
        )
