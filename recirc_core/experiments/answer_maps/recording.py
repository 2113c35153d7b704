"""Recording an explorable: every loop's answer to some prompts, at several strengths.

Each measurement is cached as it is made, so a recording that was stopped goes on from there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answer_maps.breakdown import SAMPLE_TOKENS, perplexity_changes
from recirc_core.experiments.answer_maps.mapping import map_loops
from recirc_core.experiments.answer_maps.posing import Asking, PosedQuestion, pose
from recirc_core.experiments.answer_maps.readings import read_sides
from recirc_core.experiments.answers.answering import checked_prompt
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.experiments.evaluator import measure
from recirc_core.experiments.inside.tour import tour
from recirc_core.jobs import Job, Progress, ProgressCounter, Steps, relay, stage
from recirc_core.models.multi_setting import setting_batches
from recirc_core.results.answer_maps import BROKEN_PERCENT, AnswerMap
from recirc_core.results.explorables import (
    ControlReading,
    Explorable,
    RecordedCell,
    RecordedMap,
    RecordedPrompt,
    checked_address,
)
from recirc_core.results.inside import Tour
from recirc_core.results.requests import Request
from recirc_core.results.showcases import Showcase
from recirc_core.settings import Beta, FixedSetting, Recirculation, Strength, check_layers

DEFAULT_STRENGTHS = (-0.25, -0.1, 0.1, 0.25, 0.4)
# These limits keep a file to a few megabytes for each prompt, which a phone can open.
MAX_CELLS = 20_000
MAX_PROMPTS = 12
MAX_STRENGTHS = 10
MAX_PROMPT_CHARACTERS = 600
MAX_ANSWER_TOKENS = 96

# A token's change is shown to a thousandth of a nat.
_DECIMALS = 3
# A map's answers, its tokens' changes and its check for a breakdown end at about these shares of
# its time.
_ANSWERS_SHARE = 0.5
_TOKENS_SHARE = 0.75
_TOUR_SHARE = 0.2


class PromptToRecord(NamedTuple):
    asking: Asking
    # The source and destination to open on, and the strength. What is not given is chosen.
    pair: tuple[int, int] | None = None
    alpha: float | None = None
    showcase: Showcase | None = None

    @classmethod
    def of_showcase(cls, showcase: Showcase) -> Self:
        assert showcase.recording
        assert showcase.contrast
        query = showcase.recording.answer_map.query
        loop = showcase.setting
        asking = Asking.on_the_page(query, showcase.contrast)
        return cls(asking, (loop.source, loop.destination), loop.alpha, showcase)


@dataclass(frozen=True)
class RecordingPlan:
    """What to record. Making one checks its size, for which no model need be loaded."""

    layers: int
    prompts: Sequence[PromptToRecord]
    alphas: Sequence[float] = DEFAULT_STRENGTHS
    beta: Beta = 1.0
    ramp: int = 0
    # A tour that is measured already, or else the setting to measure one at.
    tour: Tour | FixedSetting | None = None
    live_address: str = ""

    def __post_init__(self) -> None:
        if self.beta not in (1, "convex"):
            raise InputError(
                "An explorable's slider passes through the plain model, "
                'so its beta must be 1 or "convex".'
            )
        checked_address(self.live_address)
        self._check_size()
        has_showcases = any(prompt.showcase for prompt in self.prompts)
        if has_showcases and (self.beta, self.ramp) != (1, 0):
            raise InputError("Showcases were checked with no beta and no ramp, so leave those out.")
        for prompt in self.prompts:
            if prompt.pair:
                check_layers(Recirculation(*prompt.pair, alpha=0).source, self.layers)

    @property
    def strengths(self) -> list[Strength]:
        """The strengths to measure, with those to open on. Zero needs no measuring."""
        to_open_on = [prompt.alpha for prompt in self.prompts if prompt.alpha]
        alphas = sorted({*self.alphas, *to_open_on} - {0})
        return [Strength(alpha, self.beta, self.ramp).checked() for alpha in alphas]

    def _check_size(self) -> None:
        if not self.prompts:
            raise InputError("There is nothing to record. Give a prompt.")
        if not self.strengths:
            raise InputError("Strength zero is the plain model. Give another strength too.")
        queries = [prompt.asking.query for prompt in self.prompts]
        longest_prompt = max(query.characters for query in queries)
        longest_answer = max(query.max_new_tokens for query in queries)
        loops = self.layers * (self.layers - 1) // 2
        cells = len(queries) * len(self.strengths) * loops
        sizes = [
            (len(queries), MAX_PROMPTS, "prompts"),
            (len(self.strengths), MAX_STRENGTHS, "strengths"),
            (longest_prompt, MAX_PROMPT_CHARACTERS, "characters in a prompt"),
            (longest_answer, MAX_ANSWER_TOKENS, "tokens in an answer"),
            (cells, MAX_CELLS, "cells, which is prompts × strengths × loops"),
        ]
        for size, limit, what in sizes:
            if size > limit:
                raise InputError(f"An explorable can have {limit:,} {what}. This one has {size:,}.")


def record_explorable(context: Context, plan: RecordingPlan) -> Job[Explorable]:
    # A prompt that the model refuses must not end the recording after those before it.
    questions = []
    for prompt in plan.prompts:
        posing = pose(context, prompt.asking)
        questions.append((yield from relay(posing, lambda _: Progress("Reading the prompts"))))

    measures_tour = isinstance(plan.tour, FixedSetting)
    share_of_prompts = 1 - _TOUR_SHARE if measures_tour else 1
    share = share_of_prompts / len(questions)
    recorded = []
    for number, (prompt, question) in enumerate(zip(plan.prompts, questions, strict=True)):
        label = f"Recording prompt {number + 1} of {len(questions)}"
        recording = _record_prompt(context, question, prompt, plan.strengths)
        recorded.append((yield from stage(recording, label, number * share, (number + 1) * share)))

    its_tour = plan.tour
    if isinstance(its_tour, FixedSetting):
        touring = tour(context, as_intervention(its_tour))
        its_tour = yield from stage(touring, "Recording the tour", share_of_prompts, 1)
    return Explorable(
        provenance=recorded[0].maps[0].provenance,
        chats=context.model.tokenizer.chats,
        prompts=tuple(recorded),
        tour=its_tour,
        live_address=checked_address(plan.live_address),
    )


def _record_prompt(
    context: Context, question: PosedQuestion, prompt: PromptToRecord, strengths: Sequence[Strength]
) -> Job[RecordedPrompt]:
    maps = []
    for number, strength in enumerate(strengths):
        start = number / len(strengths)
        end = (number + 1) / len(strengths)
        maps.append((yield from stage(_record_map(question, strength), "", start, end)))

    showcase = prompt.showcase
    opening = _opening_loop(maps, prompt)
    if showcase and showcase.recording:
        run = showcase.recording.run
    else:
        request = Request(**dict(prompt.asking.query), setting=opening)
        run = yield from stage(run_request(context, request), "", 1, 1)
    return RecordedPrompt(
        maps=tuple(maps),
        opening=opening,
        run=run,
        one_sentence=prompt.asking.as_sentence,
        showcase=showcase.model_copy(update={"recording": None}) if showcase else None,
    )


def _record_map(question: PosedQuestion, strength: Strength) -> Job[RecordedMap]:
    context = question.context
    found = yield from stage(map_loops(context, question.asking, strength), "", 0, _ANSWERS_SHARE)
    controls = yield from relay(_controls(question, found), lambda _: Progress("", _ANSWERS_SHARE))
    changes = yield from stage(_token_changes(context, found), "", _ANSWERS_SHARE, _TOKENS_SHARE)
    percents = yield from stage(_breakdowns(context, found), "", _TOKENS_SHARE, 1)

    cells = []
    for cell in found.cells:
        loop = found.setting_of(cell)
        recorded = RecordedCell(
            **dict(cell), token_changes=tuple(changes[loop]), perplexity_percent=percents.get(loop)
        )
        cells.append(recorded)
    return RecordedMap.model_validate(dict(found) | {"cells": cells, "controls": controls})


def _controls(question: PosedQuestion, found: AnswerMap) -> Steps[dict[int, ControlReading]]:
    loops = {cell.destination: found.setting_of(cell) for cell in found.cells}
    sides = [as_intervention(loop).without_feedback() for loop in loops.values()]
    readings = yield from read_sides(question.context, question.probe, sides)
    return {
        destination: ControlReading(margin=reading.margin, answer=question.text_of(reading))
        for destination, reading in zip(loops, readings, strict=True)
    }


def _token_changes(context: Context, found: AnswerMap) -> Job[dict[Recirculation, list[float]]]:
    """Return each loop's change in loss on the prompt's own tokens, without the chat template's."""
    prompt = checked_prompt(context.model, found.query)
    # The first token has nothing before it, and so no loss.
    positions = [position for position in prompt.message_positions if position > 0]
    loops = [found.setting_of(cell) for cell in found.cells]
    if not positions:
        return {loop: [] for loop in loops}

    ids = prompt.ids[: positions[-1] + 1]
    scored = [position - 1 for position in positions]
    counter = ProgressCounter("", len(loops))
    changes = {}
    for batch in setting_batches(context.model, loops, len(ids)):
        measuring = measure(context, ids, [None, *map(as_intervention, batch)], "exact")
        plain, *recirculated = yield from counter.count(measuring, len(batch))
        for loop, measured in zip(batch, recirculated, strict=True):
            differences = (measured["losses"] - plain["losses"])[0, scored]
            changes[loop] = [round(change, _DECIMALS) for change in differences.tolist()]
    return changes


