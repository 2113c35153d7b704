"""One token at a time. With feedback, a step carries the last token's second pass beside the new token's first."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.prefill import PrefillOutput
from recirc_core.engine.stack import Stack


@dataclass
class DecodeState:
    """All that changes from step to step. It is updated in place, so that a CUDA graph can replay on it."""

    cache: KVCache
    position: Tensor  # [1]: where the next token will stand
    mixed: Tensor | None  # [batch, 1, width]: z' of the token before it


def step(
    stack: Stack, intervention: Intervention | None, state: DecodeState, token: Tensor, earliest: int, slot_limit: int
) -> Tensor:
    """Logits [batch, vocabulary] after token [batch, 1]. The host never waits, and fixed bounds fix all shapes."""
    position, cache = state.position, state.cache
    alone = stack.rows_at(position, position, earliest, slot_limit)
    if intervention is None or state.mixed is None:
        hidden = stack.run(range(stack.depth), stack.embed(token), alone, cache)
    else:
        positions = torch.cat([position - 1, position])
        pair = stack.rows_at(positions, positions, earliest, slot_limit)
        z_d = stack.run(range(intervention.destination + 1), stack.embed(token), alone, cache)
        hidden = stack.run(intervention.band, torch.cat([state.mixed, z_d], dim=1), pair, cache)
        state.mixed.copy_(intervention.mixer(z_d, hidden[:, 1:], position))
        hidden = stack.run(range(intervention.source + 1, stack.depth), hidden, pair, cache)
    position.add_(1)
    return stack.lm_head.logits(hidden[:, -1])


class Decoder:
    """Goes on from a prefill of `tokens` tokens, attending only to the slots in use."""

    def __init__(
        self, stack: Stack, intervention: Intervention | None, prefilled: PrefillOutput, cache: KVCache, tokens: int
    ) -> None:
        self.stack, self.intervention, self.tokens, self.batch = stack, intervention, tokens, len(prefilled.hidden)
        self.state = DecodeState(cache, torch.tensor([tokens], device=stack.device), prefilled.mixed)

    def __call__(self, token: Tensor) -> Tensor:
        self.tokens += 1
        return step(self.stack, self.intervention, self.state, token, self.tokens - 2, self.tokens)


class Sampler:
    """Gumbel-max sampling. The noise depends on the seed and the step alone, so two sides with one seed share it."""

    def __init__(self, temperature: float, seed: int, device: torch.device) -> None:
        self.temperature = temperature
        self.generator = torch.Generator(device).manual_seed(seed) if temperature else None

    def __call__(self, logits: Tensor) -> Tensor:
        if self.generator is not None:
            uniform = torch.rand(logits.shape, generator=self.generator, dtype=logits.dtype, device=logits.device)
            # Scaling the noise instead of the logits keeps a tiny temperature from overflowing.
            logits = logits - self.temperature * uniform.log().neg().log()
        return logits.argmax(-1, keepdim=True)
