"""One prompt on both sides: the answers, their timing, and each token's change in surprise."""

import random
import statistics
import time
from collections.abc import Iterator
from typing import Annotated

from recirc_core.data import Window, Windows
from recirc_core.engine import Intervention, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Bos, Context, PrefillMode, Summary, experiment, formatting
from recirc_core.experiments.score import score_windows
from recirc_core.jobs import Job, Meter, Progress
from recirc_core.models import Chosen, GenerationRequest, Model, Prefilled, hardware
from recirc_core.models.generation import DecoderReady, can_go_together, generate_together
from recirc_core.models.tokenizer import Prompt, TextStream
from recirc_core.records import validated
from recirc_core.stats import SHORTEST_TO_JUDGE
from recirc_core.storage.schemas import DEFAULT_ANSWER_TOKENS, Answer, Answers, Request, Role, Run, Timing

MAX_PROMPT_TOKENS = 16_384
# Each side writes this many tokens alone, to be timed. After that one step serves both.
TIMED_TOKENS = 12


def _summary(run: Run) -> Summary:
    parts = []
    for side, answer in run.answers:
        timing = answer.timing
        speed = f", {timing.tokens_per_second:.1f} tokens a second" if timing.tokens_per_second else ""
        waits = f"prefill {timing.prefill_seconds:.2f} s, first token {timing.first_token_seconds:.2f} s"
        parts.append(f"{side.capitalize()} ({waits}{speed})\n{answer.text}\n")
    said = "\n".join([*parts, formatting.parting(run), formatting.score(run.score)])
    return Summary(said, warnings=formatting.run_warnings(run))


@experiment("compare", _summary)
def compare(
    context: Context,
    prompt: Annotated[str, "A chat model answers it, and any other continues it."],
    *,
    intervention: Intervention,
    max_new_tokens: Annotated[int, "The longest answer."] = DEFAULT_ANSWER_TOKENS,
    temperature: Annotated[float, "0 always takes the likeliest token."] = 0.0,
    seed: Annotated[int, "Both sides draw the same random numbers from it."] = 0,
    prefill: PrefillMode = "auto",
    bos: Bos = True,
) -> Job[Run]:
    """Answer one prompt with and without recirculation. The page can open what --json prints."""
    options = {"max_new_tokens": max_new_tokens, "temperature": temperature, "seed": seed, "prefill": prefill}
    return run_request(context, validated(Request, prompt=prompt, setting=intervention.setting, bos=bos, **options))


def run_request(context: Context, request: Request) -> Job[Run]:
    model, intervention = context.model, as_intervention(request.setting)
    prompt = _encode(model, request)
    plain, recirculated = sides = [_Side(model, prompt.ids, request, each) for each in (None, intervention)]

    def answers() -> Answers:
        return Answers(plain=plain.answer(), recirculated=recirculated.answer())

    def written() -> Progress:
        return Progress("Writing", max(len(side.ids) for side in sides) / request.max_new_tokens, answers())

    # Turn by turn, so that a busy moment on the machine slows both sides alike.
    # The first step after a pause is the slower one, so chance says who takes it.
    order = random.Random(0)
    reading = Meter("Reading the prompt", 2 * len(prompt.ids) * model.stack.depth)
    while waiting := [side for side in sides if not side.ids]:
        for side in order.sample(waiting, len(waiting)):
            yield reading.advance(side.advance())
    while writing := [side for side in sides if not side.finished]:
        yield written()
        if len(plain.token_seconds) == TIMED_TOKENS and can_go_together(plain.ready, recirculated.ready):
            for _ in _together(plain, recirculated):
                yield written()
        else:
            for side in order.sample(writing, len(writing)):
                side.advance()
    yield Progress("Writing", 1, answers())

    exact = None
    if request.time_exact:
        once = request.model_copy(update={"prefill": "exact", "max_new_tokens": 1})
        again = _Side(model, prompt.ids, once, intervention)
        reading = Meter("Reading the prompt again, with the exact prefill", len(prompt.ids) * model.stack.depth)
        while not again.finished:
            yield reading.advance(again.advance())
        exact = again.prefill_seconds

    ids = prompt.ids + plain.ids
    roles: list[Role] = ["own" if position in prompt.own else "template" for position in range(1, len(prompt.ids))]
    roles += ["answer"] * len(plain.ids)
    bos = request.bos or ids[: len(model.tokenizer.bos)] == model.tokenizer.bos
    windows = Windows([Window(ids, 0)], "your prompt", bos=bos)
    control = roles.count("own") >= SHORTEST_TO_JUDGE
    score = yield from score_windows(context, windows, intervention, request.prefill, roles, control)
    length = len(prompt.ids)
    return Run(request=request, prompt_tokens=length, answers=answers(), exact_prefill_seconds=exact, score=score)


