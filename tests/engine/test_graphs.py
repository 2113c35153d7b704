"""The captured decoding step. On the CPU, a recording stands in for the CUDA graph."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from recirc_core import Loops, Recirculation
from recirc_core.engine import KVCache, Stack, as_intervention, graphs, prefill
from recirc_core.engine.attention import stock_attention
from recirc_core.engine.decoding import DecodeState, step
from recirc_core.engine.graphs import CapturedStep, GraphPool
from recirc_core.experiments.cached_requests import run_generations
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.models import hardware
from recirc_core.models.batching import GenerationRequest
from recirc_core.models.loading import load
from recirc_core.models.model import Model
from recirc_core.models.stack_building import build_stack
from recirc_core.sampling import Sampling
from recirc_core.storage.cache import DiskCache
from tests import tiny
from tests.definition import first_pass_logits, largest_error
from tests.engine.helpers import AUTO_PROMISE, ROUNDING, decoded_logits
from tests.engine.recording import capture_by_recording

PROMPT = tiny.random_ids(12)
SETTING = Recirculation(4, 1, 0.6)
NEW_TOKENS = 10

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
# A graph that fails only warns, and the answers would still be right.
must_not_fall_back = pytest.mark.filterwarnings("error:Decoding without CUDA graphs")


def with_graphs(model, capture, stack=None):
    """Return another model on the same weights, whose pool of graphs is its own."""
    twin = Model(model.checkpoint, stack or model.stack, model.config, None)
    twin.graphs.capture = capture
    return twin


@pytest.fixture
def capture():
    return mock.Mock(side_effect=capture_by_recording)


@pytest.fixture
def graphed(model, capture):
    return with_graphs(model, capture)


def answer_logits(model, setting, prompt=PROMPT):
    """Return the logits of each step of a dictated answer.

    A tiny model's own answers repeat one token, and so would hide a wrong step.
    """
    text = prompt + tiny.random_ids(NEW_TOKENS, seed=1)
    return decoded_logits(model, text, len(prompt), setting)


def assert_same_steps(graphed, eager, setting, prompt=PROMPT):
    """Check the two models' logits against each other, and return them."""
    expected = answer_logits(eager, setting, prompt)
    assert largest_error(answer_logits(graphed, setting, prompt), expected) < ROUNDING
    return expected


def use_a_graph(model, setting):
    model.generate(PROMPT[:2], setting, 3)


@pytest.mark.slow
@must_not_fall_back
def test_one_capture_serves_every_strength_and_prompt(graphed, capture, model):
    logits = assert_same_steps(graphed, model, SETTING)
    other_logits = assert_same_steps(graphed, model, Recirculation(4, 1, 0.9, "convex", 15))
    assert largest_error(other_logits, logits) > 100 * ROUNDING
    assert_same_steps(graphed, model, SETTING, PROMPT[:3])
    assert_same_steps(graphed, model, None)
    assert_same_steps(graphed, model, None, PROMPT[:3])
    assert capture.call_count == 2  # One is for the plain model.


@pytest.mark.slow
@must_not_fall_back
def test_one_capture_serves_every_mixer_of_a_kind(graphed, capture, model, mixer):
    plain = answer_logits(model, None)
    for variant in tiny.VARIANTS:
        for seed in (0, 1):
            trained = mixer.model_copy(update={"network": tiny.network(variant, seed)})
            logits = assert_same_steps(graphed, model, trained)
            assert largest_error(logits, plain) > 100 * ROUNDING
    assert capture.call_count == len(tiny.VARIANTS)


@must_not_fall_back
def test_a_batch_of_answers_is_captured_too(graphed, capture, model):
    prompts = [tuple(tiny.random_ids(length)) for length in (12, 13, 14)]
    requests = [
        GenerationRequest(prompt, 6, Sampling(0.3, seed)) for seed, prompt in enumerate(prompts)
    ]
    context = Context(graphed, DiskCache(None))
    answers = finish(run_generations(context, requests, as_intervention(SETTING), "auto"))
    for seed, request in enumerate(requests):
        alone = model.generate(request.prompt, SETTING, 6, Sampling(0.3, seed))
        assert answers[request] == alone
    assert capture.call_count == 1


@pytest.mark.slow
def test_few_graphs_are_kept(graphed, capture):
    for destination in range(5):
        use_a_graph(graphed, Recirculation(5, destination, 0.1))
    assert capture.call_count == 5
    assert len(graphed.graphs.idle) == graphs.GRAPHS_KEPT