def _breakdowns(context: Context, found: AnswerMap) -> Job[dict[Recirculation, float]]:
    """Return the change in perplexity of each loop that changes the answer."""
    loops = [found.setting_of(cell) for cell in found.cells if found.changes_answer(cell)]
    counter = ProgressCounter("", len(loops))
    percents: dict[Recirculation, float] = {}
    for batch in setting_batches(context.model, loops, SAMPLE_TOKENS):
        changes = yield from counter.count(perplexity_changes(context, batch), len(batch))
        percents.update(zip(batch, changes, strict=True))
    return percents


def _opening_loop(maps: Sequence[RecordedMap], prompt: PromptToRecord) -> Recirculation:
    """Choose the gentlest setting that changes the answer and leaves the model whole.

    Adding comes before subtracting, as in the paper. Among equals, the odds that move most win.
    """

    def appeal(
        candidate: tuple[RecordedMap, RecordedCell],
    ) -> tuple[bool, bool, bool, float, float]:
        found, cell = candidate
        is_whole = (cell.perplexity_percent or 0) < BROKEN_PERCENT
        changes = found.changes_answer(cell) and is_whole
        tips = changes and found.tips(found.margin_of(cell))
        push = -cell.margin_change if found.plain_margin > 0 else cell.margin_change
        return tips, changes, found.alpha > 0, -abs(found.alpha), push

    candidates = [
        (found, cell)
        for found in maps
        for cell in found.cells
        if prompt.pair in (None, (cell.source, cell.destination))
        and prompt.alpha in (None, found.alpha)
    ]
    found, cell = max(candidates, key=appeal)
    return found.setting_of(cell)
