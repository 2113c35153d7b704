"""Batched prefills for experiments: many settings on one text, or one setting on many texts.

An *intervention* is a setting in the engine's form. Its *band* is the blocks above its destination
layer, up to its source. The exact prefill goes through the band token by token, and the parallel
one in a few *rounds* over each chunk of tokens. `z_d` and `z_s` are the states at the two layers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recirc_core.checks import whole_number
from recirc_core.engine import (
    FixedMixer,
    Intervention,
    PrefillOutput,
    Stack,
    exact_bands,
    paired_pass,
    plain_outputs,
    plain_pass,
    recirculate,
)
from recirc_core.jobs import Steps, relay, uncounted
from recirc_core.models import hardware
from recirc_core.models.batching import pad
from recirc_core.models.model import Model
from recirc_core.settings import FixedSetting, Prefill, Recirculation, Strength

# On a CPU the first batch of settings is small, so that a heatmap soon shows something. A batch
# beyond the largest would be no faster.
FIRST_CPU_BATCH = 12
LARGEST_CPU_BATCH = 40
# A batch may take a quarter of the free memory, up to these limits.
_CPU_BUDGET = hardware.GIB
_ACCELERATOR_BUDGET = 16 * hardware.GIB
# A token has a state at the destination, and one for each of its two passes.
_STATES_PER_TOKEN = 3


@dataclass(frozen=True)
class Outcome:
    """The result of one text's prefill under one intervention.

    Attributes:
        intervention: What was applied, or None for the plain model.
        hidden: The last block's output, [tokens, width].
        rounds: The rounds that each chunk of the band took. The exact band has none.
        strengths: Each token's alpha, [tokens], if a trained mixer chose them.
    """

    intervention: Intervention | None
    hidden: Tensor
    rounds: Sequence[int] = ()
    strengths: Tensor | None = None


@torch.inference_mode()
def prefill_each(
    model: Model,
    ids: Sequence[int],
    interventions: Sequence[Intervention | None],
    prefill: Prefill,
    read_out: Callable[[Outcome], Steps[None]],
) -> Steps[None]:
    """Read one text under each of the interventions, and hand every outcome to `read_out`.

    They share one plain pass up to their destinations. With the exact prefill, those of a fixed
    strength also go through their bands as one batch.
    """
    stack = model.stack
    schedule = model.schedule(prefill)
    distinct = dict.fromkeys(interventions)
    prepared = [model.prepare(intervention) for intervention in distinct if intervention]

    tokens = model.tensor(ids)
    destinations = [intervention.destination for intervention in prepared]
    if None in distinct:
        top = stack.depth - 1
        plain_states = yield from plain_outputs(stack, tokens, [*destinations, top])
        yield from read_out(Outcome(None, plain_states[top][0]))
    else:
        plain_states = yield from uncounted(plain_outputs(stack, tokens, destinations))

    batch = _strengths_to_batch(prepared) if schedule is None else {}
    for intervention in prepared:
        if intervention in batch:
            continue
        z_d = plain_states[intervention.destination]
        output = yield from recirculate(
            stack, z_d, intervention, schedule, wanted=len(ids), cache=None
        )
        yield from read_out(_outcome(intervention, z_d, output, row=0, length=len(ids)))
    if batch:
        yield from _prefill_as_one_batch(stack, batch, plain_states, read_out)


def _strengths_to_batch(interventions: Sequence[Intervention]) -> dict[Intervention, Strength]:
    """Return those that have a fixed strength, with that strength, if there are at least two."""
    strengths = {
        intervention: intervention.strength
        for intervention in interventions
        if intervention.strength
    }
    return strengths if len(strengths) > 1 else {}


def _prefill_as_one_batch(
    stack: Stack,
    strengths: dict[Intervention, Strength],
    plain_states: dict[int, Tensor],
    read_out: Callable[[Outcome], Steps[None]],
) -> Steps[None]:
    """Take the interventions through their bands together, then each through the blocks above."""
    interventions = list(strengths)
    z_d = torch.cat([plain_states[intervention.destination] for intervention in interventions])
    bands = [intervention.band for intervention in interventions]
    mixer = FixedMixer(list(strengths.values())).to(stack.device)
    band_output = yield from exact_bands(stack, bands, mixer, z_d)

    for row, intervention in enumerate(interventions):
        blocks_above = range(intervention.source + 1, stack.depth)
        second = band_output.second[row, None]
        first = band_output.first[row, None]
        _, hidden = yield from paired_pass(stack, blocks_above, second, first)
        yield from read_out(Outcome(intervention, hidden[0]))


@torch.inference_mode()
def prefill_texts(
    model: Model,
    texts: Sequence[Sequence[int]],
    intervention: Intervention,
    read_out: Callable[[int, Outcome], Steps[None]],
) -> Steps[None]:
    """Read many texts under one intervention, and hand each one's index and outcome to `read_out`.

    They always take the exact prefill, since on a batch it costs less than the parallel one.
    """
    prepared = model.prepare(intervention)
    # Each block from the destination up has two slots in its cache for each token.
    slots_per_token = 2 * (model.stack.depth - prepared.destination)
    bytes_per_text = max(map(len, texts)) * _bytes_per_token(model, slots_per_token)
    texts_per_batch = max(memory_budget(model) // bytes_per_text, 1)
    batch_count = math.ceil(len(texts) / texts_per_batch)

    for indices in torch.arange(len(texts)).tensor_split(batch_count):
        batch = {index: texts[index] for index in indices.tolist()}
        yield from _prefill_padded(model, batch, prepared, read_out)


def _prefill_padded(
    model: Model,
    texts: dict[int, Sequence[int]],
    intervention: Intervention,
    read_out: Callable[[int, Outcome], Steps[None]],
) -> Steps[None]:
    """Do the work of `prefill_texts` for one batch, whose texts are given by their indices."""
    stack = model.stack
    longest = max(map(len, texts.values()))
    tokens = torch.cat([model.tensor(pad(tuple(ids), longest)) for ids in texts.values()])
    blocks_below = range(intervention.destination + 1)
    z_d = yield from uncounted(plain_pass(stack, blocks_below, stack.embed(tokens)))

    # The engine reports the work of one padded row, and progress counts all the real tokens.
    tokens_per_position = sum(map(len, texts.values())) / longest
    steps = recirculate(stack, z_d, intervention, schedule=None, wanted=longest, cache=None)
    output = yield from relay(steps, lambda done: round(done * tokens_per_position))

    for row, (index, ids) in enumerate(texts.items()):
        yield from read_out(index, _outcome(intervention, z_d, output, row, length=len(ids)))


def _outcome(
    intervention: Intervention, z_d: Tensor, output: PrefillOutput, row: int, length: int
) -> Outcome:
    """Take the outcome for one text of `length` tokens out of a row of the batch."""
    strengths = None
    is_trained = bool(intervention.base_digest)
    if is_trained and intervention.feeds_back and output.z_s is not None:
        text_z_s = output.z_s[row : row + 1, :length]
        text_z_d = z_d[row : row + 1, :length, : text_z_s.shape[-1]]
        positions = torch.arange(length, device=z_d.device)
        strengths = intervention.mixers[0].mixed_in_sizes(text_z_d, text_z_s, positions)[0]
    return Outcome(intervention, output.hidden[row, :length], output.rounds, strengths)


def work_per_token(depth: int, settings: Sequence[Intervention | FixedSetting | None]) -> int:
    """Return the work that `prefill_each` reports for each token, summed over the settings.

    It is counted in blocks: all of them for the plain model (None), and otherwise those above the
    destination.
    """
    return sum(
        depth if setting is None else depth - 1 - setting.destination for setting in settings
    )


def every_pair(depth: int, strength: Strength, stride: int = 1) -> list[Recirculation]:
    """Return a loop for each pair of layers that are multiples of `stride`.

    They come from a coarse grid to the finest, so that an unfinished sweep covers the whole map.
    """
    stride = whole_number("stride", stride, 1, max(depth - 1, 1))
    layers = range(0, depth, stride)
    loops = []
    for destination in layers:
        for source in layers:
            if source > destination:
                loops.append(Recirculation(source, destination, *strength))
    return sorted(loops, key=grid_spacing, reverse=True)


def grid_spacing(loop: Recirculation) -> int:
    """Return the spacing of the coarsest grid that holds both of a loop's layers: 4, 2 or 1."""
    return math.gcd(loop.source, loop.destination, 4)


