"""Seeking a model's showcases. results/showcases.py explains the terms."""

from collections.abc import Sequence
from typing import Annotated

from recirc_core.data.examples import examples
from recirc_core.data.showcase_tasks import Puzzle, ShowcaseTask, showcase_tasks
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.mapping import PAGE_ANSWER_TOKENS, PAGE_STRENGTH, map_loops
from recirc_core.experiments.answer_maps.posing import Asking
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.choosing import choose_setting
from recirc_core.experiments.finding.items import Item, puzzle_item
from recirc_core.experiments.finding.judging import judge, verdict_on
from recirc_core.jobs import Job, stage
from recirc_core.results.answer_maps import AnswerMap, Contrast
from recirc_core.results.findings import ItemResult
from recirc_core.results.requests import Query
from recirc_core.results.showcases import Showcase, Showcases
from recirc_core.settings import Strength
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
    save: Annotated[bool, "Offer those that hold on the page, with the map it opens on."] = False,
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
        tried.append((yield from seek_showcase(context, tasks[name], balanced)))
    found = Showcases(provenance=context.provenance(), tried=tuple(tried))
    if save:
        first_map = yield from opening_map(context)
        save_showcases(found.model_copy(update={"opening_map": first_map}))
    return found


def opening_map(context: Context) -> Job[AnswerMap]:
    """Map the question that the page opens on, as the page itself would."""
    prompt = examples()[0].prompt(context.model.tokenizer.chats)
    asking = Asking(Query(prompt=prompt, max_new_tokens=PAGE_ANSWER_TOKENS), as_sentence=True)
    return map_loops(context, asking, Strength(PAGE_STRENGTH))


def seek_showcase(context: Context, task: ShowcaseTask, balanced: bool = False) -> Job[Showcase]:
    """Choose a setting on a few of the task's questions, and judge it on new ones of both kinds."""
    aims = task.puzzles("aim", CHOOSING + HELD_OUT)
    mirrors = task.puzzles("mirror", CHOOSING + HELD_OUT)
    choosers = aims[:CHOOSING] + (mirrors[:CHOOSING] if balanced else [])
    held_out = aims[CHOOSING:] + mirrors[CHOOSING:]

    def items_of(puzzles: Sequence[Puzzle]) -> list[Item]:
        return [puzzle_item(context.model, number, puzzle) for number, puzzle in enumerate(puzzles)]

    label = f"Seeking a showcase: {task.title}"
    choice = yield from stage(choose_setting(context, items_of(choosers)), label, 0, 0.6)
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
    """Return the item that only the setting gets right and that is furthest from a tie."""
    gains = [
        result
        for result in results
        if result.recirculated.right
        and not result.plain.right
        and not (result.control and result.control.right)
    ]
    return max(
        gains, key=lambda gain: min(-gain.plain.margin, gain.recirculated.margin), default=None
    )
