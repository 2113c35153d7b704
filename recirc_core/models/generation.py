"""The decoding loop, for one prompt or for a batch."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch

from recirc_core.engine.decoding import Decoder, Sampler
from recirc_core.engine.graphs import GraphPool
from recirc_core.models.batching import GenerationRequest, PrefixCache


@dataclass(frozen=True)
class Prefilled:
    rounds: tuple[int, ...]


@dataclass(frozen=True)
class Chosen:
    token: int
    row: int


@dataclass(frozen=True)
class DecoderReady:
    """What came since the first token was set-up, such as capturing a graph, and is no part of decoding speed."""


Events = Generator[int | Prefilled | Chosen | DecoderReady, None, None]


@torch.inference_mode()
def generate_batch(
    prefixes: PrefixCache,
    graphs: GraphPool,
    requests: Sequence[GenerationRequest],
    shared: int,
    ends: Callable[[GenerationRequest, list[int]], bool],
) -> Events:
    """The prompts begin with `shared` tokens in common. A longer one's end is fed in while the others write."""
    stack, start = prefixes.stack, min(len(request.prompt) for request in requests)
    end = max(len(request.prompt) + request.max_new_tokens for request in requests)
    written = {row: list[int]() for row, request in enumerate(requests) if request.max_new_tokens}  # unfinished rows
    if not written:
        return
    output, cache = yield from prefixes.prefill([request.prompt[:start] for request in requests], shared, 1, end)
    yield Prefilled(output.rounds)
    logits = stack.lm_head.logits(output.hidden[:, -1])
    samplers = [Sampler(request.temperature, request.seed, stack.device) for request in requests]
    with ExitStack() as borrowed:
        for position in range(start, end):
            tokens = [request.prompt[min(position, len(request.prompt) - 1)] for request in requests]
            if not (writing := [row for row in written if position >= len(requests[row].prompt)]):
                yield 0
            for row in writing:
                tokens[row] = int(samplers[row](logits[row : row + 1]))
                written[row].append(tokens[row])
                if len(written[row]) == requests[row].max_new_tokens or ends(requests[row], written[row]):
                    del written[row]
                yield Chosen(tokens[row], row)
            if not written:
                return
            if position == start:
                decoder = Decoder(stack, prefixes.intervention, output, cache, start)
                step = borrowed.enter_context(graphs.fastest(decoder, end - start))
                yield DecoderReady()
            logits = step(torch.tensor(tokens, device=stack.device)[:, None])
