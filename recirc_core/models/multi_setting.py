"""Several settings on one text. They share the plain pass and the blocks below them, and go in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recirc_core.engine import FixedMixer, Intervention, exact_bands, paired_pass, plain_outputs, recirculate
from recirc_core.jobs import Steps, uncounted
from recirc_core.models import hardware
from recirc_core.models.model import Model
from recirc_core.settings import Prefill, Recirculation, Strength, whole_number

# On a CPU the first batch is small, so that a heatmap soon shows something. Beyond the largest, none is faster.
FIRST_CPU_BATCH, LARGEST_CPU_BATCH = 12, 40


@dataclass(frozen=True)
class Outcome:
    intervention: Intervention | None  # None is the plain model
    hidden: Tensor  # [tokens, width], out of the last block
    rounds: Sequence[int] = ()
    strengths: Tensor | None = None  # [tokens], where they differ from token to token


@torch.inference_mode()
def prefill_each(
    model: Model,
    ids: Sequence[int],
    interventions: Sequence[Intervention | None],
    prefill: Prefill,
    read_out: Callable[[Outcome], Steps[None]],
) -> Steps[None]:
    """With the exact prefill, those of a fixed strength go through their bands as one batch."""
    stack, schedule, plain = model.stack, model.schedule(prefill), None in interventions
    prepared = [model.prepare(each) for each in dict.fromkeys(interventions) if each]
    layers = [each.destination for each in prepared] + [stack.depth - 1] * plain
    shared = plain_outputs(stack, model.tensor(ids), layers)
    outputs = yield from (shared if plain else uncounted(shared))
    if plain:
        yield from read_out(Outcome(None, outputs[stack.depth - 1][0]))

    fixed = {each: each.strength for each in prepared if each.strength}
    batch = fixed if schedule is None and len(fixed) > 1 else {}
    for each in prepared:
        if each not in batch:
            z_d, strengths = outputs[each.destination], None
            output = yield from recirculate(stack, z_d, each, schedule, len(ids), None)
            if each not in fixed and output.z_s is not None:
                strengths = each.mixer.strengths(z_d, output.z_s, torch.arange(len(ids), device=stack.device))[0]
            yield from read_out(Outcome(each, output.hidden[0], output.rounds, strengths))
    if not batch:
        return
    z_d, mixer = torch.cat([outputs[each.destination] for each in batch]), FixedMixer([*batch.values()])
    band = yield from exact_bands(stack, [each.band for each in batch], mixer.to(stack.device), z_d)
    for each, second, first in zip(batch, band.second, band.first, strict=True):
        _, hidden = yield from paired_pass(stack, range(each.source + 1, stack.depth), second[None], first[None])
        yield from read_out(Outcome(each, hidden[0]))


def work(depth: int, settings: Sequence[Intervention | Recirculation | None]) -> int:
    """The work that `prefill_each` reports for each token."""
    return sum(depth if setting is None else depth - 1 - setting.destination for setting in settings)


def every_pair(depth: int, strength: Strength, stride: int = 1) -> list[Recirculation]:
    """Each pair of layers that are multiples of `stride`, from a coarse grid to the finest."""
    layers = range(0, depth, whole_number("stride", stride, 1, max(depth - 1, 1)))
    pairs = [(source, destination) for destination in layers for source in layers if source > destination]
    pairs.sort(key=lambda pair: sum(pair[0] % step > 0 or pair[1] % step > 0 for step in (2, 4)))
    return [Recirculation(source, destination, *strength) for source, destination in pairs]


def batches(
    model: Model, settings: Sequence[Recirculation], tokens: int, budget: int | None = None
) -> Iterator[list[Recirculation]]:
    """Consecutive settings whose bands' caches and states together fit a budget in bytes."""
    config, stack = model.config, model.stack
    on_cpu = stack.device.type == "cpu"
    budget = budget or min(hardware.free_memory(stack.device) // 4, hardware.GIB * (1 if on_cpu else 16))
    head_width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    cached = 2 * head_width * config.num_attention_heads // stack.queries_per_key
    batch: list[Recirculation] = []
    used, largest = 0, FIRST_CPU_BATCH
    for setting in settings:
        numbers = (setting.source - setting.destination) * cached + 3 * config.hidden_size
        size = tokens * numbers * stack.dtype.itemsize
        if batch and (used + size > budget or (on_cpu and len(batch) == largest)):
            yield batch
            batch, used, largest = [], 0, LARGEST_CPU_BATCH
        batch.append(setting)
        used += size
    yield batch
