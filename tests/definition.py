"""The method with no cache and none of our engine: the one reference that the tests trust.

It runs a stock transformers model on each prefix of the text, with hooks on its blocks. In such a
run the last token is on its first pass, and all earlier tokens are on their second.

A `mix` is a function of a token's position, its z_d and its z_s, which returns alpha and beta.
"""

from contextlib import ExitStack
from functools import partial

import torch


def logits_with(stock, ids, source, destination, mix):
    """Return each token's first-pass logits, as [token, vocabulary]. This is the paper's method."""
    mixed_states = []  # z' of each earlier token
    z_d = None
    z_s = None

    def at_destination(block, inputs, output):
        nonlocal z_d
        z_d = _by_token(output)[-1]
        return _shaped_like(output, torch.stack([*mixed_states, z_d]))

    def at_source(block, inputs, output):
        nonlocal z_s
        z_s = _by_token(output)[-1]

    blocks = blocks_of(stock)
    logits = []
    with (
        blocks[destination].register_forward_hook(at_destination, prepend=True),
        blocks[source].register_forward_hook(at_source),
    ):
        for t in range(len(ids)):
            logits.append(_last_logits(stock, ids[: t + 1]))
            alpha, beta = mix(t, z_d, z_s)
            mixed_states.append(_mixed(z_d, z_s, alpha, beta))
    return torch.stack(logits)


def _mixed(z_d, z_s, alpha, beta):
    return beta * z_d + alpha * z_d.norm() / z_s.norm() * z_s


def fixed_mix(setting):
    def mix(t, z_d, z_s):
        alpha = setting.alpha
        if setting.ramp:
            alpha *= min(t / setting.ramp, 1)
        beta = 1 - alpha if setting.beta == "convex" else setting.beta
        return alpha, beta

    return mix


def trained_mix(network):
    return lambda t, z_d, z_s: network.weights(z_d, z_s, None)


@torch.no_grad()
def first_pass_logits(stock, ids, setting):
    """Return the logits under a `Recirculation`, or the plain model's if the setting is None."""
    if setting is None:
        return stock(torch.tensor([ids])).logits[0]
    return logits_with(stock, ids, setting.source, setting.destination, fixed_mix(setting))


def losses(stock, ids, setting):
    """Return the loss of each token but the first."""
    return losses_from(first_pass_logits(stock, ids[:-1], setting), ids)


def losses_from(logits, ids):
    """Return the loss of each token but the first, from the logits of each but the last."""
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")


@torch.no_grad()
def states(stock, ids, source, destination, mix):
    """Return the states of the first and of the second passes, each [layer, token, width]."""
    runs_by_layer = [[] for _ in blocks_of(stock)]

    def keep(layer, block, inputs, output):
        runs_by_layer[layer].append(_by_token(output))

    with ExitStack() as hooks:
        for layer, block in enumerate(blocks_of(stock)):
            hooks.enter_context(block.register_forward_hook(partial(keep, layer)))
        # The run for one more token has every real token on its second pass.
        logits_with(stock, [*ids, 0], source, destination, mix)

    first = []
    second = []
    for *real_runs, extra_run in runs_by_layer:
        first.append(torch.stack([run[-1] for run in real_runs]))
        second.append(extra_run[:-1])
    return torch.stack(first), torch.stack(second)


@torch.no_grad()
def with_loops(stock, ids, setting, feedback=True):
    """Define several loops and several passes, for a `Loops`. Without `feedback` it is the control.

    Return the logits, and the states [layer, token, width] of the first and of the last passes.
    """
    blocks = blocks_of(stock)
    loops = sorted(setting.loops, key=lambda loop: loop.source)
    sources = {}  # by position, and then by layer
    before_mixing = {}  # the latest run's states, by layer
    after_mixing = {}

    def after_block(layer, block, inputs, output):
        hidden = _by_token(output).clone()
        for loop in loops:
            if loop.destination != layer:
                continue
            for j in range(len(hidden) - 1):
                z_s = sources[j][loop.source] if feedback else hidden[j]
                alpha, beta = fixed_mix(loop)(j, hidden[j], z_s)
                hidden[j] = _mixed(hidden[j], z_s, alpha, beta)
        before_mixing[layer] = _by_token(output)
        after_mixing[layer] = hidden
        return _shaped_like(output, hidden)

    # The tokens that are added only give the last real ones their remaining passes.
    padded = list(ids) + [0] * setting.passes
    layers = range(len(blocks))
    logits = []
    first = []
    with ExitStack() as hooks:
        for layer, block in enumerate(blocks):
            hook = partial(after_block, layer)
            hooks.enter_context(block.register_forward_hook(hook, prepend=True))
        for i in range(len(padded)):
            logits.append(_last_logits(stock, padded[: i + 1]))
            first.append(torch.stack([before_mixing[layer][i] for layer in layers]))
            # Each token that has a pass still to come takes its sources from this run.
            for j in range(max(i - setting.passes + 1, 0), i + 1):
                sources[j] = [before_mixing[layer][j] for layer in layers]

    real = len(ids)
    last = torch.stack([after_mixing[layer][:real] for layer in layers])
    return torch.stack(logits[:real]), torch.stack(first[:real], dim=1), last


def largest_error(actual, expected):
    assert actual.shape == expected.shape
    return float((actual - expected).abs().max())


def blocks_of(stock):
    decoder = stock.get_decoder()
    return decoder.h if hasattr(decoder, "h") else decoder.layers


def _by_token(output):
    """Return a block's output as [token, width]. Gemma 3n's several streams count as one."""
    return output.movedim(-2, 0).flatten(1)


def _shaped_like(output, by_token):
    return by_token.view_as(output.movedim(-2, 0)).movedim(0, -2)


def _last_logits(stock, ids):
    return stock(torch.tensor([ids]), use_cache=False).logits[0, -1]
