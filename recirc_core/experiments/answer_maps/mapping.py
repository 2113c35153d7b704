"""The map for a question: first every loop's slope, and then its measured margin and answer."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Annotated

from torch import Tensor

from recirc_core.data.conversations import read_messages
from recirc_core.data.reader import TextFile
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.margins import LONGEST_FOR_SLOPES
from recirc_core.experiments.answer_maps.posing import Asking, PosedQuestion, pose
from recirc_core.experiments.answer_maps.readings import largest_batch, read_sides
from recirc_core.experiments.answers.compare import question_from
from recirc_core.experiments.context import Context
from recirc_core.experiments.options import Bos, Stride
from recirc_core.jobs import Job, Progress, ProgressCounter, relay
from recirc_core.models import every_pair
from recirc_core.models.multi_setting import grid_spacing
from recirc_core.results.answer_maps import AnswerCell, AnswerMap, Contrast
from recirc_core.results.messages import Question
from recirc_core.results.record import validated
from recirc_core.results.requests import Query
from recirc_core.setting_parser import SettingFields
from recirc_core.settings import Recirculation, Strength

# A prompt of more tokens than this is measured on a coarse grid first.
LONG_PROMPT_TOKENS = 200
# On a CPU the first batches are small, so that measured cells show soon.
_FIRST_CPU_BATCHES = (4, 12, 32)
# This turns close answers. The page maps at it where the setting has no strength to give.
TELLING_STRENGTH = 0.25


def answer_map(
    context: Context,
    prompt: Annotated[
        str, "A chat model answers it, and any other continues it. --messages can give it."
    ] = "",
    *,
    toward: Annotated[str, "A possible answer. By default, the runner-up token."] = "",
    against: Annotated[str, "The other one. By default, the likeliest token."] = "",
    alpha: Annotated[
        float | None, "Measure every loop at this strength. Without it, only slopes are given."
    ] = None,
    beta: Annotated[str, 'A number, or "convex" for 1 - alpha.'] = "1",
    ramp: Annotated[int, "Tokens over which alpha grows from zero."] = 0,
    max_new_tokens: Annotated[
        int | None, "With --alpha, have each loop write an answer of up to so many tokens."
    ] = None,
    answer_start: Annotated[str, "The answer's first words, after which both come."] = "",
    system: Annotated[str, "A system prompt."] = "",
    messages: Annotated[
        TextFile | None, "A JSON list of role and content, which comes before any prompt."
    ] = None,
    stride: Stride = 1,
    bos: Bos = True,
) -> Job[AnswerMap]:
    """Map what every loop does to the odds of two possible answers to one prompt. Run again, it
    resumes where it stopped."""
    question = question_from(prompt, system, read_messages(messages) if messages else [])
    return map_question(
        context,
        question,
        toward=toward,
        against=against,
        alpha=alpha,
        beta=beta,
        ramp=ramp,
        max_new_tokens=max_new_tokens,
        answer_start=answer_start,
        stride=stride,
        bos=bos,
    )


def map_question(
    context: Context,
    question: Question,
    *,
    toward: str,
    against: str,
    alpha: float | None,
    beta: float | str,
    ramp: int,
    max_new_tokens: int | None,
    answer_start: str,
    stride: int,
    bos: bool,
) -> Job[AnswerMap]:
    """Check the options that the command and the Python interface share, and return their job."""
    if max_new_tokens is not None and alpha is None:
        raise InputError("Answers are written at one strength, so give an alpha too.")
    query = validated(
        Query,
        **dict(question),
        answer_start=answer_start,
        max_new_tokens=1 if max_new_tokens is None else max_new_tokens,
        bos=bos,
    )
    contrast = validated(Contrast, toward=toward, against=against)
    asking = Asking(query, contrast, writes_answers=max_new_tokens is not None)
    strength = SettingFields(alpha=0 if alpha is None else alpha, beta=beta, ramp=ramp).strength()
    return map_loops(context, asking, strength, measures=alpha is not None, stride=stride)


def map_loops(
    context: Context,
    asking: Asking,
    strength: Strength,
    *,
    measures: bool = True,
    stride: int = 1,
    whole_if_long: bool = True,
) -> Job[AnswerMap]:
    """Give the slopes, and then the measured cells as they come, the likeliest to change first.

    Without `whole_if_long`, a long prompt gets only as fine a grid as costs what a short one's
    whole map does.
    """
    question = yield from relay(pose(context, asking), lambda _: Progress("Reading the question"))
    depth = question.context.model.stack.depth
    loops = every_pair(depth, strength, stride)
    slopes = yield from relay(question.slopes(strength.ramp), lambda _: Progress("Estimating"))
    if slopes is None and not measures:
        raise InputError(
            f"Slopes are for prompts of up to {LONGEST_FOR_SLOPES:,} tokens. "
            "Give an alpha, and the loops are measured instead."
        )

    in_order = sorted(loops, key=lambda loop: (loop.source, loop.destination))
    cells = {loop: _cell_of(loop, slopes) for loop in in_order}
    found = AnswerMap(
        **question.about(),
        layers=depth,
        alpha=strength.alpha if measures else None,
        beta=strength.beta,
        ramp=strength.ramp,
        cells=tuple(cells.values()),
    )
    if not measures:
        return found

    tokens = question.probe.capacity
    queue = _in_order_of_measuring(found, cells, is_long=tokens > LONG_PROMPT_TOKENS)
    if not whole_if_long:
        queue = _coarse_grid(queue, share=LONG_PROMPT_TOKENS / tokens)
    return (yield from _measure(question, found, cells, queue))


def _cell_of(loop: Recirculation, slopes: Tensor | None) -> AnswerCell:
    slope = None
    if slopes is not None:
        slope = float(slopes[loop.source, loop.destination])
        if loop.beta == "convex":  # The destination's own state then loses what the source gains.
            slope -= float(slopes[loop.destination, loop.destination])
    return AnswerCell(source=loop.source, destination=loop.destination, slope=slope)


def _in_order_of_measuring(
    found: AnswerMap, cells: dict[Recirculation, AnswerCell], is_long: bool
) -> list[Recirculation]:
    """Put first the loops whose slopes push hardest toward the plain model's other choice."""
    direction = -1 if found.plain_margin > 0 else 1

    def push(loop: Recirculation) -> float:
        return direction * loop.alpha * (cells[loop].slope or 0)

    likeliest_first = sorted(cells, key=push, reverse=True)
    if is_long:
        return sorted(likeliest_first, key=grid_spacing, reverse=True)
    return likeliest_first