@pytest.mark.slow
def test_answers_in_progress_never_share_a_graph(graphed, model):
    prompt = tiny.random_ids(20)

    def interleaved(writer):
        settings = [Recirculation(4, 1, 0.4), Recirculation(4, 1, 1)]
        streams = [tiny.stream(writer, prompt, setting, 8, 0.3, "exact") for setting in settings]
        return list(zip(*streams, strict=True))

    assert interleaved(graphed) == interleaved(model)


def frozen_capture(run):
    logits = run().clone()
    return lambda: logits


def failing_capture(run):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("bad_capture", [frozen_capture, failing_capture])
def test_a_bad_graph_falls_back_with_one_warning(model, bad_capture):
    graphed = with_graphs(model, bad_capture)
    with pytest.warns(UserWarning, match="without CUDA graphs") as warnings:
        answers = [answer_logits(graphed, SETTING) for _ in range(2)]
    expected = answer_logits(model, SETTING)
    assert all(torch.equal(logits, expected) for logits in answers)
    assert len(warnings) == 1


def test_running_out_of_memory_costs_one_answer_its_graph(graphed, capture, model):
    capture.side_effect = torch.OutOfMemoryError
    assert_same_steps(graphed, model, SETTING)
    assert capture.called
    assert graphed.graphs.capture is not None


@pytest.mark.slow
def test_idle_graphs_keep_within_a_share_of_the_free_memory(graphed, monkeypatch):
    use_a_graph(graphed, SETTING)
    one_cache = graphed.graphs.nbytes
    monkeypatch.setattr(hardware, "free_memory", lambda device: 10 * one_cache)
    cramped = with_graphs(graphed, capture_by_recording)
    for destination in range(3):
        use_a_graph(cramped, Recirculation(5, destination, 0.1))
    assert cramped.graphs.nbytes == 2 * one_cache


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "owner", "failing_method"),
    [
        pytest.param("generate", CapturedStep, "__call__", id="step"),
        pytest.param("generate", Stack, "block", id="prefill"),
        pytest.param("token_losses", Stack, "block", id="score"),
    ],
)
def test_running_out_of_memory_frees_the_idle_graphs(graphed, work, owner, failing_method):
    use_a_graph(graphed, None)
    use_a_graph(graphed, SETTING)
    assert len(graphed.graphs.idle) == 2
    with (
        mock.patch.object(owner, failing_method, side_effect=torch.OutOfMemoryError),
        pytest.raises(torch.OutOfMemoryError),
    ):
        getattr(graphed, work)(PROMPT, SETTING)
    assert graphed.graphs.idle == []


SMALL_CAPACITY = 32


@pytest.mark.slow
@must_not_fall_back
@pytest.mark.parametrize("setting", [None, SETTING, Loops([SETTING], passes=3)], ids=str)
# The longer prompt's answer ends at the very end of its graph's cache.
@pytest.mark.parametrize("length", [4, SMALL_CAPACITY - NEW_TOKENS - 2])
def test_a_graph_reads_only_the_sliding_window(model_of, monkeypatch, setting, length):
    monkeypatch.setattr(graphs, "SMALLEST_CAPACITY", SMALL_CAPACITY)
    eager = model_of("mistral")  # All its blocks have a window, of 8 tokens.
    keys_read = []

    def attention(query, keys, values, mask, scale):
        keys_read.append(keys.shape[2])
        return stock_attention(query, keys, values, mask, scale)

    def capture(run):
        keys_read.clear()
        replay = capture_by_recording(run)
        assert set(keys_read) == {16}
        return replay

    graphed = with_graphs(eager, capture, replace(eager.stack, attention=attention))
    assert_same_steps(graphed, eager, setting, tiny.random_ids(length))
    (idle,) = graphed.graphs.idle
    assert idle.step.state.cache.capacity == SMALL_CAPACITY


DYNAMIC = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}


@pytest.mark.slow
@must_not_fall_back
@pytest.mark.parametrize(
    ("family", "rope"),
    [("llama", DYNAMIC), ("gemma3", {"sliding_attention": DYNAMIC, "full_attention": DYNAMIC})],
)
def test_a_dynamic_rotary_table_is_captured_and_stays_that_of_transformers(tmp_path, family, rope):
    longest = 64
    stock = tiny.build(family, rope_parameters=rope, max_position_embeddings=longest)
    stock.save_pretrained(tmp_path)
    graphed = load(tmp_path, "cpu")
    graphed.graphs = GraphPool(capture_by_recording)
    text = tiny.random_ids(longest)
    prompt_length = longest - NEW_TOKENS
    logits = decoded_logits(graphed, text, prompt_length, None)
    assert graphed.graphs.idle
    expected = first_pass_logits(stock, text[:-1], None)[prompt_length - 1 :]
    assert largest_error(logits, expected) < ROUNDING


