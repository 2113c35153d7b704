"""A list of prompts at one or several settings: with its answers labelled, or for a blind vote."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from recirc_core.data.conversations import Question, pasted_questions
from recirc_core.errors import Busy, InputError, Paused
from recirc_core.experiments import formatting
from recirc_core.experiments.compare import answer_in_list
from recirc_core.experiments.examples import example_conversations, support_questions
from recirc_core.experiments.judging import draw_ballot
from recirc_core.jobs import Job, Progress, relay
from recirc_core.models.tokenizer import NO_TEMPLATE
from recirc_core.records import count_of, validated
from recirc_core.serving.service import Service
from recirc_core.settings import FixedSetting
from recirc_core.storage import MixerCard, Request
from recirc_core.storage.history import Label
from recirc_core.storage.judging import Ballot, PromptList
from recirc_core.ui.actions.choices import Choices
from recirc_core.ui.actions.plan import JobRequest, Plan
from recirc_core.ui.actions.texts import PROMPTS
from recirc_core.ui.results.entries import quoted
from recirc_core.ui.values import Values

MOST_PROMPTS, MOST_SETTINGS = 100, 4
OWN_LIST = "Your own list"
BUNDLED_LISTS: dict[str, Callable[[], Sequence[Question]]] = {
    "Support questions": support_questions,
    "Conversations that test memory": example_conversations,
}


def compare_list(choices: Choices, asked: JobRequest) -> Plan:
    so_far = PromptList.model_validate_json(asked.so_far) if asked.so_far else None
    return _plan(choices, asked, "List of prompts", so_far)


def blind_vote(choices: Choices, asked: JobRequest) -> Plan:
    most_pairs = choices["vote_pairs"]
    plan = _plan(
        choices, asked, "Blind vote", Ballot.model_validate_json(asked.so_far).listed if asked.so_far else None
    )

    def sealed(progress: Progress) -> Progress:
        return replace(progress, so_far=progress.so_far and Ballot.sealing(progress.so_far))

    def job() -> Job[Ballot]:
        return draw_ballot((yield from relay(plan.job, sealed)), most_pairs, random.SystemRandom())

    return replace(plan, job=job())


def kept_settings(choices: Choices) -> list[Values]:
    """Those that the visitor has set aside to try beside the present one."""
    try:
        return [dict(each) for each in json.loads(choices.text("list_settings") or "[]")][: MOST_SETTINGS - 1]
    except (TypeError, ValueError):
        return []


def _settings(choices: Choices) -> list[FixedSetting | MixerCard]:
    every = [choices.with_values(values).setting() for values in kept_settings(choices)] + [choices.setting()]
    return list({str(setting): setting for setting in every}.values())


def _questions(choices: Choices) -> tuple[list[Question], str]:
    """And what to call them."""
    if (source := choices["list_source"]) != OWN_LIST:
        return (bundled := [*BUNDLED_LISTS[source]()]), f"{len(bundled)} {source.lower()} (model-written)"
    questions = pasted_questions(PROMPTS.pasted(choices))
    questions += [question for file in PROMPTS.files(choices) for question in PROMPTS.parts(choices, file)]
    if not questions:
        raise InputError("The list is empty. Write one prompt on each line, or choose a bundled list.")
    if len(questions) > MOST_PROMPTS:
        raise InputError(f"A list can have {MOST_PROMPTS} prompts, and this one has {len(questions):,}.")
    return questions, f"{count_of(len(questions), 'prompt')}, from {quoted(questions[0].prompt, 60)}"


def _plan(choices: Choices, asked: JobRequest, title: str, so_far: PromptList | None) -> Plan:
    info, (questions, name), settings = choices.info(), _questions(choices), _settings(choices)
    like = choices.request("any", "list_", **{} if choices["list_source"] == OWN_LIST else {"system": ""})
    if not info.chats and (like.earlier or all(each.system or each.messages for each in questions)):
        raise InputError(NO_TEMPLATE)
    label = Label(
        title=title, model=info.name, setting="; ".join(map(str, settings)) + formatting.sampling(like), text=name
    )
    requests = [dict(like) | dict(each) | {"system": each.system or like.system} for each in questions]
    so_far = so_far or PromptList(prompts=len(questions), settings=tuple(settings))
    work = [
        (number, given | {"setting": setting}) for (number, given), setting in product(enumerate(requests), settings)
    ]
    return Plan(label, _each_in_turn(choices.service, info.name, work, so_far, asked.id), long=False)


def _each_in_turn(
    service: Service, model: str, work: list[tuple[int, Values]], so_far: PromptList, key: str
) -> Job[PromptList]:
    def progress(_: object = None) -> Progress:
        label = f"Prompt {work[min(so_far.done, len(work) - 1)][0] + 1} of {so_far.prompts}"
        return Progress(label, so_far.done / len(work), so_far if so_far.done else None)

    for number, given in work[so_far.done :]:
        try:
            request = validated(Request, **given)
            own = f"{key} {request.setting}"  # or the plain side would find the prompt read, and seem quicker
            spec = partial(answer_in_list, request=request, key=own, number=number, expected=given["expected"])
            row = yield from relay(service.answer(model, spec, request, in_bulk=True), progress)
            changes: Values = {"rows": (*so_far.rows, row)}
        except Busy as error:
            raise Paused(f"The list stopped at prompt {number + 1}. {error}") from error
        except InputError as error:
            changes = {
                "left_out": tuple(dict.fromkeys([*so_far.left_out, f"Prompt {number + 1} was left out. {error}"]))
            }
        so_far = so_far.model_copy(update=changes | {"done": so_far.done + 1})
        yield progress()
    return so_far