def _coarse_grid(loops: list[Recirculation], share: float) -> list[Recirculation]:
    """Keep about this share of the loops or less, on a regular grid that is never empty."""
    if share >= 1:
        return loops
    top = max(loop.source for loop in loops)
    spacing = min(math.ceil(share**-0.5), top)
    return [loop for loop in loops if loop.source % spacing == loop.destination % spacing == 0]


def _measure(
    question: PosedQuestion,
    found: AnswerMap,
    cells: dict[Recirculation, AnswerCell],
    queue: Sequence[Recirculation],
) -> Job[AnswerMap]:
    """Measure the loops of the queue, and put them into `cells` batch by batch."""
    counter = ProgressCounter("Measuring the loops", len(queue), so_far=found)
    seconds_per_cell = 0.0
    yield counter.advance(0)
    for batch in _batches(question, queue):
        began = time.monotonic()
        sides = [as_intervention(loop) for loop in batch]
        readings = yield from counter.track(read_sides(question.context, question.probe, sides))
        seconds_per_cell = (time.monotonic() - began) / len(batch)

        for loop, reading in zip(batch, readings, strict=True):
            answer = question.text_of(reading) if question.asking.writes_answers else None
            changes = {"margin_change": reading.margin - found.plain_margin, "answer": answer}
            cells[loop] = cells[loop].model_copy(update=changes)
        found = found.model_copy(update={"cells": tuple(cells.values())})
        counter.so_far = found
        yield counter.advance(0)

    left_out = len(cells) - len(queue)
    if not left_out:
        return found
    return found.model_copy(update={"seconds_for_the_rest": left_out * seconds_per_cell})


def _batches(
    question: PosedQuestion, queue: Sequence[Recirculation]
) -> Iterator[Sequence[Recirculation]]:
    model = question.context.model
    if model.stack.device.type != "cpu":
        # `read_sides` cuts this to fit the memory. On ZeroGPU, no device can be asked before that.
        yield queue
        return
    largest = largest_batch(model, question.probe)
    start = 0
    for size in chain(_FIRST_CPU_BATCHES, repeat(largest)):
        if start >= len(queue):
            return
        end = start + min(size, largest)
        yield queue[start:end]
        start = end
