"""Both sides, the plain and the recirculated model, write an answer, each on its own clock."""

import random
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, Progress, ProgressCounter, Steps, relay
from recirc_core.models import Chosen, GenerationRequest, Model, Prefilled, hardware
from recirc_core.models.batching import PrefixCache
from recirc_core.models.chat_template import Turns
from recirc_core.models.decoding_group import DecodingGroup, JointStep, can_share_steps
from recirc_core.models.generation import DecoderReady
from recirc_core.models.tokenizer import Prompt, TextStream
from recirc_core.results.answers import Answer, Answers, SharedSteps, Timing
from recirc_core.results.requests import Query, Request

MAX_PROMPT_TOKENS = 16_384
# Each side writes this many tokens alone, to be timed. Then both go on as one batch, if they can.
# On a busy server, both sides join the other visitors' answers at once, untimed.
TIMED_TOKENS = 12


def encode_prompt(model: Model, request: Query, earlier: Turns) -> Prompt:
    """Encode the `earlier` turns, the request's prompt, and any given start of the answer."""
    prompt = model.tokenizer.prompt(request.prompt, request.bos, earlier)
    return Prompt(
        prompt.ids + model.tokenizer.encode(request.answer_start), prompt.message_positions
    )


def room_for_prompt(model: Model, request: Query) -> int:
    """Return the most tokens that a prompt can have and still leave room for its answer."""
    beside_answer = max(model.max_length - request.max_new_tokens, 0)
    return min(beside_answer, MAX_PROMPT_TOKENS)


def checked_prompt(model: Model, request: Query) -> Prompt:
    """Encode the request's prompt, or raise an `InputError` if it is too long."""
    prompt = encode_prompt(model, request, request.earlier)
    room = room_for_prompt(model, request)
    if len(prompt.ids) > room:
        raise InputError(
            f"The prompt is too long: {len(prompt.ids):,} tokens, "
            f"and with an answer of {request.max_new_tokens} this model can take {room:,}."
        )
    return prompt


class Writer:
    """One side's generation, on a clock that runs only during its own steps."""

    def __init__(
        self, model: Model, prompt: list[int], request: Request, prefixes: PrefixCache, reuse: bool
    ) -> None:
        """With `reuse`, skip what `prefixes` has cached of the prompt, and cache the rest there."""
        self.model = model
        self.prompt = prompt
        self.prefixes = prefixes
        shared = len(prompt) - 1 if reuse else 0
        self.unread_tokens = len(prompt) - prefixes.known(tuple(prompt[:shared]))
        self.ids: list[int] = []
        self.finished = False
        # Once this is set, a `DecodingGroup` can take over the decoding.
        self.ready: DecoderReady | None = None
        self.prefill_seconds = 0.0
        self.token_seconds: list[float] = []

        generation = GenerationRequest(tuple(prompt), request.max_new_tokens, request.sampling)
        self._events = model.stream([generation], prefixes, shared)
        self._text = TextStream(model.tokenizer, prompt)
        self._pieces: list[str] = []
        self._rounds: tuple[int, ...] = ()
        self._shared_steps: list[JointStep] = []
        self._clock = 0.0
        self._first_token_seconds = 0.0

    def advance(self) -> int:
        """Take one timed step, and return the prefill work that it finished, in tokens × blocks."""
        started = time.perf_counter()
        event = next(self._events, None)
        hardware.synchronize(self.model.stack.device)
        seconds = time.perf_counter() - started
        self._clock += seconds
        match event:
            case int(prefill_work):
                return prefill_work
            case Prefilled(rounds):
                self.prefill_seconds = self._clock
                self._rounds = rounds
            case Chosen(token):
                if self.ids:
                    self.token_seconds.append(seconds)
                else:
                    self._first_token_seconds = self._clock
                self.add(token)
            case DecoderReady():
                self.ready = event
            case None:
                self.finish()
        return 0

    def add(self, token: int) -> None:
        """Append a token to the answer. A stop token adds no text."""
        self.ids.append(token)
        self._pieces.append("" if token in self.model.stop_ids else self._text.add(token))

    def add_from_step(self, token: int, step: JointStep) -> None:
        """Append a token that a `DecodingGroup` has chosen."""
        self.add(token)
        # A side that was never timed alone has only these steps to give a speed.
        if step.other_jobs or not self.token_seconds:
            self._shared_steps.append(step)

    def finish(self) -> None:
        """End the answer, and let go of the decoder."""
        self._events.close()
        self.finished = True
        self.ready = None
        # The length limit may fall inside a character, whose first bytes mean nothing alone.
        self._pieces[-1] += self._text.flush().rstrip("\ufffd")

    def answer(self) -> Answer:
        """Return what has been written so far. Only a finished answer has its timing."""
        timing = self._timing() if self.finished else None
        return Answer(ids=self.ids, pieces=self._pieces, timing=timing)

    def _timing(self) -> Timing:
        tokens_per_second = None
        if self.token_seconds:
            # The median is not moved by a page that is being drawn, or by another visitor's turn.
            tokens_per_second = 1 / statistics.median(self.token_seconds)
        return Timing(
            prefill_seconds=self.prefill_seconds,
            first_token_seconds=self._first_token_seconds,
            tokens_per_second=tokens_per_second,
            read_tokens=self.unread_tokens,
            timed_tokens=len(self.token_seconds),
            rounds=list(self._rounds),
            shared=self._sharing(),
        )

    def _sharing(self) -> SharedSteps | None:
        steps = self._shared_steps
        if not steps:
            return None
        return SharedSteps(
            tokens=len(steps),
            other_jobs=max(step.other_jobs for step in steps),
            tokens_per_second=1 / statistics.median(step.seconds for step in steps),
        )


