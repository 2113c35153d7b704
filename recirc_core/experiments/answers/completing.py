"""Answering prompts under one setting, with stop texts and the tokens' probabilities."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor

from recirc_core.engine import as_intervention
from recirc_core.errors import TooLong
from recirc_core.experiments.answers.answering import MAX_PROMPT_TOKENS, encode_prompt
from recirc_core.experiments.context import Context
from recirc_core.experiments.evaluator import check_finite
from recirc_core.jobs import Job, Progress, Steps, relay
from recirc_core.models import Chosen, GenerationRequest, Model
from recirc_core.models.batching import Ids, PrefixCache
from recirc_core.models.tokenizer import TextStream
from recirc_core.results.completions import (
    Candidate,
    Completion,
    CompletionPrompt,
    CompletionRequest,
    Completions,
    WrittenToken,
)
from recirc_core.sampling import MAX_SEED

# A few positions at a time keep the logits of a large vocabulary small.
_POSITIONS_AT_ONCE = 32
_READING = Progress("Reading the prompt")


def complete(context: Context, request: CompletionRequest) -> Job[Completions]:
    """Write every answer in turn. All prompts are checked before the first one is begun."""
    model = context.model
    intervention = None if request.setting is None else as_intervention(request.setting)
    prefixes = model.prefix_cache(intervention, request.prefill)
    generations = [_checked_generation(model, request, prompt) for prompt in request.prompts]
    prompt_tokens = sum(len(generation.prompt) for generation in generations)

    done = Completions((), prompt_tokens, written_tokens=0)
    for prompt, generation in zip(request.prompts, generations, strict=True):
        echoed: list[WrittenToken] = []
        if request.echo:
            echoing = _echo(model, prefixes, prompt, generation.prompt, request.likeliest)
            echoed = yield from relay(echoing, lambda _: _READING)
        for number in range(request.answers_each):
            seed = (request.sampling.seed + number) % (MAX_SEED + 1)
            seeded = generation._replace(sampling=request.sampling._replace(seed=seed))
            done = yield from _write(context, prefixes, request, seeded, echoed, done)
    return done


def _checked_generation(
    model: Model, request: CompletionRequest, prompt: CompletionPrompt
) -> GenerationRequest:
    ids = _ids_of(model, prompt)
    answer_tokens = request.max_new_tokens
    if request.may_shorten:
        answer_tokens = max(min(answer_tokens, model.max_length - len(ids)), 1)
    room = min(model.max_length - answer_tokens, MAX_PROMPT_TOKENS)
    if len(ids) > room:
        raise TooLong(
            f"The prompt is too long: {len(ids):,} tokens, "
            f"and with an answer of {answer_tokens:,} this model can take {max(room, 0):,}."
        )
    model.tensor(ids)  # This checks the ids.
    return GenerationRequest(tuple(ids), answer_tokens)


def _ids_of(model: Model, prompt: CompletionPrompt) -> Sequence[int]:
    if isinstance(prompt, str):
        return model.tokenizer.encode_with_special_tokens(prompt) or model.tokenizer.bos
    if isinstance(prompt, tuple):
        return prompt
    return encode_prompt(model, prompt, prompt.earlier).ids


@torch.inference_mode()
def _echo(
    model: Model, prefixes: PrefixCache, prompt: CompletionPrompt, ids: Ids, likeliest: int | None
) -> Steps[list[WrittenToken]]:
    """Return a prompt's own tokens. If their probabilities are wanted, `prefixes` reads them."""
    pieces = model.tokenizer.pieces(ids)
    has_added_bos = isinstance(prompt, str) and not prompt.startswith(pieces[0])
    if has_added_bos and list(ids[:1]) == model.tokenizer.bos:
        pieces[0] = ""
    tokens = [WrittenToken(piece, is_stop=False) for piece in pieces]
    if likeliest is None or len(ids) == 1:
        return tokens

    output = yield from prefixes.extend(ids[:-1], wanted=len(ids) - 1)
    position = 1
    for hidden in output.hidden[0].split(_POSITIONS_AT_ONCE):
        for logits in model.stack.lm_head.logits(hidden):
            tokens[position] = _weighed(model, tokens[position], ids[position], logits, likeliest)
            position += 1
        yield 0
    return tokens


