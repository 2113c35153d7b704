import pytest
import torch

from recirc_core import Recirculation, load
from recirc_core.jobs import finish
from recirc_core.models import cpu_kernels
from recirc_core.models.families import build_stack
from tests import tiny
from tests.definition import largest_error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
IDS, SETTING = tiny.random_ids(150), Recirculation(4, 1, 0.1)


def is_packed(stack):
    return any(isinstance(module, cpu_kernels.PackedLinear) for module in stack.blocks[0].modules())


@pytest.mark.parametrize("family", ["gemma3", "llama", "phi"])
def test_packed_weights_give_the_stock_losses_and_gradients(checkpoint, family):
    def loss_and_gradient(stack):
        tokens = torch.tensor([IDS])
        embedded = stack.embed(tokens).requires_grad_()
        hidden = stack.run(range(stack.depth), embedded, stack.rows(0, len(IDS)), None)
        losses = finish(stack.lm_head.predict(hidden[0, :-1], tokens[0, 1:])).losses
        return losses.detach(), torch.autograd.grad(losses.sum(), embedded)[0]

    packed, plain = load(checkpoint(family), "cpu").stack, build_stack(tiny.build(family))
    assert is_packed(packed)
    for actual, expected in zip(loss_and_gradient(packed), loss_and_gradient(plain), strict=True):
        assert largest_error(actual, expected) < 1e-4 * expected.abs().max()


def missing(*arguments):
    raise AttributeError("no such operator")


def wrong(rows, *arguments, right=cpu_kernels._product):
    return 1.05 * right(rows, *arguments)


@pytest.mark.parametrize("kernel", [missing, wrong])
def test_a_broken_kernel_leaves_the_stock_ones_in_place(checkpoint, model, monkeypatch, kernel):
    expected = model.token_losses(IDS, SETTING)
    monkeypatch.setattr(cpu_kernels, "_product", kernel)
    with pytest.warns(UserWarning, match="stock CPU kernels"):
        fallen_back = load(checkpoint(), "cpu")
    assert not is_packed(fallen_back.stack)
    assert largest_error(fallen_back.token_losses(IDS, SETTING), expected) < 1e-4
