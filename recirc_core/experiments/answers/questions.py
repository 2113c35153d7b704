"""The plain and the recirculated model answer a list of questions, at one setting or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recirc_core.errors import InputError
from recirc_core.experiments.answers.answering import checked_prompt, write_both, writers
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, Progress, relay
from recirc_core.models.hardware import is_out_of_memory
from recirc_core.models.tokenizer import NO_TEMPLATE
from recirc_core.results.lists import Answered, PromptList
from recirc_core.results.messages import Question
from recirc_core.results.record import validated
from recirc_core.results.requests import Request
from recirc_core.settings import Setting

DEFAULT_LIST_ANSWER_TOKENS = 64


@dataclass
class ListJob:
    """A whole list as one job, so that ZeroGPU answers as many questions in a call as fit.

    ZeroGPU lends a GPU for one short call at a time, and answers are never cached. So the job
    resumes from `so_far`, which its caller keeps up to date by passing each report to `follow`.
    """

    questions: Sequence[Question]
    # `so_far` names the settings too, but a mixer there has no weights.
    settings: Sequence[Setting]
    # The options for every answer, and the system prompt for a question that has none.
    base_request: Request
    so_far: PromptList
    # Questions under one key reuse the prefill of a common prefix. An empty key turns that off.
    key: str

    def __call__(self, context: Context) -> Job[PromptList]:
        prompt_list = self.so_far
        while prompt_list.done < self._total_answers:
            prompt_list = yield from self._with_next_answer(context, prompt_list)
            yield self._progress(prompt_list)
        return prompt_list

    def check_model(self, chats: bool) -> None:
        """Refuse the list if every question needs a chat template and `chats` is False.

        A question needs one if it has a system prompt, or earlier turns of a conversation.
        """
        all_need_template = all(
            question.system or question.messages or self.base_request.earlier
            for question in self.questions
        )
        if all_need_template and not chats:
            raise InputError(NO_TEMPLATE)

    def follow(self, progress: Progress) -> Progress:
        """Keep a report's answers in `so_far`, since the job may be running in another process."""
        if progress.so_far is not None:
            self.so_far = progress.so_far
        return progress

    @property
    def _total_answers(self) -> int:
        return len(self.questions) * len(self.settings)

    def _progress(self, prompt_list: PromptList) -> Progress:
        done = prompt_list.done
        current = min(done // len(self.settings) + 1, len(self.questions))
        label = f"Prompt {current} of {len(self.questions)}"
        return Progress(label, done / self._total_answers, prompt_list if done else None)

    def _with_next_answer(self, context: Context, prompt_list: PromptList) -> Job[PromptList]:
        """Return the list with one more row, or else with the reason for leaving that row out."""
        number, setting_number = divmod(prompt_list.done, len(self.settings))
        progress = self._progress(prompt_list)
        answering = self._answer(context, number, self.settings[setting_number])
        changes: dict[str, Any] = {"done": prompt_list.done + 1}
        try:
            row = yield from relay(answering, lambda _: progress)
            changes["rows"] = (*prompt_list.rows, row)
        except (InputError, MemoryError, RuntimeError) as error:
            reason = f"Prompt {number + 1} was left out. {_cause_of(error)}"
            if reason not in prompt_list.left_out:
                changes["left_out"] = (*prompt_list.left_out, reason)
        return prompt_list.model_copy(update=changes)

    def _answer(self, context: Context, number: int, setting: Setting) -> Job[Answered]:
        question = self.questions[number]
        fields = dict(self.base_request) | {
            "prompt": question.prompt,
            "system": question.system or self.base_request.system,
            "messages": question.messages,
            "setting": setting,
        }
        request = validated(Request, **fields)
        prompt = checked_prompt(context.model, request)
        # Each setting has its own key, or the plain side would find the prompt read already, and
        # seem quicker.
        key = f"{self.key} {setting}" if self.key else ""
        with writers(context, request, [prompt.ids, prompt.ids], key) as (plain, recirculated):
            answers = yield from write_both(context.decoding, request, plain, recirculated)
        return Answered(
            number=number,
            request=request,
            answers=answers,
            provenance=context.provenance(),
            expected=question.expected[0] if question.expected else "",
            also_accepted=question.expected[1:],
        )


def _cause_of(error: Exception) -> str:
    """Say why one prompt can't be answered though the others can. Raise any other error again."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        return "The machine ran out of memory on it."
    raise error
