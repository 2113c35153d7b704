"""Seeking a model's showcases. results/showcases.py explains the terms."""

from collections.abc import Sequence
from typing import Annotated

from recirc_core.data.showcase_tasks import Puzzle, ShowcaseTask, showcase_tasks
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.mapping import map_loops
from recirc_core.experiments.answer_maps.posing import Asking
from recirc_core.experiments.answer_maps.strengths import strength_range
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.choosing import choose_setting
from recirc_core.experiments.finding.items import Item, puzzle_item
from recirc_core.experiments.finding.judging import judge, verdict_on
from recirc_core.jobs import Job, stage
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.findings import ItemResult
from recirc_core.results.requests import PAGE_ANSWER_TOKENS, Request
from recirc_core.results.showcases import Recording, Showcase, Showcases
from recirc_core.storage.showcases import check_can_save, save_showcases

CHOOSING = 12
HELD_OUT = 40


def showcases(
    context: Context,
    *,
    task: Annotated[list[str] | None, "Seek only on this task. Repeat it for several."] = None,
    balanced: Annotated[
        bool, "Seek more right answers on a task's two kinds of question together."
    ] = False,
    save: Annotated[bool, "Record those that hold, and offer them on the page."] = False,
) -> Job[Showcases]:
    """Seek effects that anyone can see, and check each on new questions. Run again, it resumes
    where it stopped."""
    tasks = showcase_tasks()
    for name in task or ():
        if name not in tasks:
            raise InputError(f"There is no task called {name!r}. They are {', '.join(tasks)}.")
    if save and balanced:
        raise InputError("A balanced search has no cost to show, so leave out --save.")
    if save:
        check_can_save()

    tried = []
    for name in dict.fromkeys(task or tasks):
        showcase = yield from seek_showcase(context, tasks[name], balanced)
        if save:
            showcase = yield from recorded(context, showcase)
        tried.append(showcase)
    found = Showcases(provenance=context.provenance(), tried=tuple(tried))
    if save:
        save_showcases(found)
    return found


def recorded(context: Context, showcase: Showcase) -> Job[Showcase]:
    """Add a recording of its example to a showcase that holds. Any other is returned as it is."""
    if not (showcase.holds and showcase.example and showcase.contrast):
        return showcase
    setting = showcase.setting
    query = showcase.example.model_copy(update={"max_new_tokens": PAGE_ANSWER_TOKENS})
    asking = Asking.on_the_page(query, showcase.contrast)
    label = f"Recording a showcase: {showcase.title}"
    run = yield from stage(
        run_request(context, Request(**dict(query), setting=setting)), label, 0, 0
    )
    found = yield from stage(map_loops(context, asking, setting.strength), label, 0, 0.9)
    strengths = yield from stage(strength_range(context, asking, setting), label, 0.9, 1)
    recording = Recording(run=run, answer_map=found, strengths=strengths)
    return showcase.model_copy(update={"recording": recording})


def seek_showcase(context: Context, task: ShowcaseTask, balanced: bool = False) -> Job[Showcase]:
    """Try the loops that add their source, as the paper's do. If none holds, try either sign."""
    adding = yield from _try_task(context, task, balanced, only_adding=True)
    if adding.holds:
        return adding
    return (yield from _try_task(context, task, balanced, only_adding=False))


def _try_task(
    context: Context, task: ShowcaseTask, balanced: bool, only_adding: bool
) -> Job[Showcase]:
    """Choose a setting on a few of the task's questions, and judge it on new ones of both kinds."""
    aims = task.puzzles("aim", CHOOSING + HELD_OUT)
    mirrors = task.puzzles("mirror", CHOOSING + HELD_OUT)
    choosers = aims[:CHOOSING] + (mirrors[:CHOOSING] if balanced else [])
    held_out = aims[CHOOSING:] + mirrors[CHOOSING:]

    def items_of(puzzles: Sequence[Puzzle]) -> list[Item]:
        return [puzzle_item(context.model, number, puzzle) for number, puzzle in enumerate(puzzles)]

    label = f"Seeking a showcase: {task.title}"
    choice = yield from stage(
        choose_setting(context, items_of(choosers), only_adding), label, 0, 0.6
    )
    results = yield from stage(judge(context, items_of(held_out), choice.setting), label, 0.6, 1)
    on_aim = results if balanced else results[:HELD_OUT]

    clearest = _clearest_gain(on_aim)
    puzzle = held_out[clearest.number] if clearest else None
    return Showcase(
        task=task.name,
        title=task.title,
        about_aim=task.aim["about"],
        about_mirror=task.mirror["about"],
        balanced=balanced,
        setting=choice.setting,
        chosen_on=len(choosers),
        aim=verdict_on(on_aim),
        mirror=None if balanced else verdict_on(results[HELD_OUT:]),
        perplexity_percent=choice.perplexity_percent,
        example=puzzle.query(context.model.tokenizer.chats) if puzzle else None,
        contrast=Contrast(toward=puzzle.right, against=puzzle.wrong) if puzzle else None,
    )


def _clearest_gain(results: Sequence[ItemResult]) -> ItemResult | None:
    """Of the items that only the setting gets right, return the easiest to read.

    There the plain model gives the rival, the new answer is short, and neither is near a tie.
    """
    gains = [
        result
        for result in results
        if result.recirculated.right
        and not result.plain.right
        and not (result.control and result.control.right)
    ]

    def clarity(gain: ItemResult) -> tuple[bool, int, float]:
        words = len(gain.recirculated.answer.split())
        distance_from_tie = min(-gain.plain.margin, gain.recirculated.margin)
        return gain.plain.answer == gain.rival, -words, distance_from_tie

    return max(gains, key=clarity, default=None)
