"""The CPU's faster kernels compute what the stock ones do, and step aside where they can't."""

import pytest
import torch

from recirc_core import Recirculation
from recirc_core.engine import as_intervention, prefill
from recirc_core.engine.attention import stock_attention, visibility
from recirc_core.jobs import finish
from recirc_core.models import read_config
from recirc_core.models.cpu import half_kernel_works, layers, linear
from recirc_core.models.cpu.linear import HalfLinear, OneDNNLinear, PackedLinear
from recirc_core.models.loading import load, load_stock
from recirc_core.models.model import token_losses
from recirc_core.models.placement import choose_precision
from recirc_core.models.stack_building import build_stack
from tests import tiny
from tests.definition import largest_error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
needs_fbgemm = pytest.mark.skipif(
    "x86" not in torch.backends.quantized.supported_engines, reason="needs FBGEMM"
)

CPU = torch.device("cpu")
SETTING = Recirculation(4, 1, 0.1)
# The long text has enough rows for oneDNN's attention, and the short one passes a sliding window.
LONG_TEXT = tiny.random_ids(layers.ATTENTION_MIN_ROWS + 10)
SHORT_TEXT = LONG_TEXT[: tiny.WINDOW + 4]
# One family with a fused block and one without are quick tests.
FAMILIES = [
    family if family in ("llama", "phi") else pytest.param(family, marks=pytest.mark.slow)
    for family in tiny.CONFIGS
]


def kernels_in(stack):
    parts = torch.nn.ModuleList([*stack.blocks, *stack.lm_head.projections])
    return {type(module) for module in parts.modules() if isinstance(module, PackedLinear)}


def save_in(dtype, folder, family="gemma3", **changes):
    tiny.build(family, all_digits=True, **changes).to(dtype).save_pretrained(folder)
    return str(folder)


def with_stock_kernels(model):
    return build_stack(load_stock(model.checkpoint, CPU, torch.float32))


def losses_and_gradient(stack):
    """Compute by every path through the kernels: with a gradient, in bulk, and token by token."""
    tokens = torch.tensor([LONG_TEXT])
    embedded = stack.embed(tokens).requires_grad_()
    hidden = stack.run(range(stack.depth), embedded, stack.rows(0, len(LONG_TEXT)), None)
    logits = stack.lm_head.logits(hidden[0, :-1])
    losses = torch.nn.functional.cross_entropy(logits, tokens[0, 1:], reduction="none")
    (gradient,) = torch.autograd.grad(losses.sum(), embedded)

    short_tokens = torch.tensor([SHORT_TEXT])
    return {
        "losses with a gradient": losses.detach(),
        "gradient": gradient,
        "plain losses": finish(token_losses(stack, tokens, None, None)),
        "exact losses": finish(token_losses(stack, short_tokens, as_intervention(SETTING), None)),
    }


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [(torch.float32, OneDNNLinear), pytest.param(torch.bfloat16, HalfLinear, marks=needs_fbgemm)],
    ids=["float32", "bfloat16"],
)
def test_packed_weights_give_the_losses_and_gradients_of_float32(tmp_path, family, dtype, kernel):
    model = load(save_in(dtype, tmp_path, family, attention_bias=family == "qwen3"), "cpu")
    assert kernels_in(model.stack) == {kernel}
    assert model.dtype_name == "float32"
    actual = losses_and_gradient(model.stack)
    for name, expected in losses_and_gradient(with_stock_kernels(model)).items():
        assert largest_error(actual[name], expected) < 1e-4 * expected.abs().max(), name


@needs_fbgemm
@pytest.mark.parametrize(
    ("scale", "scale_of_one_row", "kernel"),
    [(1e-7, 1, HalfLinear), (1e7, 1, HalfLinear), (1, 1e-11, OneDNNLinear)],
)
def test_16_bits_are_used_only_where_every_row_fits(scale, scale_of_one_row, kernel):
    weight = scale * torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    weight[3] *= scale_of_one_row
    packed = linear.pack(weight.bfloat16(), None, torch.float32)
    assert isinstance(packed, kernel)
    assert torch.equal(packed(torch.eye(64)).T, weight.bfloat16().float())


