"""Batches with a shared prefix give what one request at a time does."""

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.experiments.cached_requests import run_generations
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.models.batching import (
    FEWEST_TO_BATCH,
    GenerationRequest,
    LoglikelihoodRequest,
    generation_batches,
    loglikelihood_batches,
    loglikelihoods,
)
from recirc_core.models.loading import load
from recirc_core.models.sharding import route_between_devices
from recirc_core.models.stack_building import build_stack
from recirc_core.sampling import Sampling
from recirc_core.storage.cache import DiskCache
from tests import tiny

PREFIX = tuple(tiny.random_ids(3 * tiny.WINDOW))
GENTLE = Recirculation(4, 1, 0.1)
STRONG = Recirculation(4, 1, 0.7, "convex", ramp=30)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def ids(count, seed):
    return tuple(tiny.random_ids(count, seed))


@pytest.mark.parametrize("setting", [None, slow(STRONG), slow(GENTLE), slow("mixer")], ids=str)
@pytest.mark.parametrize("count", [3, FEWEST_TO_BATCH], ids=["by rounds", "by the exact band"])
def test_likelihoods_of_unequal_lengths(model, request, setting, count):
    if setting == "mixer":
        setting = request.getfixturevalue("mixer")
    random_requests = [
        LoglikelihoodRequest(PREFIX + ids(14 + n % 5, seed=n + 1), ids(1 + n % 4, seed=n + 50))
        for n in range(count)
    ]
    greedy_request = LoglikelihoodRequest(PREFIX, tuple(model.generate(PREFIX, setting, 3)))
    batch = [*random_requests, greedy_request]

    prefixes = model.prefix_cache(tiny.intervention_of(setting))
    # This leaves behind a prefix that is only partly the same.
    earlier_request = LoglikelihoodRequest(PREFIX[:11] + ids(9, seed=99), (7,))
    finish(loglikelihoods(prefixes, [earlier_request]))
    log_probabilities, is_greedy = finish(loglikelihoods(prefixes, batch)).T

    for (context, continuation), log_probability in zip(batch, log_probabilities, strict=True):
        losses = model.token_losses(context + continuation, setting, "exact")
        expected = -float(losses[-len(continuation) :].sum())
        assert float(log_probability) == pytest.approx(expected, abs=1e-3)
    assert is_greedy.tolist() == [0] * count + [1]


def test_requests_that_share_a_prefix_are_batched_together(model):
    def with_common_prefix(seed):
        return {LoglikelihoodRequest(ids(60, seed) + ids(3, n), (7,)) for n in range(10)}

    first_group = with_common_prefix(seed=100)
    second_group = with_common_prefix(seed=200)
    batches = loglikelihood_batches(model.stack, first_group | second_group)
    assert sorted(map(sorted, batches)) == sorted([sorted(first_group), sorted(second_group)])


@pytest.mark.parametrize("setting", [None, slow(STRONG)], ids=str)
def test_answers_of_unequal_lengths(model, setting):
    requests = []
    for n in range(FEWEST_TO_BATCH):
        sampling = Sampling(temperature=0.8 if n % 2 else 0.0, seed=n)
        requests.append(GenerationRequest(PREFIX + ids(2 * n, seed=n), 4 + n, sampling))
    (batch,) = generation_batches(model.stack, requests)
    context = Context(model, DiskCache(None))
    answers = finish(run_generations(context, batch, tiny.intervention_of(setting), "auto"))

    for request in batch:
        alone = model.generate(request.prompt, setting, request.max_new_tokens, request.sampling)
        assert answers[request] == alone


def test_choices_do_not_tie_in_bfloat16(checkpoint, model):
    requests = [LoglikelihoodRequest(PREFIX, (token,)) for token in range(tiny.VOCABULARY)]

    def log_probabilities(model):
        return finish(loglikelihoods(model.prefix_cache(None), requests))[:, 0]

    rounded = log_probabilities(load(checkpoint(), "cpu", "bfloat16"))
    assert len(set(rounded.tolist())) == len(requests)
    assert float((rounded - log_probabilities(model)).abs().max()) < 0.1


@pytest.mark.slow
def test_a_spread_model_sends_each_block_its_inputs(checkpoint):
    """The meta device stands in for a second GPU. It holds no values, so a hook returns zeros."""
    output_devices = set()

    def return_zeros(block, inputs, output):
        output_devices.add(output.device.type)
        return torch.zeros(output.shape)

    stock = tiny.build("gemma3")
    stack = build_stack(stock)
    stock.model.layers[3].to("meta").register_forward_hook(return_zeros)
    model = load(checkpoint(), "cpu")
    model.stack = route_between_devices(stock, stack)
    assert len(model.generate(PREFIX[:3], STRONG, 3)) == 3
    assert output_devices == {"meta"}
