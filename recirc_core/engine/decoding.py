"""Decoding writes one token at a time.

A recirculated step is a step of the exact band that goes on to the last block. It carries two rows:
the last token's second pass, and the new token's first. So each weight is read once for a token,
just as in the plain model.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.band import band_pass
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.prefill import Pending, PrefillOutput
from recirc_core.engine.stack import Stack
from recirc_core.jobs import finish


@dataclass
class DecodeState:
    """All that changes from step to step. It is updated in place, so a CUDA graph can replay."""

    cache: KVCache
    position: Tensor  # [1]: where the next token will stand
    pending: Pending | None  # The plain model has none.
    # [batch, 1]: the empty slots before each text, if the texts have several lengths
    padding: Tensor | None = None

    def update_pending(self, z_d: Tensor, sources: Tensor, passes: int) -> None:
        """Keep those of a step's rows that have a pass still to come."""
        oldest_is_done = z_d.shape[1] > passes
        if self.pending and oldest_is_done:
            self.pending.z_d.copy_(z_d[:, 1:])
            self.pending.sources.copy_(sources[:, :, 1:])
        else:
            # New tensors are made only while the text has no more tokens than there are passes.
            self.pending = Pending(z_d, sources)


def step(
    stack: Stack,
    intervention: Intervention | None,
    state: DecodeState,
    token: Tensor,
    earliest: int | None,
    slot_limit: int,
) -> Tensor:
    """Read `token` [batch, 1], advance the state, and return the next logits [batch, vocabulary].

    `earliest` and `slot_limit` are as in `span_to_read`. With both fixed, every shape is fixed, and
    the host never waits for the device here. So a step can be captured as a CUDA graph.
    """
    position = state.position
    cache = state.cache
    new_row = stack.rows_at(position, position, earliest, slot_limit, state.padding)
    hidden = stack.embed(token)

    if intervention is None or state.pending is None:
        hidden = stack.run(range(stack.depth), hidden, new_row, cache)
    else:
        # Below the band, the new token runs alone.
        z_d = stack.run(range(intervention.destination + 1), hidden, new_row, cache)

        # From there on, the pending tokens take their next pass in the rows before it.
        z_d = torch.cat([state.pending.z_d, z_d], dim=1)
        offsets = torch.arange(1 - z_d.shape[1], 1, device=position.device)
        positions = position + offsets
        rows = stack.rows_at(positions, positions, earliest, slot_limit, state.padding)

        sources = state.pending.sources
        hidden, next_sources = finish(band_pass(stack, intervention, z_d, sources, rows, cache))
        state.update_pending(z_d, next_sources, intervention.passes)
        hidden = stack.run(range(intervention.source + 1, stack.depth), hidden, rows, cache)

    position.add_(1)
    # The logits always come from the last row, which is the new token's first pass.
    return stack.lm_head.logits(hidden[:, -1])


class Decoder:
    """Goes on from a prefill of `tokens` tokens. Call it with each token to get the next logits."""

    def __init__(
        self,
        stack: Stack,
        intervention: Intervention | None,
        prefilled: PrefillOutput,
        cache: KVCache,
        tokens: int,
        padding: Tensor | None = None,
    ) -> None:
        self.stack = stack
        self.intervention = intervention
        self.tokens = tokens
        self.batch = len(prefilled.hidden)
        self.passes = intervention.passes if intervention else 0
        position = torch.tensor([tokens], device=stack.device)
        self.state = DecodeState(cache, position, prefilled.pending, padding)

    def __call__(self, token: Tensor) -> Tensor:
        # The host knows the position here, so attention reads only the slots that are in use.
        earliest = self.tokens - self.passes
        self.tokens += 1
        return step(
            self.stack, self.intervention, self.state, token, earliest, slot_limit=self.tokens
        )
