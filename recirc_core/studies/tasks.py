"""Forced-choice tasks, on one setting or over the heatmap."""

from collections.abc import Sequence

from recirc_core.experiments.jobs import Job, Progress, stage
from recirc_core.experiments.lab import Lab
from recirc_core.models.items import Query
from recirc_core.models.model import Model, Setting
from recirc_core.records import Cell, Sweep, TextUse
from recirc_core.settings import Prefill, Recirculation, whole_number
from recirc_core.studies.accuracy import Reply, Trial, task_result
from recirc_core.studies.asking import ask_likelihoods
from recirc_core.studies.games import Item, Question, TaskName, items_of
from recirc_core.studies.results import TaskMap, TaskResult


def run_task(
    lab: Lab, task: TaskName, setting: Setting, limit: int | None = None, prefill: Prefill = "auto", bos: bool = True
) -> Job[TaskResult]:
    lab.model.check(setting)
    exam = _Exam(lab.model, task, limit, bos)
    plain = yield from stage(exam.take(lab, None, prefill), "The plain model answers", 0, 0.35)
    recirculated = yield from stage(exam.take(lab, setting, prefill), "The recirculated model answers", 0.35, 1)
    return exam.result(lab, setting, plain, recirculated)


def task_map(
    lab: Lab,
    task: TaskName,
    settings: Sequence[Recirculation],
    limit: int | None = None,
    prefill: Prefill = "auto",
    bos: bool = True,
) -> Job[TaskMap]:
    exam, count = _Exam(lab.model, task, limit, bos), len(settings)
    plain = yield from stage(exam.take(lab, None, prefill), "The plain model answers", 0, 0)
    use = TextUse(name=task, tokens=len(plain), windows=len(plain), window=exam.longest, share=exam.share, bos=bos)
    heatmap = Sweep(provenance=lab.provenance(), text=use, beta=settings[0].beta, ramp=settings[0].ramp, cells=[])
    results = []
    for done, setting in enumerate(settings):
        label = f"Measured {done} of {count}"
        replies = yield from stage(exam.take(lab, setting, prefill), label, done / count, (done + 1) / count)
        results.append(result := exam.result(lab, setting, plain, replies))
        cell = Cell(
            source=setting.source,
            destination=setting.destination,
            alpha=setting.alpha,
            tokens=result.items,
            change_percent=-100 * result.difference,
            interval_percent=(-100 * result.interval[1], -100 * result.interval[0]),
        )
        heatmap = heatmap.model_copy(update={"cells": [*heatmap.cells, cell]})
        yield Progress(label, (done + 1) / count, heatmap)
    best = max(results, key=lambda result: (result.difference, result.margin_change))
    return TaskMap(heatmap=heatmap, best=best.model_copy(update={"upper_bound": True}))


class _Exam:
    def __init__(self, model: Model, task: TaskName, limit: int | None, bos: bool) -> None:
        self.task, self.bos, every = task, bos, items_of(task)
        self.items = every if limit is None else every[: whole_number("limit", limit, 1)]
        self.share, codec = len(self.items) / len(every), model.text
        questions = [question for item in self.items for question in item.questions]
        # The paper takes the likeliest spelling of each answer.
        spellings = {
            word: [tuple(codec.encode(space + cased)) for space in ("", " ") for cased in (word, word.capitalize())]
            for word in {word for question in questions for word in (question.right, question.wrong)}
        }
        self.queries: dict[tuple[Question, str], list[Query]] = {}
        for question in questions:
            prompt = tuple(codec.prompt(question.text + "\nAnswer:" * (not codec.chats), bos).ids)
            for word in (question.right, question.wrong):
                self.queries[question, word] = [Query(prompt, spelling) for spelling in spellings[word]]
        self.longest = max(len(queries[0].context) for queries in self.queries.values())

    def take(self, lab: Lab, setting: Setting | None, prefill: Prefill) -> Job[list[Reply]]:
        queries = [query for spellings in self.queries.values() for query in spellings]
        chances = yield from ask_likelihoods(lab, queries, setting, prefill)

        def reply(item: Item) -> Reply:
            margins = [likeliest(each, each.right) - likeliest(each, each.wrong) for each in item.questions]
            said = [each.right if lead > 0 else each.wrong for each, lead in zip(item.questions, margins, strict=True)]
            return Reply(min(margins) > 0, ", ".join(said), sum(margins) / len(margins))

        def likeliest(question: Question, word: str) -> float:
            return max(chances[query][0] for query in self.queries[question, word])

        return [reply(item) for item in self.items]

    def result(self, lab: Lab, setting: Setting, plain: list[Reply], recirculated: list[Reply]) -> TaskResult:
        trials = [
            Trial(
                prompt="\n\n".join(question.text for question in item.questions),
                right_answer=", ".join(question.right for question in item.questions),
                chance=0.5 ** len(item.questions),
                story=item.story,
                groups=item.groups,
            )
            for item in self.items
        ]
        return task_result(lab, setting, self.task, self.longest, self.bos, trials, plain, recirculated)
