"""The band is the recurrent part of the model. The exact band goes through it token by token."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.stack import Rows, Stack
from recirc_core.jobs import Steps


class BandOutput(NamedTuple):
    """What comes out of the band's top block for a text.

    With several extra passes, `first` and `second` come from the model's last block instead.
    """

    # [batch, tokens, width]: every token's second pass, or its last if it takes several
    second: Tensor
    # [batch, last tokens, width]: the first passes of at least as many tokens as were wanted
    first: Tensor
    # [loops, batch, last tokens, width]: the sources that decoding needs in order to go on
    sources: Tensor
    # The parallel band took so many rounds for each chunk. The exact band leaves this empty.
    rounds: tuple[int, ...] = ()


def band_pass(
    stack: Stack,
    intervention: Intervention,
    z_d: Tensor,
    sources: Tensor,
    rows: Rows,
    cache: KVCache | None,
    deferred: int = 0,
) -> Steps[tuple[Tensor, Tensor]]:
    """Take rows through the band once, and mix in the sources at each destination.

    `z_d` is [batch, rows, width], and `sources` is [loops, batch, leading rows, width]. The leading
    rows are second passes. The other rows have no sources, and so are first passes.

    Return the top block's output, and every row's sources for its next pass, as
    [loops, batch, rows, width]. For the first `deferred` rows the top block only writes keys and
    values. Their input to it is returned, so that the caller can finish them later.
    """
    positions = rows.positions.squeeze(0)
    outputs = {}  # A source is its block's output, before any mixing at that block.

    hidden = intervention.mix(intervention.destination, z_d, sources, positions)
    for layer in intervention.band[:-1]:
        outputs[layer] = stack.block(layer, hidden, rows, cache)
        hidden = intervention.mix(layer, outputs[layer], sources, positions)
        yield 0  # This is only a chance to stop. The caller counts the work.

    top = intervention.source
    outputs[top] = stack.block(top, hidden, rows, cache, skip=deferred)
    if deferred:
        outputs[top] = torch.cat([hidden[:, :deferred], outputs[top]], dim=1)
    yield 0

    next_sources = torch.stack([outputs[loop.source] for loop in intervention.loops])
    return outputs[top], stack.residual(next_sources)


def no_sources(z_d: Tensor) -> Tensor:
    """Return sources for no rows at all, which makes every row a first pass."""
    return z_d[None, :, :0]


# A step does what `band_pass` does, for consecutive rows. It takes their z_d, the leading rows'
# sources and the first row's position. It returns their output and their next sources.
BandStep = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


def exact_band(
    step: BandStep, z_d: Tensor, passes: int, work_per_token: int, start: int = 0
) -> Steps[BandOutput]:
    """Solve the recurrence token by token, for `z_d` [batch, tokens, width] from position `start`.

    Step t is an ordinary causal call on the tokens from t - passes to t, each on its next pass.
    With one extra pass that is two rows: the second pass of token t - 1, and the first pass of
    token t, which attends to it. The steps past the end give the last tokens their extra passes.
    """
    tokens = z_d.shape[1]
    first = torch.empty_like(z_d)
    second = torch.empty_like(z_d)
    sources = no_sources(z_d)
    for t in range(tokens + passes):
        oldest = max(t - passes, 0)
        output, sources = step(z_d[:, oldest : t + 1], sources, start + oldest)
        if t >= passes:
            # The oldest token has had its last pass, and needs no more sources.
            second[:, oldest] = output[:, 0]
            sources = sources[:, :, 1:]
        if t < tokens:
            first[:, t] = output[:, -1]
            sources_for_decoding = sources
            yield work_per_token
    return BandOutput(second, first, sources_for_decoding)