@needs_fbgemm
def test_a_16_bit_checkpoint_takes_half_the_room_and_keeps_float32_where_it_is_tight(tmp_path):
    wide = read_config(save_in(torch.float32, tmp_path / "wide"))
    narrow = read_config(save_in(torch.bfloat16, tmp_path / "narrow"))
    _, size = choose_precision(wide, CPU, "float32", room=2**40)
    half = size // 2
    assert choose_precision(narrow, CPU, "auto", room=half) == (torch.float32, half)
    assert choose_precision(wide, CPU, "auto", room=half) == (torch.bfloat16, half)


def test_a_config_that_claims_16_bits_rounds_nothing(tmp_path):
    config = read_config(save_in(torch.float32, tmp_path))
    expected = load(str(tmp_path), "cpu").token_losses(SHORT_TEXT, SETTING)
    config.dtype = torch.bfloat16
    config.save_pretrained(tmp_path)
    losses = load(str(tmp_path), "cpu").token_losses(SHORT_TEXT, SETTING)
    assert torch.equal(losses, expected)


@pytest.fixture(scope="module")
def stock_stack(model):
    return with_stock_kernels(model)


@pytest.mark.parametrize(
    "setting", [None, Recirculation(4, 1, 0.01), Recirculation(5, 4, 0.2)], ids=str
)
@pytest.mark.parametrize("wanted", [1, 200, 300])
def test_sparing_the_rows_that_nobody_reads_changes_nothing(model, stock_stack, setting, wanted):
    tokens = torch.tensor([tiny.random_ids(300)])
    intervention = tiny.intervention_of(setting)
    schedule = model.schedule("auto")
    spared = finish(prefill(model.stack, tokens, intervention, schedule, wanted, cache=None))
    whole = finish(prefill(stock_stack, tokens, intervention, schedule, wanted, cache=None))
    assert spared.hidden.shape[1] == wanted
    assert spared.rounds == whole.rounds
    assert largest_error(spared.hidden, whole.hidden) < 1e-5 * whole.hidden.abs().max()


@pytest.mark.parametrize("window", [None, 100])
def test_attention_over_a_long_text_is_the_stock_one_in_few_shapes(monkeypatch, window):
    shapes = set()

    def product_that_notes_shapes(rows, weight):
        shapes.add(weight.shape)
        return linear.onednn_product(rows, weight)

    monkeypatch.setattr(layers, "onednn_product", product_that_notes_shapes)
    generator = torch.Generator().manual_seed(0)
    for length in (512, 1024, 1536, 2048, 4608):
        positions = torch.arange(length - layers.ATTENTION_MIN_ROWS, length)
        visible = visibility(positions, positions, slice(0, length), window)
        mask = torch.where(visible, 0, -torch.inf)
        queries = torch.randn(2, 2, len(positions), 16, generator=generator)
        keys, values = torch.randn(2, 2, 2, length, 16, generator=generator)
        actual = layers.onednn_attention(queries, keys, values, mask, 0.5)
        assert largest_error(actual, stock_attention(queries, keys, values, mask, 0.5)) < 1e-5
    assert shapes == {(512, 16), (16, 512), (1024, 16), (16, 1024)}


def missing(product):
    def raise_error(*arguments):
        raise AttributeError("no such operator")

    return raise_error


def wrong(product):
    return lambda *arguments: 1.05 * product(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [missing, wrong])
@pytest.mark.parametrize(
    ("broken", "warning", "remaining"),
    [
        pytest.param(["half_product"], "in 32 bits", {OneDNNLinear}, marks=needs_fbgemm),
        (["half_product", "onednn_product"], "stock CPU kernels", set()),
    ],
    ids=["FBGEMM", "both"],
)
def test_a_broken_kernel_is_replaced_by_the_next_best(
    tmp_path, monkeypatch, request, fault, broken, warning, remaining
):
    folder = save_in(torch.bfloat16, tmp_path)
    expected = load(folder, "cpu").token_losses(LONG_TEXT, SETTING)
    for name in broken:
        monkeypatch.setattr(linear, name, fault(getattr(linear, name)))
    half_kernel_works.cache_clear()
    request.addfinalizer(half_kernel_works.cache_clear)

    with pytest.warns(UserWarning, match="failed") as warnings:
        fallback = load(folder, "cpu")
    assert warning in str(warnings[-1].message)
    assert kernels_in(fallback.stack) == remaining
    assert largest_error(fallback.token_losses(LONG_TEXT, SETTING), expected) < 1e-4
