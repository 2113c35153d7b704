"""One more turn of a conversation, in which each side reads only what is new to it.

The sides are the plain and the recirculated model. Each has its own answers in its history.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import partial

import torch

from recirc_core.errors import InputError
from recirc_core.experiments.answers.answering import (
    Writer,
    encode_prompt,
    room_for_prompt,
    write_both,
    writers,
)
from recirc_core.experiments.context import Context
from recirc_core.experiments.likeliest import LIKELIEST, as_pieces
from recirc_core.jobs import Job, Progress, Steps, relay
from recirc_core.models import Model
from recirc_core.models.tokenizer import NO_TEMPLATE
from recirc_core.results.conversations import SIDES, Conversation, Turn
from recirc_core.results.requests import Request
from recirc_core.results.runs import Fork

MAY_FORGET = "Leave out the oldest turns when there is no room"


def take_turn(
    context: Context, conversation: Conversation, request: Request, may_forget: bool
) -> Job[Conversation]:
    """Return the conversation with both sides' answers to one more message.

    Its progress shows the new turn alone. With `may_forget`, the oldest turns are left out of a
    conversation that is too long, and otherwise it is refused.
    """
    if not context.model.tokenizer.chats:
        raise InputError(NO_TEMPLATE)
    left_out, prompts = _prompts_that_fit(context.model, conversation, request, may_forget)
    make_turn = partial(
        Turn,
        request=request,
        provenance=context.provenance(),
        left_out=left_out,
        prompt_tokens=max(map(len, prompts)),
    )

    def showing_turn(progress: Progress) -> Progress:
        if progress.so_far is None:
            return progress
        return replace(progress, so_far=make_turn(answers=progress.so_far))

    with writers(context, request, prompts, conversation.key) as (plain, recirculated):
        answers = yield from relay(
            write_both(context.decoding, request, plain, recirculated), showing_turn
        )
        forks = yield from relay(_forks(plain, recirculated), lambda _: Progress("Finishing", 1))
    turn = make_turn(answers=answers, fork=Fork.most_telling(forks, request, answers))
    return conversation.model_copy(update={"turns": (*conversation.turns, turn)})


def _prompts_that_fit(
    model: Model, conversation: Conversation, request: Request, may_forget: bool
) -> tuple[int, list[list[int]]]:
    """Return how many of the oldest messages are left out, and each side's prompt."""
    histories = [conversation.history(side) for side in SIDES]
    room = room_for_prompt(model, request)

    def prompts_from(start: int) -> list[list[int]]:
        prompts = []
        for history in histories:
            turns = [(message.role, message.content) for message in history[start:]]
            prompts.append(encode_prompt(model, request, request.earlier + turns).ids)
        return prompts

    def fits_from(start: int) -> bool:
        return max(map(len, prompts_from(start))) <= room

    whole_prompts = prompts_from(0)
    tokens = max(map(len, whole_prompts))
    if tokens <= room:
        return 0, whole_prompts

    # What is kept begins at one of the user's messages, or is nothing at all.
    starts = [index for index, message in enumerate(histories[0]) if message.role == "user"]
    starts.append(len(histories[0]))
    earliest = bisect_left(starts, True, key=fits_from)
    if earliest == len(starts):
        advice = "Shorten this message or the system prompt."
    elif may_forget:
        return starts[earliest], prompts_from(starts[earliest])
    else:
        advice = (
            f"Tick “{MAY_FORGET}”, undo some turns, ask for shorter answers, "
            "or start a new conversation."
        )
    raise InputError(
        f"The conversation is too long: {tokens:,} tokens, and with an answer of "
        f"{request.max_new_tokens} this model can take {room:,}. {advice}"
    )


def _forks(plain: Writer, recirculated: Writer) -> Steps[list[Fork]]:
    """Return what both sides thought likeliest at each token, until the shorter answer ends."""
    plain_likeliest = yield from _read_answer(plain)
    recirculated_likeliest = yield from _read_answer(recirculated)
    return [
        Fork(
            index=index,
            plain_likeliest=plain_likeliest[index],
            recirculated_likeliest=recirculated_likeliest[index],
        )
        for index in range(min(len(plain_likeliest), len(recirculated_likeliest)))
    ]


@torch.inference_mode()
def _read_answer(writer: Writer) -> Steps[list[list[tuple[str, float]]]]:
    """Have a side read what it wrote, and return its likeliest tokens at each step.

    That also leaves the answer in the side's prefix cache, for the next turn.
    """
    model = writer.model
    inputs = (*writer.prompt, *writer.ids[:-1])
    output = yield from writer.prefixes.extend(inputs, len(writer.ids))
    targets = model.tensor(writer.ids)[0]
    predicted = yield from model.stack.lm_head.predict(output.hidden[0], targets, top=LIKELIEST)
    steps = zip(predicted.likeliest.tolist(), predicted.probabilities.tolist(), strict=True)
    return [as_pieces(ids, probabilities, model.tokenizer.piece) for ids, probabilities in steps]
