"""One prompt on both sides: the answers, their timing, and each token's change in surprise."""

import random
import statistics
import time

from recirc_core.data.reader import clean
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Meter, Progress, stage
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.score import Role, score
from recirc_core.experiments.windows import Windows
from recirc_core.models import hardware
from recirc_core.models.model import Chosen, Model, Prefilled, Setting
from recirc_core.models.text import Prompt, TextStream
from recirc_core.models.trained import runnable
from recirc_core.records import Answer, Answers, Request, Run, Timing
from recirc_core.settings import MAX_SEED, MAX_TEMPERATURE, check_layers, real_number, whole_number

MAX_PROMPT_TOKENS = 16_384
MAX_PROMPT_CHARACTERS = 120_000
MAX_ANSWER_TOKENS = 1024


def check_request(request: Request, layers: int) -> None:
    """The checks that need no model, so that a bad request is refused at once."""
    if not request.prompt.strip():
        raise InputError("The prompt is empty. Type something first.")
    if len(request.prompt) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"The prompt is too long: {len(request.prompt):,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}."
        )
    check_layers(request.setting, layers)
    whole_number("answer length", request.max_new_tokens, 1, MAX_ANSWER_TOKENS)
    real_number("temperature", request.temperature, 0, MAX_TEMPERATURE)
    whole_number("seed", request.seed, 0, MAX_SEED)


def compare(lab: Lab, request: Request) -> Job[Run]:
    model = lab.model
    check_request(request, model.stack.depth)
    prompt, setting = _encode(model, request), runnable(request.setting)
    model.feedback(setting)  # A mixer is checked and put on the device before any clock runs.
    plain, recirculated = sides = [_Side(model, prompt.ids, request, each) for each in (None, setting)]

    def answers() -> Answers:
        return Answers(plain=plain.answer(), recirculated=recirculated.answer())

    # Turn by turn, so that a busy moment on the machine slows both sides alike.
    # The first step after a pause is the slower one, so chance says who takes it.
    order = random.Random(0)
    reading = Meter("Reading the prompt", 2 * len(prompt.ids) * model.stack.depth)
    while waiting := [side for side in sides if not side.ids]:
        for side in order.sample(waiting, len(waiting)):
            yield reading.advance(side.advance())
    while writing := [side for side in sides if not side.finished]:
        yield Progress("Writing", max(len(side.ids) for side in sides) / request.max_new_tokens, answers())
        for side in order.sample(writing, len(writing)):
            side.advance()
    yield Progress("Writing", 1, answers())

    exact_seconds = None
    if request.time_exact:
        once = request.model_copy(update={"prefill": "exact", "max_new_tokens": 1})
        exact = _Side(model, prompt.ids, once, setting)
        reading = Meter("Reading the prompt again, with the exact prefill", len(prompt.ids) * model.stack.depth)
        while not exact.finished:
            yield reading.advance(exact.advance())
        exact_seconds = exact.prefill_seconds

    ids = prompt.ids + plain.ids
    roles: list[Role] = ["own" if position in prompt.own else "template" for position in range(1, len(prompt.ids))]
    roles += ["answer"] * len(plain.ids)
    bos = request.bos or ids[: len(model.text.bos)] == model.text.bos
    scoring = score(lab, Windows.of([ids], [0], "your prompt", 1, bos), setting, request.prefill, roles)
    scored = yield from stage(scoring, "Scoring both sides", 0, 1)
    return Run(
        request=request.model_copy(update={"prompt": clean(request.prompt)}),
        prompt_tokens=len(prompt.ids),
        answers=answers(),
        exact_prefill_seconds=exact_seconds,
        score=scored,
    )


def _encode(model: Model, request: Request) -> Prompt:
    prompt = model.text.prompt(clean(request.prompt), request.bos)
    limit = min(MAX_PROMPT_TOKENS, model.context - request.max_new_tokens)
    if len(prompt.ids) > limit:
        raise InputError(
            f"The prompt is too long: {len(prompt.ids):,} tokens, and with an answer of {request.max_new_tokens} "
            f"this model can take {max(limit, 0):,}."
        )
    return prompt


class _Side:
    """One side's generation, on a clock that runs only during its own steps."""

    def __init__(self, model: Model, prompt: list[int], request: Request, setting: Setting | None) -> None:
        self.model, self.text = model, TextStream(model.text, after=prompt)
        self.events = model.stream(
            prompt, setting, request.max_new_tokens, request.temperature, request.seed, request.prefill, model.stop_ids
        )
        self.ids: list[int] = []
        self.pieces: list[str] = []
        self.rounds: tuple[int, ...] = ()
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
                self.ids.append(token)
                self.pieces.append("" if token in self.model.stop_ids else self.text.add(token))
            case None:
                self.finished = True
                # The length limit may fall inside a character, whose first bytes mean nothing alone.
                self.pieces[-1] += self.text.flush().rstrip("\ufffd")
        return 0

    def answer(self) -> Answer:
        timing = Timing(
            prefill_seconds=self.prefill_seconds,
            first_token_seconds=self.first_token_seconds,
            # The median, which a page that is being drawn or another visitor's turn leaves as it is.
            tokens_per_second=1 / statistics.median(self.token_seconds) if self.token_seconds else None,
            rounds=list(self.rounds),
        )
        return Answer(ids=self.ids, pieces=self.pieces, timing=timing if self.finished else None)