def setting_batches(
    model: Model, settings: Sequence[Recirculation], tokens: int, budget: int | None = None
) -> Iterator[list[Recirculation]]:
    """Cut settings into batches for `prefill_each`, on a text of so many tokens.

    The caches and states of a batch's bands together fit the `budget`, which is in bytes.
    """
    budget = budget or memory_budget(model)
    on_cpu = model.stack.device.type == "cpu"
    cpu_batch_size = FIRST_CPU_BATCH
    batch: list[Recirculation] = []
    batch_bytes = 0
    for setting in settings:
        band_depth = setting.source - setting.destination
        setting_bytes = tokens * _bytes_per_token(model, band_depth)
        over_budget = batch_bytes + setting_bytes > budget
        full = on_cpu and len(batch) == cpu_batch_size
        if batch and (over_budget or full):
            yield batch
            batch = []
            batch_bytes = 0
            cpu_batch_size = LARGEST_CPU_BATCH
        batch.append(setting)
        batch_bytes += setting_bytes
    yield batch


def memory_budget(model: Model) -> int:
    """Return the bytes that one batch may take."""
    device = model.stack.device
    limit = _CPU_BUDGET if device.type == "cpu" else _ACCELERATOR_BUDGET
    return min(hardware.free_memory(device) // 4, limit)


def _bytes_per_token(model: Model, slots: int) -> int:
    """Return the memory for a token's states, and for its keys and values in `slots` blocks."""
    stack = model.stack
    keys_and_values = slots * (stack.slot_width // stack.depth)
    states = _STATES_PER_TOKEN * stack.state_width
    return (keys_and_values + states) * stack.dtype.itemsize