def _encode(model: Model, request: Request) -> Prompt:
    prompt = model.tokenizer.prompt(request.prompt, request.bos)
    limit = min(MAX_PROMPT_TOKENS, model.max_length - request.max_new_tokens)
    if len(prompt.ids) > limit:
        raise InputError(
            f"The prompt is too long: {len(prompt.ids):,} tokens, and with an answer of {request.max_new_tokens} "
            f"this model can take {max(limit, 0):,}."
        )
    return prompt


class _Side:
    """One side's generation, on a clock that runs only during its own steps."""

    def __init__(self, model: Model, prompt: list[int], request: Request, intervention: Intervention | None) -> None:
        self.model, self.text = model, TextStream(model.tokenizer, after=prompt)
        asked = GenerationRequest(tuple(prompt), request.max_new_tokens, request.temperature, request.seed)
        # The mixer goes to the device here, before any clock runs.
        self.events = model.stream([asked], model.prefix_cache(intervention, request.prefill))
        self.ids: list[int] = []
        self.pieces: list[str] = []
        self.rounds: tuple[int, ...] = ()
        self.ready: DecoderReady | None = None
        self.finished = False
        self.clock = self.prefill_seconds = self.first_token_seconds = 0.0
        self.token_seconds: list[float] = []

    def advance(self) -> int:
        """Take one step, and return the prefill work that it finished."""
        started = time.perf_counter()
        event = next(self.events, None)
        hardware.synchronize(self.model.stack.device)
        seconds = time.perf_counter() - started
        self.clock += seconds
        match event:
            case int():
                return event
            case Prefilled(rounds):
                self.prefill_seconds, self.rounds = self.clock, rounds
            case Chosen(token):
                if self.ids:
                    self.token_seconds.append(seconds)
                else:
                    self.first_token_seconds = self.clock
                self.add(token)
            case DecoderReady():
                self.ready = event
            case None:
                self.finish()
        return 0

    def add(self, token: int) -> None:
        self.ids.append(token)
        self.pieces.append("" if token in self.model.stop_ids else self.text.add(token))

    def finish(self) -> None:
        self.events.close()
        self.finished, self.ready = True, None
        # The length limit may fall inside a character, whose first bytes mean nothing alone.
        self.pieces[-1] += self.text.flush().rstrip("\ufffd")

    def answer(self) -> Answer:
        timing = Timing(
            prefill_seconds=self.prefill_seconds,
            first_token_seconds=self.first_token_seconds,
            # The median, which a page that is being drawn or another visitor's turn leaves as it is.
            tokens_per_second=1 / statistics.median(self.token_seconds) if self.token_seconds else None,
            timed_tokens=len(self.token_seconds),
            rounds=list(self.rounds),
        )
        return Answer(ids=self.ids, pieces=self.pieces, timing=timing if self.finished else None)


def _together(*sides: _Side) -> Iterator[None]:
    for step in generate_together(*(side.ready for side in sides if side.ready)):
        for chosen in step:
            sides[chosen.row].add(chosen.token)
        yield
    for side in sides:
        side.finish()
