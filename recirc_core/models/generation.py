"""The decoding loop, for one prompt or a batch. A *stream* is a running `generate_batch`."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor

from recirc_core.engine.decoding import Decoder
from recirc_core.engine.graphs import GraphPool
from recirc_core.engine.sampling import Sampler
from recirc_core.models.batching import GenerationRequest, PrefixCache

# This tells whether the ids that have been written for a request end its answer early.
StopRule = Callable[[GenerationRequest, list[int]], bool]


class Continuation:
    """The answer to one request, as far as it has been written."""

    def __init__(self, request: GenerationRequest, stops: StopRule, device: torch.device) -> None:
        self.request = request
        self.ids: list[int] = []
        self.finished = request.max_new_tokens == 0
        self._stops = stops
        self._sampler = Sampler(request.sampling, device)

    def writes_at(self, position: int) -> bool:
        """Tell whether the token at this position is to be chosen, rather than given or padding."""
        return not self.finished and position >= len(self.request.prompt)

    def given_token(self, position: int) -> int:
        """Return the prompt's token at this position. Past the end, its last token is padding."""
        prompt = self.request.prompt
        return prompt[min(position, len(prompt) - 1)]

    def choose_token(self, logits: Tensor) -> int:
        """Choose the next token from logits [vocabulary], and add it to the answer."""
        token = int(self._sampler(logits[None], self.request.prompt, self.ids))
        self.ids.append(token)
        is_full = len(self.ids) == self.request.max_new_tokens
        self.finished = is_full or self._stops(self.request, self.ids)
        return token


@dataclass(frozen=True)
class Prefilled:
    """Reports that the prompts are read, and the parallel prefill's rounds for each chunk."""

    rounds: tuple[int, ...]


@dataclass(frozen=True)
class Chosen:
    """Reports a new token of the answer in this row of the batch.

    The `logits` [vocabulary] that it was chosen from hold only until the next step. A
    `DecodingGroup` gives none.
    """

    token: int
    row: int
    logits: Tensor | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class DecoderReady:
    """Reports that the steps of decoding begin.

    The time since the first token went into set-up, such as capturing a CUDA graph, and is no part
    of decoding speed. `decoder` is None if a CUDA graph has taken over the decoder's state.
    """

    decoder: Decoder | None = field(compare=False)
    rows: Sequence[Continuation] = field(compare=False)


# A number among the events is an amount of work done, and a point at which the job can pause.
Events = Generator[int | Prefilled | Chosen | DecoderReady, None, None]


@torch.inference_mode()
def generate_batch(
    prefixes: PrefixCache,
    graphs: GraphPool,
    requests: Sequence[GenerationRequest],
    shared: int,
    stops: StopRule,
) -> Events:
    """Write the answers to a batch of prompts, whose first `shared` tokens are the same.

    The prefill reads as many tokens as the shortest prompt has. The rest of a longer prompt is fed
    in a token at a time, while the other rows write.
    """
    stack = prefixes.stack
    start = min(len(request.prompt) for request in requests)
    end = max(len(request.prompt) + request.max_new_tokens for request in requests)

    with graphs.cleared_if_memory_runs_out(), ExitStack() as graph_loan:
        rows = [Continuation(request, stops, stack.device) for request in requests]
        if all(row.finished for row in rows):
            return
        prompts = [request.prompt[:start] for request in requests]
        output, cache = yield from prefixes.prefill(prompts, shared, wanted=1, capacity=end)
        yield Prefilled(output.rounds)

        logits = stack.lm_head.logits(output.hidden[:, -1])
        for position in range(start, end):
            tokens = yield from _next_tokens(rows, logits, position)
            if all(row.finished for row in rows):
                return
            if position == start:
                # The decoder is set up only here, so that the first token need not wait for it.
                decoder = Decoder(stack, prefixes.intervention, output, cache, start)
                step = graph_loan.enter_context(graphs.fastest(decoder, end - start))
                yield DecoderReady(decoder if step is decoder else None, rows)
            logits = step(torch.tensor(tokens, device=stack.device)[:, None])


def _next_tokens(
    rows: Sequence[Continuation], logits: Tensor, position: int
) -> Generator[int | Chosen, None, list[int]]:
    """Return each row's token at this position, and report those that had to be chosen."""
    if not any(row.writes_at(position) for row in rows):
        yield 0  # The job can pause at every position, even one where nothing is written.
    tokens = []
    for number, row in enumerate(rows):
        if row.writes_at(position):
            token = row.choose_token(logits[number])
            yield Chosen(token, number, logits[number])
        else:
            token = row.given_token(position)
        tokens.append(token)
    return tokens
