"""Comparing both sides' answers to one prompt, or to a list."""

from recirc_core.errors import Busy, InputError, Paused
from recirc_core.jobs import Job, Progress, relay
from recirc_core.records import count_of, validated
from recirc_core.serving.service import Service
from recirc_core.storage import Request
from recirc_core.storage.history import Label, PromptList
from recirc_core.ui.actions.choices import Choices
from recirc_core.ui.actions.plan import JobRequest, Plan
from recirc_core.ui.actions.texts import prompt_list
from recirc_core.ui.results.entries import quoted, run_label

MOST_PROMPTS = 100


def compare(choices: Choices, _: JobRequest) -> Plan:
    model, request = choices.info().name, choices.request(choices.text("prompt"))
    return Plan(run_label(model, request), choices.service.compare(model, request), long=False)


def compare_list(choices: Choices, asked: JobRequest) -> Plan:
    model, prompts = choices.info().name, prompt_list(choices)
    if not prompts:
        raise InputError("The list is empty. Write one prompt on each line.")
    if len(prompts) > MOST_PROMPTS:
        raise InputError(f"A list can have {MOST_PROMPTS} prompts, and this one has {len(prompts):,}.")
    like = choices.request("any")
    so_far = PromptList.model_validate_json(asked.so_far) if asked.so_far else PromptList(prompts=len(prompts))
    text = f"{count_of(len(prompts), 'prompt')}, from {quoted(prompts[0], 60)}"
    label = Label(title="List of prompts", model=model, setting=run_label(model, like).setting, text=text)
    return Plan(label, _each_in_turn(choices.service, model, like, prompts, so_far), long=False)


def _each_in_turn(
    service: Service, model: str, like: Request, prompts: list[str], so_far: PromptList
) -> Job[PromptList]:
    def progress(_: object = None) -> Progress:
        label = f"Prompt {min(so_far.done + 1, len(prompts))} of {len(prompts)}"
        return Progress(label, so_far.done / len(prompts), so_far if so_far.done else None)

    for prompt in prompts[so_far.done :]:
        try:
            request = validated(Request, **dict(like) | {"prompt": prompt})
            run = yield from relay(service.compare(model, request, in_bulk=True), progress)
            so_far = so_far.model_copy(update={"runs": (*so_far.runs, run)})
        except Busy as error:
            raise Paused(f"The list stopped at prompt {so_far.done + 1}. {error}") from error
        except InputError as error:
            reason = f"Prompt {so_far.done + 1} was left out. {error}"
            so_far = so_far.model_copy(update={"left_out": (*so_far.left_out, reason)})
        yield progress()
    return so_far