def _weighed(
    model: Model, written: WrittenToken, token: int, logits: Tensor, likeliest: int
) -> WrittenToken:
    """Add a token's probability, and those of the likeliest in its place."""
    log_probabilities = logits.log_softmax(-1)
    ids = [token, *log_probabilities.topk(likeliest).indices.tolist()]
    chosen = log_probabilities[ids]
    check_finite(chosen, None)
    itself, *others = (
        Candidate(model.tokenizer.piece(one), model.tokenizer.raw_bytes(one), log_probability)
        for one, log_probability in zip(ids, chosen.tolist(), strict=True)
    )
    return written._replace(itself=itself, likeliest=tuple(others))


def _write(
    context: Context,
    prefixes: PrefixCache,
    request: CompletionRequest,
    generation: GenerationRequest,
    echoed: Sequence[WrittenToken],
    done: Completions,
) -> Job[Completions]:
    """Write one answer, and return it after those that are `done`."""
    model = context.model
    answer = _Answer(model, generation.prompt, request.stops, echoed)

    def with_answer() -> Completions:
        written_tokens = done.written_tokens + len(answer.written)
        return Completions((*done.answers, answer.certain()), done.prompt_tokens, written_tokens)

    is_read_again = request.echo or request.answers_each > 1
    shared = len(generation.prompt) - 1 if is_read_again else 0
    events = model.stream([generation], prefixes, shared)
    if request.likeliest is None:
        # A group may write ahead of this job, and so keeps no logits for it.
        events = context.decoding.follow(events)
    with closing(events):
        for event in events:
            if not isinstance(event, Chosen):
                yield _READING
                continue
            answer.add(event, request.likeliest)
            if answer.ending:
                break
            yield Progress("Writing", so_far=with_answer())
    answer.finish()
    return with_answer()


class _Answer:
    """An answer as it grows. What might be the start of a stop text is held back."""

    def __init__(
        self, model: Model, prompt: Ids, stops: Sequence[str], echoed: Sequence[WrittenToken]
    ) -> None:
        self.written: list[WrittenToken] = []
        self.ending: Literal["stop", "length"] | None = None
        self._model = model
        self._stops = stops
        self._echoed = echoed
        self._stream = TextStream(model.tokenizer, prompt)
        self._text = ""

    def add(self, chosen: Chosen, likeliest: int | None) -> None:
        is_stop = chosen.token in self._model.stop_ids
        token = WrittenToken("" if is_stop else self._stream.add(chosen.token), is_stop)
        if likeliest is not None:
            assert chosen.logits is not None
            token = _weighed(self._model, token, chosen.token, chosen.logits, likeliest)
        self.written.append(token)
        self._text += token.text
        if is_stop or self._first_stop() is not None:
            self.ending = "stop"

    def finish(self) -> None:
        if self._first_stop() is None:
            # The end may fall inside a character, whose first bytes mean nothing alone.
            self._text += self._stream.flush().rstrip("\ufffd")
        self.ending = self.ending or "length"

    def certain(self) -> Completion:
        """Return the answer up to where a stop text begins, or still may."""
        end = self._first_stop()
        if end is None and self.ending is None:
            end = min(self._possible_starts_of_stops(), default=len(self._text))
        tokens = self.written
        if end is not None:
            starts = accumulate((len(token.text) for token in tokens), initial=0)
            tokens = [token for token, start in zip(tokens, starts, strict=False) if start < end]
        echoed_text = "".join(token.text for token in self._echoed)
        return Completion(echoed_text + self._text[:end], (*self._echoed, *tokens), self.ending)

    def _first_stop(self) -> int | None:
        starts = [self._text.find(stop) for stop in self._stops]
        return min((start for start in starts if start >= 0), default=None)

    def _possible_starts_of_stops(self) -> Iterator[int]:
        length = len(self._text)
        for stop in self._stops:
            starts = range(max(length - len(stop) + 1, 0), length)
            yield from (start for start in starts if stop.startswith(self._text[start:]))
