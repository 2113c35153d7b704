"""A training fits its passes to the free memory, and trains the same mixer however it cuts them."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from recirc_core.bench.workload import Workload
from recirc_core.jobs import finish
from recirc_core.models import hardware
from recirc_core.models.families import auto_class
from recirc_core.models.hardware import GIB
from recirc_core.models.stack_building import build_stack
from recirc_core.training import passes, trainer
from recirc_core.training.config import MemoryOptions
from recirc_core.training.gradients import backpropagate
from recirc_core.training.passes import Pass, PassPlanner
from tests import tiny
from tests.training.helpers import distance, intervention_with, train


def set_free_memory(monkeypatch, size):
    monkeypatch.setattr(hardware, "free_memory", lambda device: int(size))


def stack_as_large_as_gemma_3_1b():
    """Put one real block of its shape in every place, under a head with as many logits."""
    config = Workload("1b", True, None, "cpu", "auto", None).config()
    config.update({"num_hidden_layers": 1, "layer_types": config.layer_types[:1], "vocab_size": 8})
    stack = build_stack(auto_class(config).from_config(config))
    light_projection = nn.Sequential(nn.Linear(1152, 1), nn.Linear(1, 262_144))
    lm_head = replace(stack.lm_head, projections=[light_projection])
    return replace(stack, blocks=stack.blocks * 26, kinds=stack.kinds * 26, lm_head=lm_head)


@pytest.mark.slow
def test_gemma_3_1b_at_a_window_of_512_is_cut_to_fit_a_t4(monkeypatch):
    monkeypatch.setattr(passes, "CPU_TOKENS_AT_ONCE", passes.ACCELERATOR_TOKENS_AT_ONCE)
    stack = stack_as_large_as_gemma_3_1b()
    intervention = intervention_with(tiny.network("conditional-vectors"), source=10, destination=4)
    planner = PassPlanner(stack, intervention, rounds=2, longest=512, options=MemoryOptions())

    def plan_with(gib):
        set_free_memory(monkeypatch, gib * GIB)
        return planner.plan(512, waiting=4)

    assert plan_with(70) == Pass(4, recompute=False)
    assert plan_with(10.9) == Pass(1, recompute=False)  # A T4 has this left beside the weights.
    assert plan_with(3).recompute


def bytes_saved_for_backward(stack, intervention, windows, tokens):
    """Return the bytes that autograd saves in a real forward pass, without the weights."""
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    ids = torch.tensor([tiny.random_ids(tokens)] * windows)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        finish(backpropagate(stack, intervention, ids, ids, rounds=2))
    for module in [*stack.blocks, *intervention.mixers]:
        for weight in module.parameters():
            saved.pop(weight.untyped_storage().data_ptr(), None)
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())


@pytest.mark.parametrize("family", ["gemma3", "gemma2", "llama", "gpt2"])
def test_a_planned_pass_fits_and_uses_much_of_the_memory(monkeypatch, family):
    memory = 20e6
    set_free_memory(monkeypatch, memory)
    stack = build_stack(tiny.build(family))
    intervention = intervention_with(tiny.network("conditional-vectors"))
    no_limit = MemoryOptions(micro_batch=999)
    planner = PassPlanner(stack, intervention, rounds=2, longest=64, options=no_limit)
    plan = planner.plan(64, waiting=999)
    assert not plan.recompute
    assert memory / 3 < bytes_saved_for_backward(stack, intervention, plan.windows, 64) < memory


def limit_passes(monkeypatch, fits):
    """Make a pass that does not fit run out of memory late, when it has added its gradients.

    Return a list that collects the passes that did fit.
    """
    fitted = []

    def limited(stack, intervention, ids, targets, rounds, recompute):
        losses = yield from backpropagate(stack, intervention, ids, targets, rounds, recompute)
        tried = Pass(len(ids), recompute)
        if not fits(tried):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        fitted.append(tried)
        return losses

    monkeypatch.setattr(trainer, "backpropagate", limited)
    return fitted


@pytest.mark.slow
def test_little_free_memory_trains_the_same_mixer(context, usual_mixer, monkeypatch, tmp_path):
    fitted = limit_passes(monkeypatch, fits=lambda _: True)
    set_free_memory(monkeypatch, 0)
    assert distance(train(context, tmp_path), usual_mixer) < 1e-4
    assert set(fitted) == {Pass(1, recompute=True)}


@pytest.mark.slow
@pytest.mark.parametrize("fitting", [Pass(1, recompute=False), Pass(1, recompute=True)])
def test_a_step_that_runs_out_of_memory_starts_again_smaller(
    context, usual_mixer, monkeypatch, tmp_path, fitting
):
    limit_passes(monkeypatch, fits=lambda tried: tried == fitting)
    assert distance(train(context, tmp_path), usual_mixer) < 1e-4


def test_a_training_in_which_nothing_fits_ends(context, monkeypatch, tmp_path):
    limit_passes(monkeypatch, fits=lambda _: False)
    with pytest.raises(torch.OutOfMemoryError):
        train(context, tmp_path)
