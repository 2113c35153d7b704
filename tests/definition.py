"""The method with no cache and none of our engine: the one reference that the tests trust."""

from contextlib import ExitStack

import torch


def logits_with(stock, ids, source, destination, mix):
    """Run stock transformers on each prefix, with the destination's output at earlier positions replaced by z'."""
    blocks, mixed, seen, logits = stock.get_decoder().layers, [], {}, []

    def at_destination(block, inputs, output):
        seen["z_d"] = output[0, -1]
        return torch.stack([*mixed, output[0, -1]])[None]

    def at_source(block, inputs, output):
        seen["z_s"] = output[0, -1]

    with (
        blocks[destination].register_forward_hook(at_destination, prepend=True),
        blocks[source].register_forward_hook(at_source),
    ):
        for t in range(len(ids)):
            logits.append(stock(torch.tensor([ids[: t + 1]]), use_cache=False).logits[0, -1])
            alpha, beta = mix(t, seen["z_d"], seen["z_s"])
            mixed.append(beta * seen["z_d"] + alpha * seen["z_d"].norm() / seen["z_s"].norm() * seen["z_s"])
    return torch.stack(logits)


@torch.no_grad()
def states(stock, ids, source, destination, mix):
    """Both passes' [layer, token, width]. In each prefix's run, only the last token is on its first pass."""
    runs = [[] for _ in stock.get_decoder().layers]
    with ExitStack() as hooks:
        for block, outputs in zip(stock.get_decoder().layers, runs, strict=True):
            hooks.enter_context(block.register_forward_hook(lambda _, __, output, kept=outputs: kept.append(output[0])))
        logits_with(stock, [*ids, 0], source, destination, mix)
    first = torch.stack([torch.stack([output[-1] for output in outputs[:-1]]) for outputs in runs])
    return first, torch.stack([outputs[-1][:-1] for outputs in runs])


def fixed_mix(setting):
    def mix(t, z_d, z_s):
        alpha = setting.alpha * (min(t / setting.ramp, 1) if setting.ramp else 1)
        return alpha, 1 - alpha if setting.beta == "convex" else setting.beta

    return mix


@torch.no_grad()
def first_pass_logits(stock, ids, setting):
    return logits_with(stock, ids, setting.source, setting.destination, fixed_mix(setting))


def trained_mix(network):
    return lambda t, z_d, z_s: network.weights(z_d, z_s, None)


@torch.no_grad()
def losses(stock, ids, setting):
    logits = first_pass_logits(stock, ids[:-1], setting) if setting else stock(torch.tensor([ids[:-1]])).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")


def largest_error(actual, expected):
    assert actual.shape == expected.shape
    return float((actual - expected).abs().max())
