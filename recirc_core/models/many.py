"""Several settings on one text. They share the plain pass and the blocks below them, and go in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recirc_core.engine.batch import exact_bands, plain_outputs
from recirc_core.engine.prefill import paired_pass, recirculate
from recirc_core.engine.steps import Steps, uncounted
from recirc_core.models import hardware
from recirc_core.models.model import Model, Setting
from recirc_core.settings import Prefill, Recirculation, whole_number

# From about this many settings, one exact pass for all of them is quicker than rounds for each.
FEWEST_TO_BATCH = 6
# On a CPU the first batch is small, so that a heatmap soon shows something. Beyond the largest, none is faster.
FIRST_CPU_BATCH, LARGEST_CPU_BATCH = 12, 40


@dataclass(frozen=True)
class Outcome:
    setting: Setting | None  # None is the plain model
    hidden: Tensor  # [tokens, width], out of the last block
    rounds: Sequence[int] = ()
    strengths: Tensor | None = None  # [tokens], where a trained mixer chose them


ReadOut = Callable[[Outcome], Steps[None]]


@torch.inference_mode()
def read_each(
    model: Model, ids: Sequence[int], settings: Sequence[Setting | None], prefill: Prefill, read_out: ReadOut
) -> Steps[None]:
    stack, schedule, plain = model.stack, model.schedule(prefill), None in settings
    feedbacks = {setting: feedback for setting in settings if setting and (feedback := model.feedback(setting))}
    layers = [feedback.destination for feedback in feedbacks.values()] + [stack.depth - 1] * plain
    shared = plain_outputs(stack, model.tensor(ids), layers)
    outputs = yield from (shared if plain else uncounted(shared))
    if plain:
        yield from read_out(Outcome(None, outputs[stack.depth - 1][0]))

    fixed = [setting for setting in feedbacks if isinstance(setting, Recirculation)]
    batched = fixed if len(fixed) >= (FEWEST_TO_BATCH if schedule else 2) else []
    for each, feedback in feedbacks.items():
        if each not in batched:
            z_d, strengths = outputs[feedback.destination], None
            reading = yield from recirculate(stack, z_d, feedback, schedule, len(ids), None)
            if each not in fixed and reading.z_s is not None:
                strengths = feedback.mix.strengths(z_d, reading.z_s, torch.arange(len(ids), device=stack.device))[0]
            yield from read_out(Outcome(each, reading.hidden[0], reading.rounds, strengths))
    if not batched:
        return
    z_d = torch.cat([outputs[setting.destination] for setting in batched])
    band = yield from exact_bands(stack, [feedbacks[setting].band for setting in batched], model.mixer(batched), z_d)
    for setting, second, first in zip(batched, band.second, band.first, strict=True):
        _, hidden = yield from paired_pass(stack, range(setting.source + 1, stack.depth), second[None], first[None])
        yield from read_out(Outcome(setting, hidden[0]))


def work(depth: int, settings: Sequence[Setting | None]) -> int:
    """The work that `read_each` reports for each token."""
    return sum(depth if setting is None else depth - 1 - setting.destination for setting in settings)


def every_pair(depth: int, like: Recirculation, stride: int = 1) -> list[Recirculation]:
    """The setting at each pair of layers that are multiples of `stride`, from a coarse grid to the finest."""
    layers = range(0, depth, whole_number("stride", stride, 1, max(depth - 1, 1)))
    pairs = [(source, destination) for destination in layers for source in layers if source > destination]
    pairs.sort(key=lambda pair: sum(pair[0] % step > 0 or pair[1] % step > 0 for step in (2, 4)))
    return [replace(like, source=source, destination=destination) for source, destination in pairs]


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
