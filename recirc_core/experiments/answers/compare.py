"""One prompt, plain and recirculated: the answers, their timing, and the tokens' losses."""

from collections.abc import Sequence
from typing import Annotated

from recirc_core.data.conversations import read_messages
from recirc_core.data.reader import TextFile
from recirc_core.data.windows import Window, Windows
from recirc_core.engine import Intervention, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answers.answering import Writer, checked_prompt, write_both, writers
from recirc_core.experiments.answers.odds import checked_choices, choice_odds
from recirc_core.experiments.context import Context
from recirc_core.experiments.options import Bos, PrefillMode
from recirc_core.experiments.score import score_windows
from recirc_core.jobs import Job, ProgressCounter
from recirc_core.models.tokenizer import Prompt
from recirc_core.results.messages import Message, Question
from recirc_core.results.record import validated
from recirc_core.results.requests import DEFAULT_ANSWER_TOKENS, Request
from recirc_core.results.runs import ChoiceOdds, Run
from recirc_core.results.scores import Role, Score
from recirc_core.sampling import GREEDY, Sampling
from recirc_core.stats.intervals import SHORTEST_TO_JUDGE


def compare(
    context: Context,
    prompt: Annotated[
        str, "A chat model answers it, and any other continues it. --messages can give it."
    ] = "",
    *,
    intervention: Intervention,
    max_new_tokens: Annotated[int, "The longest answer."] = DEFAULT_ANSWER_TOKENS,
    sampling: Sampling = GREEDY,
    system: Annotated[str, "A system prompt."] = "",
    messages: Annotated[
        TextFile | None, "A JSON list of role and content, which comes before any prompt."
    ] = None,
    choice: Annotated[
        list[str] | None, "A possible answer, to give each side's probability of. Repeat it."
    ] = None,
    prefill: PrefillMode = "auto",
    bos: Bos = True,
) -> Job[Run]:
    """Answer one prompt with and without recirculation. The page can open what --json prints."""
    earlier = read_messages(messages) if messages else []
    request = validated(
        Request,
        **dict(question_from(prompt, system, earlier)),
        **sampling._asdict(),
        setting=intervention.setting,
        max_new_tokens=max_new_tokens,
        prefill=prefill,
        bos=bos,
    )
    choices = checked_choices(choice) if choice else []
    return run_request(context, request, choices)


def question_from(prompt: str, system: str, messages: Sequence[Message]) -> Question:
    """Join a prompt, a system prompt and earlier messages, any of which may be empty."""
    if not messages:
        # Validation is skipped here, since the `Request` made from this question does it.
        return Question.model_construct(prompt=prompt, system=system)
    if prompt:
        messages = [*messages, Message(role="user", content=str(prompt))]
    question = Question.from_messages(list(messages))
    if system and question.system:
        raise InputError("The messages begin with a system prompt, so give no other beside them.")
    if not question.prompt:
        raise InputError(
            "There is nothing to answer: the last message must be the user's, or give a prompt."
        )
    return question.model_copy(update={"system": system or question.system})


def run_request(context: Context, request: Request, choices: Sequence[str] = ()) -> Job[Run]:
    """Have both sides answer, weigh any `choices`, and score the prompt and the plain answer."""
    prompt = checked_prompt(context.model, request)
    with writers(context, request, [prompt.ids, prompt.ids]) as (plain, recirculated):
        answers = yield from write_both(context.decoding, request, plain, recirculated)
    exact_prefill_seconds = None
    if request.time_exact:
        exact_prefill_seconds = yield from _time_exact_prefill(context, request, prompt.ids)
    odds: tuple[ChoiceOdds, ...] = ()
    if choices:
        odds = yield from choice_odds(context, request, choices)
    score = yield from _score_prompt_and_answer(context, request, prompt, answers.plain.ids)
    return Run(
        request=request,
        prompt_tokens=len(prompt.ids),
        answers=answers,
        exact_prefill_seconds=exact_prefill_seconds,
        score=score,
        choices=odds,
    )


def _time_exact_prefill(context: Context, request: Request, ids: list[int]) -> Job[float]:
    """Return the seconds that the recirculated side takes to read the prompt token by token."""
    model = context.model
    for_one_token = request.model_copy(update={"max_new_tokens": 1})
    prefixes = model.prefix_cache(as_intervention(request.setting), "exact")
    writer = Writer(model, ids, for_one_token, prefixes, reuse=False)
    label = "Reading the prompt again, with the exact prefill"
    counter = ProgressCounter(label, len(ids) * model.stack.depth)
    while not writer.finished:
        yield counter.advance(writer.advance())
    return writer.prefill_seconds


def _score_prompt_and_answer(
    context: Context, request: Request, prompt: Prompt, answer_ids: list[int]
) -> Job[Score]:
    """Score the prompt and an answer to it as one window. Only the user's own tokens count."""
    ids = prompt.ids + answer_ids
    roles: list[Role] = [
        "own" if position in prompt.message_positions else "template"
        for position in range(1, len(prompt.ids))
    ]
    roles += ["answer"] * len(answer_ids)
    bos_ids = context.model.tokenizer.bos
    has_bos = request.bos or ids[: len(bos_ids)] == bos_ids
    windows = Windows([Window(ids, 0)], "your prompt", bos=has_bos)
    return score_windows(
        context,
        windows,
        as_intervention(request.setting),
        request.prefill,
        roles=roles,
        control=roles.count("own") >= SHORTEST_TO_JUDGE,
    )