@contextmanager
def writers(
    context: Context, request: Request, prompts: Sequence[list[int]], key: str | None = None
) -> Iterator[list[Writer]]:
    """Make the plain side's writer and the recirculated side's, each for its own prompt.

    With a `key`, their prefix caches are kept for the next writers that come with the same key.
    """
    model = context.model
    caches: dict[str, PrefixCache] = {}
    intervention = as_intervention(request.setting)
    for side in (None, intervention):
        store_key = repr(context.key(side, request.prefill, key))
        # The mixer goes to the device here, before any clock runs.
        caches[store_key] = model.prefix_cache(side, request.prefill)
        caches[store_key].prefix = context.prefixes.get(store_key)
    longest_text = max(len(prompt) for prompt in prompts) + request.max_new_tokens
    try:
        with context.decoding.taking_part(longest_text, intervention.passes):
            yield [
                Writer(model, prompt, request, cache, reuse=bool(key))
                for prompt, cache in zip(prompts, caches.values(), strict=True)
            ]
    finally:
        for store_key, cache in caches.items():
            context.prefixes.put(store_key, cache.prefix)


def write_both(
    group: DecodingGroup, request: Request, plain: Writer, recirculated: Writer
) -> Job[Answers]:
    """Write both answers, and report them as they grow.

    The sides step in turn, so that a busy moment on the machine slows both alike.
    """
    sides = [plain, recirculated]
    # The first step after a pause is the slower one, so chance says who takes it.
    order = random.Random(0)

    def answers() -> Answers:
        return Answers(plain=plain.answer(), recirculated=recirculated.answer())

    def progress() -> Progress:
        written = max(len(side.ids) for side in sides)
        return Progress("Writing", written / request.max_new_tokens, answers())

    prefill_work = sum(side.unread_tokens for side in sides) * plain.model.stack.depth
    counter = ProgressCounter("Reading the prompt", prefill_work)
    while reading := [side for side in sides if not side.ids]:
        for side in order.sample(reading, len(reading)):
            yield counter.advance(side.advance())

    while writing := [side for side in sides if not side.finished]:
        yield progress()
        if _is_time_to_join(group, writing):
            yield from relay(_finish_together(group, writing), lambda _: progress())
        else:
            for side in order.sample(writing, len(writing)):
                side.advance()
    yield Progress("Writing", 1, answers())
    return answers()


def _is_time_to_join(group: DecodingGroup, sides: Sequence[Writer]) -> bool:
    """Tell whether these sides have been timed alone, or would only keep others waiting for it."""
    if not can_share_steps(*(side.ready for side in sides)):
        return False
    timed_tokens = min(len(side.token_seconds) for side in sides)
    streams = [side.ready for side in sides if side.ready]
    if timed_tokens == 0:
        return group.should_join_at_once(streams)
    return timed_tokens >= TIMED_TOKENS


def _finish_together(group: DecodingGroup, sides: Sequence[Writer]) -> Steps[None]:
    """Write the rest of these answers in the group's steps, pausing after each."""
    streams = [side.ready for side in sides if side.ready]
    with closing(group.write(streams)) as steps:
        for step in steps:
            for chosen in step.chosen:
                sides[chosen.row].add_from_step(chosen.token, step)
            yield 0
    for side in sides:
        side.finish()
