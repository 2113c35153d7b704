"""The engine against the definition. Strengths are high: every known mistake passes at zero."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recirc_core import Recirculation
from recirc_core.bench.baselines import token_by_token
from recirc_core.engine import FixedMixer, Schedule, as_intervention
from recirc_core.jobs import finish
from recirc_core.models.loading import load
from recirc_core.models.mixer_networks import new_network
from recirc_core.models.model import token_losses
from recirc_core.models.multi_setting import prefill_each
from recirc_core.models.stack_building import build_stack
from tests import definition, tiny
from tests.definition import largest_error
from tests.engine.helpers import (
    AUTO_PROMISE,
    EVERY_FAMILY,
    ROUNDING,
    chunks_of,
    decoded_logits,
    few_examples,
    losses_of,
    losses_with,
    recirculations,
    rounds_taken,
    run_prefill,
)

# The first is too strong for the parallel band, and the second is not.
STRONG = Recirculation(4, 1, 0.6)
GENTLE = Recirculation(4, 1, 0.1)
ANY_STRENGTH = recirculations(st.floats(0, 1))
WITHIN_AUTO = recirculations(st.floats(0.01, 0.3))


@pytest.mark.parametrize("family", EVERY_FAMILY)
def test_losses_and_decoding_follow_the_definition(family, model_of, stock_of):
    model = model_of(family)
    stock = stock_of(family)
    ids = tiny.random_ids(4 * tiny.WINDOW)
    prompt_length = 2 * tiny.WINDOW + 2  # This is long enough for the parallel band.
    plain = definition.losses(stock, ids, None)
    assert largest_error(model.token_losses(ids, None), plain) < ROUNDING
    is_parallel = bool(rounds_taken(model, ids[:prompt_length], GENTLE, model.schedule("auto")))
    assert is_parallel == (family in tiny.WITHOUT_EXPERTS)

    for setting, prefill, least_effect, tolerance in [
        (STRONG, "exact", 0.1, ROUNDING),
        (GENTLE, "auto", 3 * AUTO_PROMISE, AUTO_PROMISE),
    ]:
        logits = definition.first_pass_logits(stock, ids[:-1], setting)
        losses = definition.losses_from(logits, ids)
        assert largest_error(losses, plain) > least_effect
        assert largest_error(model.token_losses(ids, setting, prefill), losses) < tolerance
        decoded = decoded_logits(model, ids, prompt_length, setting)
        assert largest_error(decoded, logits[prompt_length - 1 :]) < tolerance


@pytest.mark.slow
@few_examples
@given(ANY_STRENGTH, st.integers(2, 20), st.integers(2, 12))
def test_exact_holds_at_any_pair_length_and_chunk_border(model, stock, setting, length, chunk):
    ids = tiny.random_ids(length, seed=length)
    with chunks_of(chunk):
        losses = model.token_losses(ids, setting, prefill="exact")
    assert largest_error(losses, definition.losses(stock, ids, setting)) < ROUNDING


@pytest.mark.slow
@few_examples
@given(WITHIN_AUTO, st.integers(17, 44), st.integers(1, 33))
def test_auto_keeps_its_promise_at_any_pair_length_and_chunk_border(model, setting, length, chunk):
    ids = tiny.random_ids(length, seed=length)
    losses = losses_with(model, ids, setting, Schedule(chunk))
    assert largest_error(losses, model.token_losses(ids, setting, prefill="exact")) < AUTO_PROMISE


@pytest.mark.slow
@few_examples
@given(WITHIN_AUTO, st.integers(1, 36), st.integers(2, 20))
def test_a_prompt_needs_only_its_last_first_pass(model, setting, length, chunk):
    ids = tiny.random_ids(length)
    with chunks_of(chunk):
        last = run_prefill(model, ids, setting, Schedule(chunk), wanted=1)
    whole = run_prefill(model, ids, setting, schedule=None, wanted=length)
    logits = model.stack.lm_head.logits
    assert largest_error(logits(last.hidden), logits(whole.hidden[:, -1:])) < AUTO_PROMISE


@pytest.mark.slow
@few_examples
@given(st.lists(ANY_STRENGTH, min_size=2, max_size=8, unique=True), st.integers(1, 12))
def test_a_batch_of_settings_gives_what_each_gives_alone(model, batch, length):
    ids = tiny.random_ids(length + 1)
    losses = {}

    def read_out(outcome):
        setting = outcome.intervention and outcome.intervention.setting
        losses[setting] = losses_of(model, outcome.hidden, ids)
        yield 0

    settings = [None, *batch]
    interventions = [tiny.intervention_of(setting) for setting in settings]
    finish(prefill_each(model, ids[:-1], interventions, "exact", read_out))
    for setting in settings:
        alone = model.token_losses(ids, setting, prefill="exact")
        assert largest_error(losses[setting], alone) < ROUNDING


def test_each_round_makes_one_more_token_exact(model):
    ids = tiny.random_ids(20)
    setting = Recirculation(5, 0, 0.3)
    exact = model.token_losses(ids, setting, prefill="exact")
    for rounds in (1, 2, 3):
        losses = losses_with(model, ids, setting, Schedule(fixed_rounds=rounds))
        assert largest_error(losses[: rounds + 1], exact[: rounds + 1]) < ROUNDING
        assert largest_error(losses, exact) > ROUNDING


@pytest.mark.parametrize(
    ("length", "setting", "schedule"),
    [
        pytest.param(8, GENTLE, Schedule(), id="short text"),
        pytest.param(20, Recirculation(4, 1, 0.31), Schedule(), id="strong alpha"),
        pytest.param(20, Recirculation(4, 1, 0.1, beta=0.1), Schedule(), id="small beta"),
        pytest.param(20, GENTLE, Schedule(slowest_contraction=1e-6, tolerance=1e-9), id="too slow"),
        pytest.param(20, GENTLE, Schedule(most_rounds=1), id="out of rounds"),
    ],
)
def test_auto_falls_back_to_the_exact_band(model, length, setting, schedule):
    ids = tiny.random_ids(length)
    assert rounds_taken(model, ids, setting, schedule) == ()
    intervention = as_intervention(setting)
    losses = finish(token_losses(model.stack, model.tensor(ids), intervention, schedule))
    assert torch.equal(losses, model.token_losses(ids, setting, prefill="exact"))


@pytest.mark.slow
def test_rounds_settle_in_bfloat16(checkpoint, model):
    half = load(checkpoint(), "cpu", "bfloat16")
    ids = tiny.random_ids(100)
    assert rounds_taken(half, ids, GENTLE, Schedule())
    losses = half.token_losses(ids, GENTLE)
    assert (losses - model.token_losses(ids, GENTLE)).abs().mean() < 0.05
    # No token is further off than rounding alone takes the plain model, by more than half again.
    rounding = largest_error(half.token_losses(ids, None), model.token_losses(ids, None))
    assert largest_error(losses, model.token_losses(ids, GENTLE, "exact")) < 1.5 * rounding


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "is_parallel"), [((0.1, 0.9), True), ((0.35, 0.9), False), ((0.1, 0.1), False)]
)
def test_a_strong_mixer_gets_the_exact_band_too(model, mixer, start, is_parallel):
    network = new_network("conditional-vectors", 32, start).requires_grad_(False)
    trained = mixer.model_copy(update={"network": network})
    lenient = Schedule(slowest_contraction=1, most_rounds=40)
    assert bool(rounds_taken(model, tiny.random_ids(20), trained, lenient)) == is_parallel


def test_attention_refuses_an_option_that_it_would_ignore():
    def add_an_option(module, arguments, options):
        return arguments, options | {"head_mask": 50.0}

    stack = build_stack(tiny.build("gemma3"))
    stack.blocks[0].self_attn.register_forward_pre_hook(add_an_option, with_kwargs=True)
    with pytest.raises(ValueError, match="lacks: head_mask"):
        stack.block(0, torch.zeros(1, 2, 32), stack.rows(0, 2), cache=None)


def test_a_zero_source_adds_nothing():
    z_d = torch.randn(1, 3, 8)
    mixer = FixedMixer([(0.5, 1.0, 0)])
    assert torch.equal(mixer(z_d, torch.zeros_like(z_d), torch.arange(3)), z_d)


def test_a_sliced_vocabulary_gives_the_whole_ones_predictions(checkpoint, model):
    with mock.patch("recirc_core.models.stack_building.CPU_VOCABULARY_SLICE", 133):
        sliced = load(checkpoint(), "cpu").stack.lm_head
    assert len(sliced.projections) == 4
    hidden = torch.randn(300, 32, generator=torch.Generator().manual_seed(0))
    targets = torch.tensor(tiny.random_ids(300))
    predicted = finish(sliced.predict(hidden, targets, temperatures=(1.0, 2.0), top=5))

    logits = model.stack.lm_head.logits(hidden)
    hot_losses = torch.nn.functional.cross_entropy(logits / 2, targets, reduction="none")
    assert largest_error(predicted.losses[1], hot_losses) < 1e-5
    assert torch.equal(predicted.likeliest, logits.topk(5).indices)
    assert largest_error(predicted.probabilities, logits.softmax(-1).topk(5).values) < 1e-6


def test_the_benchmarks_baseline_is_the_same_method(model, stock):
    ids = tiny.random_ids(20)
    logits = model.stack.lm_head.logits(token_by_token(model, ids, STRONG))
    assert largest_error(logits, definition.first_pass_logits(stock, ids, STRONG)) < ROUNDING
