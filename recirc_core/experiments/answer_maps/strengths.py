"""One loop's answer at many strengths, and the search for the gentlest setting that changes it."""

from dataclasses import replace

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.breakdown import perplexity_changes
from recirc_core.experiments.answer_maps.margins import LONGEST_FOR_SLOPES
from recirc_core.experiments.answer_maps.posing import Asking, PosedQuestion, pose
from recirc_core.experiments.answer_maps.readings import read_sides
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, Progress, ProgressCounter, relay, stage
from recirc_core.results.answer_maps import (
    BROKEN_PERCENT,
    GentlestSearch,
    StrengthPoint,
    StrengthRange,
)
from recirc_core.settings import Recirculation

STRENGTHS = tuple(step / 20 for step in range(-10, 11))
# The search tries the steepest loops at each of these sizes of strength in turn.
SEARCHED_STRENGTHS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1.0)
SEARCHED_LOOPS = 16
# Neighbouring sources act much alike, so the search spreads over the destinations.
_MOST_FOR_A_DESTINATION = 3
_READING = Progress("Reading the question")


def strength_range(context: Context, asking: Asking, loop: Recirculation) -> Job[StrengthRange]:
    """Measure a loop and its no-feedback control at the usual strengths, and at its own."""
    question = yield from relay(pose(context, asking), lambda _: _READING)
    return (yield from _measure_range(question, loop, search=None))


def gentlest_change(context: Context, asking: Asking) -> Job[StrengthRange]:
    """Find the weakest of the settings tried that changes the answer, and measure its range.

    If there is none, the range is that of the steepest loop.
    """
    question = yield from relay(pose(context, asking), lambda _: _READING)
    loops = yield from _steepest_loops(question)
    found = None
    for number, size in enumerate(SEARCHED_STRENGTHS):
        settings = [
            Recirculation(loop.source, loop.destination, size * loop.alpha) for loop in loops
        ]
        trying = _best_that_changes_it(question, settings)
        start = number / len(SEARCHED_STRENGTHS)
        end = (number + 1) / len(SEARCHED_STRENGTHS)
        found = yield from stage(trying, f"Trying strength {size:g}", start, end)
        if found:
            break
    search = GentlestSearch(loops_tried=len(loops), alpha=found.alpha if found else None)
    steepest = Recirculation(loops[0].source, loops[0].destination, alpha=0)
    return (yield from _measure_range(question, found or steepest, search))


def _steepest_loops(question: PosedQuestion) -> Job[list[Recirculation]]:
    """Return the loops to try. Each has an alpha of 1 or -1, whichever goes against the answer."""
    slopes = yield from relay(question.slopes(), lambda _: Progress("Estimating"))
    if slopes is None:
        raise InputError(
            f"The search is for prompts of up to {LONGEST_FOR_SLOPES:,} tokens. Shorten this one."
        )
    pushes = (-slopes if question.plain.margin > 0 else slopes).tolist()
    loops = []
    for destination in range(len(pushes) - 1):
        sources = range(destination + 1, len(pushes))
        steepest = sorted(sources, key=lambda source: -abs(pushes[source][destination]))
        for source in steepest[:_MOST_FOR_A_DESTINATION]:
            sign = -1 if pushes[source][destination] < 0 else 1
            loops.append(Recirculation(source, destination, sign))
    loops.sort(key=lambda loop: -abs(pushes[loop.source][loop.destination]))
    return loops[:SEARCHED_LOOPS]


def _best_that_changes_it(
    question: PosedQuestion, settings: list[Recirculation]
) -> Job[Recirculation | None]:
    """Of the settings that tip the margin and change the answer, return the least harmful.

    None is returned if each of them breaks the model down.
    """
    context = question.context
    counter = ProgressCounter("", len(settings))
    sides = [as_intervention(setting) for setting in settings]
    readings = yield from counter.track(read_sides(context, question.probe, sides))
    changing = [
        setting
        for setting, reading in zip(settings, readings, strict=True)
        if (reading.margin > 0) != (question.plain.margin > 0)
        and question.text_of(reading) != question.text_of(question.plain)
    ]
    if not changing:
        return None
    changes = yield from counter.track(perplexity_changes(context, changing))
    least_change = min(changes)
    return changing[changes.index(least_change)] if least_change < BROKEN_PERCENT else None


def _measure_range(
    question: PosedQuestion, loop: Recirculation, search: GentlestSearch | None
) -> Job[StrengthRange]:
    context = question.context
    settings = [replace(loop, alpha=alpha) for alpha in sorted({*STRENGTHS, loop.alpha})]
    sides = [as_intervention(setting) for setting in settings]
    controls = [side.without_feedback() for side in sides]
    counter = ProgressCounter("Measuring the strengths", 2 * len(sides))
    readings = yield from counter.track(read_sides(context, question.probe, sides + controls))

    points = [
        StrengthPoint(
            alpha=setting.alpha,
            margin=reading.margin,
            answer=question.text_of(reading),
            control_margin=control.margin,
            control_answer=question.text_of(control),
        )
        for setting, reading, control in zip(
            settings, readings, readings[len(sides) :], strict=False
        )
    ]
    measured = StrengthRange(
        **question.about(),
        source=loop.source,
        destination=loop.destination,
        alpha=loop.alpha,
        beta=loop.beta,
        ramp=loop.ramp,
        points=tuple(points),
        search=search,
    )

    checking = Progress("Checking whether the model breaks down", so_far=measured)
    yield checking
    changes = yield from relay(perplexity_changes(context, settings), lambda _: checking)
    points = [
        point.model_copy(update={"perplexity_percent": change})
        for point, change in zip(points, changes, strict=True)
    ]
    return measured.model_copy(update={"points": tuple(points)})
