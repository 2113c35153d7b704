"""Whole training runs in a folder, which resume when stopped: a mixer's, and full fine-tuning to set beside it."""

import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn

from recirc_core.data import Dataset
from recirc_core.engine import Intervention, Loop, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Context, evaluate
from recirc_core.jobs import Job, stage
from recirc_core.jobs.distributed import is_main_process
from recirc_core.models import Model, new_network
from recirc_core.models.families import build_stack
from recirc_core.models.loading import load_stock
from recirc_core.settings import Recirculation
from recirc_core.storage import DiskCache, TrainedMixer, load_mixer, save_mixer
from recirc_core.storage.mixers import CARD, digest_of, weights_file
from recirc_core.storage.schemas import Evaluation, LossCurve, Stretch, TrainConfig
from recirc_core.training.checkpoints import TrainingCheckpoints
from recirc_core.training.config import MemoryOptions, MixerConfig
from recirc_core.training.data import PreparedData, prepare_data
from recirc_core.training.trainer import Trainer

# A mixer can gain by merely learning how windows begin. The effect by position tells that from a lasting gain.
_POSITION_BORDERS = (1, 16, 128, 512, 1024, 4096, 2**31)
PAGE_HELD_OUT_TOKENS = 3072
_LONGEST_WITHOUT_RECOMPUTING = 512


@dataclass(frozen=True)
class TrainJob:
    """A whole training as plain data, for a caller that can only send it to a model and wait."""

    model: str
    mixer: MixerConfig
    config: TrainConfig
    training: Dataset
    held_out: Dataset

    def run(self, context: Context, folder: Path, end_here: bool) -> Job[tuple[TrainedMixer, list[str]]]:
        """The mixer, and any warnings about its text."""
        config, held_out = self.config, [(self.held_out, self.config.window)]
        data = yield from prepare_data(context.model, config, self.training, held_out, PAGE_HELD_OUT_TOKENS)
        memory = MemoryOptions(recompute=config.window > _LONGEST_WITHOUT_RECOMPUTING)
        mixer = yield from train_mixer(context, self.mixer, config, data, memory, folder, end_here)
        return mixer, data.warnings(mixer.steps * config.batch)


def train_mixer(
    context: Context,
    method: MixerConfig,
    config: TrainConfig,
    data: PreparedData,
    memory: MemoryOptions,
    folder: Path,
    end_here: bool = False,
) -> Job[TrainedMixer]:
    """A folder's finished mixer is only evaluated again. `end_here` evaluates a stopped run, which can still go on."""
    model = context.model
    network = new_network(method.variant, model.config.hidden_size, method.start, config.seed)
    untrained = model.prepare(Intervention((Loop(method.source, method.destination),), network))
    trainer = Trainer(untrained.mixer, config)
    checkpoints = TrainingCheckpoints(folder, trainer, method, model.checkpoint, data.describe())
    if (folder / CARD).exists():
        old = load_mixer(folder)
        made = MixerConfig(old.source, old.destination, old.variant, old.start), old.recipe, old.data.digest
        if made != (method, config, data.describe().digest) or old.base_digest not in model.checkpoint.digests:
            raise InputError(f"{folder} already holds another mixer. Choose a new folder, or delete that one.")
        mixer = old.model_copy(update={"data": data.describe()})
    else:
        checkpoints.restore()
        if not end_here:
            yield from checkpoints.saving(trainer.train(model.stack, untrained, data.windows, memory))
        mixer = _as_mixer(context, method, trainer, data)
    mixer = mixer.model_copy(update={"held_out": (yield from evaluate_held_out(context, mixer.intervention(), data))})
    if is_main_process() and not end_here:
        save_mixer(mixer, folder)
        checkpoints.discard()
    return mixer


def fine_tune(
    context: Context, fixed: Recirculation, config: TrainConfig, data: PreparedData, memory: MemoryOptions, folder: Path
) -> Job[tuple[LossCurve, tuple[Evaluation, ...]]]:
    """Train every weight of a copy of the model, under a fixed setting. Only the figures are kept."""
    checkpoint, intervention = context.model.checkpoint, context.model.prepare(as_intervention(fixed))
    stack = build_stack(stock := load_stock(checkpoint, context.model.stack.device, torch.float32))
    # The head itself and not slices of it, so that weights that are tied to the embedding stay so.
    stack = replace(stack, lm_head=replace(stack.lm_head, projections=[stock.get_output_embeddings()]))
    weights = nn.ModuleList([stack.embed, *stack.blocks, stack.lm_head.norm, *stack.lm_head.projections])
    trainer = Trainer(weights.requires_grad_(), config)
    checkpoints = TrainingCheckpoints(folder, trainer, fixed, checkpoint, data.describe())
    checkpoints.restore()
    yield from checkpoints.saving(trainer.train(stack, intervention, data.windows, memory))
    weights.requires_grad_(False)
    # With no cache, whose keys would take these weights for the checkpoint's.
    tuned = Context(Model(checkpoint, stack, stock.config, stock.generation_config), DiskCache(None))
    results = yield from evaluate_held_out(context, intervention, data, tuned)
    checkpoints.discard()
    return trainer.curve, results


def evaluate_held_out(
    context: Context, intervention: Intervention, data: PreparedData, tuned: Context | None = None
) -> Job[tuple[Evaluation, ...]]:
    """By the converged engine, as any score is, and never by training's few rounds."""
    results, count = [], len(data.evaluation_sets)
    for done, windows in enumerate(data.evaluation_sets):
        scoring = evaluate(context, windows, intervention, tuned=tuned)
        paired = yield from stage(scoring, "Judging on held-out text", done / count, (done + 1) / count)
        positions = windows.token_positions()
        stretches = tuple(
            Stretch(**dict(paired.where(inside).change()), first=positions[inside].min(), last=positions[inside].max())
            for first, beyond in pairwise(_POSITION_BORDERS)
            if (inside := (positions >= first) & (positions < beyond)).any()
        )
        result = Evaluation(
            provenance=context.provenance(),
            text=windows.use,
            change=paired.change(),
            temperature=paired.temperature(),
            by_position=stretches,
            overlap=windows.overlap(data.seen),
        )
        results.append(result)
    return tuple(results)


def _as_mixer(context: Context, method: MixerConfig, trainer: Trainer, data: PreparedData) -> TrainedMixer:
    if not trainer.steps:
        raise InputError("Nothing has been trained yet.")
    network: Any = copy.deepcopy(trainer.weights).cpu().requires_grad_(False)
    network.zero_grad()
    return TrainedMixer(
        **vars(method),
        base=context.provenance(),
        base_digest=context.model.checkpoint.digests[0],
        width=context.model.config.hidden_size,
        recipe=trainer.config,
        steps=trainer.steps,
        data=data.describe(trainer.steps * trainer.config.batch),
        held_out=(),
        digest=digest_of(weights_file(network, trainer.curve, data.seen)),
        network=network,
        curve=trainer.curve,
        seen=data.seen,
    )