def test_a_failed_capture_puts_the_stream_back(monkeypatch):
    """This runs torch's own `graph` context, over stand-ins for the streams and the graph."""
    default_stream = mock.Mock()
    device = SimpleNamespace(stream=default_stream)

    class StreamContext:
        def __init__(self, stream):
            self.stream = stream

        def __enter__(self):
            self.stream_before = device.stream
            device.stream = self.stream

        def __exit__(self, *_):
            device.stream = self.stream_before

    broken_graph = mock.Mock()
    broken_graph.capture_end.side_effect = RuntimeError("operation failed due to a previous error")
    monkeypatch.setattr(torch.cuda, "Stream", mock.Mock)
    monkeypatch.setattr(torch.cuda, "stream", StreamContext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: device.stream)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: broken_graph)
    monkeypatch.setattr(torch.cuda, "synchronize", mock.Mock())
    monkeypatch.setattr(torch._C, "_host_emptyCache", mock.Mock(), raising=False)
    with pytest.raises(RuntimeError, match="previous error"):
        graphs.capture_cuda(lambda: torch.zeros(1))
    assert device.stream is default_stream


def test_attention_on_a_gpu_in_bfloat16_leaves_cudnn_out_and_torchs_setting_alone(monkeypatch):
    def enabled_backends(*_, **__):
        return {
            "cudnn": torch.backends.cuda.cudnn_sdp_enabled(),
            "efficient": torch.backends.cuda.mem_efficient_sdp_enabled(),
        }

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", enabled_backends)
    query = SimpleNamespace(is_cuda=True, dtype=torch.bfloat16)
    assert stock_attention(query, None, None, None, 1.0) == {"cudnn": False, "efficient": True}
    assert enabled_backends() == {"cudnn": True, "efficient": True}


ONE_LOOP = Recirculation(1, 0, 0.1, "convex", 4)
EXTENDED = Loops([Recirculation(2, 0, 0.1, "convex", 4), Recirculation(3, 1, 0.1)], passes=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "setting"),
    [*((family, ONE_LOOP) for family in tiny.WITHOUT_EXPERTS), ("gemma3", EXTENDED)],
    ids=[*tiny.WITHOUT_EXPERTS, "extended"],
)
def test_no_step_strays_to_the_cpu_or_waits_for_a_value(family, setting):
    """Meta tensors have no values to read, and fake ones refuse to mix with those on the CPU."""
    intervention = as_intervention(setting)
    for mixer in intervention.mixers:
        mixer.to("meta")
    # Fake tensors are slow, so the stack ends at the source. Its first two blocks have every kind.
    depth = intervention.source + 1
    stack = build_stack(tiny.build(family).to("meta"))
    stack = replace(stack, blocks=stack.blocks[:depth], kinds=stack.kinds[:depth])

    tokens = intervention.passes
    cache = KVCache(64)
    with FakeTensorMode(allow_non_fake_inputs=True):
        ids = torch.zeros((1, tokens), dtype=torch.long, device="meta")
        output = finish(prefill(stack, ids, intervention, schedule=None, wanted=1, cache=cache))
        state = DecodeState(cache, torch.full((1,), tokens, device="meta"), output.pending)
        logits = step(stack, intervention, state, ids[:, :1], earliest=None, slot_limit=64)
    assert logits.shape == (1, tiny.VOCABULARY)
    assert logits.device.type == "meta"


def assert_cuda_agrees(cuda, cpu, setting, tokens):
    ids = tiny.random_ids(tokens)
    exact = cpu.token_losses(ids, setting, "exact")
    assert largest_error(cuda.token_losses(ids, setting), exact) < AUTO_PROMISE
    prompt = tiny.random_ids(20)
    expected = cpu.generate(prompt, setting, 24, prefill="exact")
    assert cuda.generate(prompt, setting, 24, prefill="exact") == expected


@pytest.mark.slow
@needs_cuda
@must_not_fall_back
@pytest.mark.parametrize("family", tiny.CONFIGS)
def test_cuda_agrees_with_the_cpu(checkpoint, model_of, family):
    cuda = load(checkpoint(family), "cuda", "float32")
    for setting in (None, Recirculation(4, 1, 0.1), SETTING):
        assert_cuda_agrees(cuda, model_of(family), setting, tokens=200)
    assert bool(cuda.graphs.idle) == (family in tiny.WITHOUT_EXPERTS)


@pytest.mark.slow
@needs_cuda
@must_not_fall_back
def test_a_mixer_on_cuda_agrees_with_the_cpu(checkpoint, model, mixer):
    assert_cuda_agrees(load(checkpoint(), "cuda", "float32"), model, mixer, tokens=60)
