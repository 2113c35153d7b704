"""Whole training runs: a mixer's, and full fine-tuning to set beside it.

A mixer is a small network that picks the strength for each token. Its no-feedback control is the
same network, trained with the destination's own state in place of the source's.

A run keeps its checkpoints in a folder, and resumes from them if it was stopped. It ends by
scoring the result on held-out text.
"""

import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn

from recirc_core.data.dataset import Dataset
from recirc_core.data.windows import DEFAULT_WINDOW, Cutter, Windows
from recirc_core.engine import Intervention, Loop, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.context import Context
from recirc_core.experiments.evaluator import evaluate
from recirc_core.experiments.paired import PairedLosses
from recirc_core.jobs import Job, Progress, relay, stage
from recirc_core.jobs.distributed import is_main_process
from recirc_core.models import Model, new_network
from recirc_core.models.loading import load_stock
from recirc_core.models.stack_building import build_stack
from recirc_core.results.mixers import Evaluation, LossCurve, Stretch, TrainConfig
from recirc_core.settings import Recirculation
from recirc_core.storage.cache import DiskCache
from recirc_core.storage.mixers import (
    CARD,
    TrainedMixer,
    control_file,
    digest_of,
    load_mixer,
    save_mixer,
    weights_file,
)
from recirc_core.training.checkpoints import (
    CONTROL_FOLDER,
    TrainingCheckpoints,
    discard_checkpoints,
)
from recirc_core.training.config import MemoryOptions, MixerConfig
from recirc_core.training.data import PreparedData, prepare_data
from recirc_core.training.trainer import Trainer

PAGE_HELD_OUT_TOKENS = 3072
# A mixer can gain by merely learning how windows begin. To tell that from a lasting gain, the
# effect is also reported for each range of positions between these borders.
_POSITION_BORDERS = (1, 16, 128, 512, 1024, 4096, 2**31)


@dataclass(frozen=True)
class TrainJob:
    """A whole training as plain data, for a caller that can only send it to a model and wait."""

    model: str
    mixer: MixerConfig
    config: TrainConfig
    training: Dataset
    held_out: Dataset

    def run(
        self, context: Context, folder: Path, end_here: bool
    ) -> Job[tuple[TrainedMixer, list[str]]]:
        """Train the mixer as `train_mixer` does, and return it with any warnings about its text."""
        config = self.config
        held_out = [(self.held_out, config.window)]
        data = yield from prepare_data(
            context.model, config, self.training, held_out, PAGE_HELD_OUT_TOKENS
        )
        data = with_usual_window(context.model, config, data, self.held_out, PAGE_HELD_OUT_TOKENS)
        mixer = yield from train_mixer(
            context, self.mixer, config, data, MemoryOptions(), folder, end_here=end_here
        )
        return mixer, data.warnings(mixer.steps * config.batch)


def with_usual_window(
    model: Model, config: TrainConfig, data: PreparedData, held_out: Dataset, tokens: int
) -> PreparedData:
    """Add held-out windows of the usual length, if the text has any longer than training's.

    A mixer is trained on short windows and used on long ones, so it is judged on both.
    """
    windows = Cutter(model, held_out, DEFAULT_WINDOW, config.bos).sample(tokens)
    if windows.use.window <= config.window:
        return data
    return replace(data, evaluation_sets=[*data.evaluation_sets, windows])


def train_mixer(
    context: Context,
    method: MixerConfig,
    config: TrainConfig,
    data: PreparedData,
    memory: MemoryOptions,
    folder: Path,
    end_here: bool = False,
    control: bool = True,
) -> Job[TrainedMixer]:
    """Train a mixer and its no-feedback control, judge them, and save them in `folder`.

    A finished mixer that is in the folder already is not trained again. With `end_here`, a stopped
    run takes no more steps and is judged as it stands. Nothing is saved then, so that the run can
    still be resumed.
    """
    model = context.model

    def resume(checkpoint_folder: Path, feedback: bool) -> tuple[Trainer, Job[None]]:
        """Return a trainer at its last checkpoint, and the job that takes its remaining steps."""
        untrained = _untrained_intervention(model, method, config.seed, feedback)
        trainer = Trainer(untrained.mixers[0], config)
        checkpoints = TrainingCheckpoints(
            checkpoint_folder, trainer, method, model.checkpoint, data.describe()
        )
        checkpoints.restore()
        training = trainer.train(model.stack, untrained, data.windows, memory)
        return trainer, checkpoints.saving(training)

    was_trained = (folder / CARD).exists()
    if was_trained:
        mixer = _finished_mixer(folder, model, method, config, data)
    else:
        trainer, training = resume(folder, feedback=True)
        if not end_here:
            yield from relay(training, partial(_mixer_progress, share=0.5 if control else 1))
        mixer = _as_mixer(context, method, trainer, data)

    if control and not mixer.control and not end_here:
        trainer, training = resume(folder / CONTROL_FOLDER, feedback=False)
        new_curve = None if was_trained else mixer.curve
        yield from relay(training, partial(_control_progress, new_curve=new_curve))
        network = _frozen_copy(trainer.weights).mixer
        digest = digest_of(control_file(network))
        mixer = mixer.model_copy(update={"control": network, "control_digest": digest})

    judged = yield from evaluate_held_out(
        context, mixer.intervention(), data, control=control or bool(mixer.control)
    )
    mixer = mixer.model_copy(update={"held_out": evaluations(context, data, judged)})
    if is_main_process() and not end_here:
        save_mixer(mixer, folder)
        discard_checkpoints(folder)
    return mixer


def _untrained_intervention(
    model: Model, method: MixerConfig, seed: int, feedback: bool
) -> Intervention:
    network = new_network(method.variant, model.stack.width, method.start, seed)
    intervention = Intervention((Loop(method.source, method.destination),), (network,))
    return model.prepare(intervention if feedback else intervention.without_feedback())


def _finished_mixer(
    folder: Path, model: Model, method: MixerConfig, config: TrainConfig, data: PreparedData
) -> TrainedMixer:
    """Load the folder's mixer, which must be the one that this run would have trained."""
    mixer = load_mixer(folder)
    description = data.describe()
    is_same_run = (
        MixerConfig(mixer.source, mixer.destination, mixer.variant, mixer.start) == method
        and mixer.recipe == config
        and mixer.data.digest == description.digest
        and mixer.base_digest in model.checkpoint.digests
    )
    if not is_same_run:
        raise InputError(
            f"{folder} already holds another mixer. Choose a new folder, or delete that one."
        )
    return mixer.model_copy(update={"data": description})


def _mixer_progress(progress: Progress, share: float) -> Progress:
    """Report the mixer's training as the first `share` of the job."""
    return replace(progress, fraction=share * (progress.fraction or 0))


def _control_progress(progress: Progress, new_curve: LossCurve | None) -> Progress:
    """Report the control's training.

    `new_curve` is the mixer's loss curve, if the mixer was trained in this job. That curve then
    stays on show, and the control is the job's second half.
    """
    fraction = (1 + (progress.fraction or 0)) / 2 if new_curve else progress.fraction
    return Progress(f"{progress.label} of the no-feedback control", fraction, new_curve)


def _as_mixer(
    context: Context, method: MixerConfig, trainer: Trainer, data: PreparedData
) -> TrainedMixer:
    """Make a mixer of the trainer's present weights. It has no held-out results yet."""
    if not trainer.steps:
        raise InputError("Nothing has been trained yet.")
    network = _frozen_copy(trainer.weights)
    return TrainedMixer(
        **vars(method),
        base=context.provenance(),
        base_digest=context.model.checkpoint.digests[0],
        width=context.model.stack.width,
        recipe=trainer.config,
        steps=trainer.steps,
        data=data.describe(trainer.steps * trainer.config.batch),
        held_out=(),
        digest=digest_of(weights_file(network, trainer.curve, data.training_sketch)),
        network=network,
        curve=trainer.curve,
        training_sketch=data.training_sketch,
    )


def _frozen_copy(trained: nn.Module) -> Any:
    network = copy.deepcopy(trained).cpu().requires_grad_(False)
    network.zero_grad()
    return network


def fine_tune(
    context: Context,
    fixed: Recirculation,
    config: TrainConfig,
    data: PreparedData,
    memory: MemoryOptions,
    folder: Path,
    control: bool = True,
) -> Job[tuple[LossCurve, tuple[Evaluation, ...]]]:
    """Train every weight of a copy of the model under a fixed setting. Only the figures are kept.

    With `control`, a second copy is trained without feedback, to compare the first with.
    """

    def train_and_judge(
        intervention: Intervention, checkpoint_folder: Path
    ) -> Job[tuple[LossCurve, list[PairedLosses]]]:
        intervention = context.model.prepare(intervention)
        model, weights = _trainable_copy(context.model)
        trainer = Trainer(weights.requires_grad_(), config)
        checkpoints = TrainingCheckpoints(
            checkpoint_folder, trainer, fixed, model.checkpoint, data.describe()
        )
        checkpoints.restore()
        training = trainer.train(model.stack, intervention, data.windows, memory)
        yield from checkpoints.saving(training)
        weights.requires_grad_(False)
        # The tuned copy gets no cache, since its keys would be the same as the original model's.
        tuned = Context(model, DiskCache(None))
        judged = yield from evaluate_held_out(context, intervention, data, tuned, control=False)
        return trainer.curve, judged

    curve, judged = yield from train_and_judge(as_intervention(fixed), folder)
    if control:
        without_feedback = as_intervention(fixed).without_feedback()
        _, controls = yield from train_and_judge(without_feedback, folder / CONTROL_FOLDER)
        judged = [
            replace(paired, control_side=of_control.recirculated_side)
            for paired, of_control in zip(judged, controls, strict=True)
        ]
    discard_checkpoints(folder)
    return curve, evaluations(context, data, judged)


def _trainable_copy(model: Model) -> tuple[Model, nn.Module]:
    """Load the model again, in float32. Return it, and a module that holds all of its weights."""
    stock = load_stock(model.checkpoint, model.stack.device, torch.float32)
    stack = build_stack(stock)
    # The head is taken whole and not in slices, so that weights tied to the embedding stay tied.
    lm_head = replace(stack.lm_head, projections=[stock.get_output_embeddings()])
    stack = replace(stack, lm_head=lm_head)
    weights = nn.ModuleList([stack.embed, *stack.blocks, lm_head.norm, *lm_head.projections])
    return Model(model.checkpoint, stack, stock.config, stock.generation_config), weights


def evaluate_held_out(
    context: Context,
    intervention: Intervention,
    data: PreparedData,
    tuned: Context | None = None,
    control: bool = True,
) -> Job[list[PairedLosses]]:
    """Score each held-out set as any text is scored, and not by training's approximate prefill.

    `tuned` is a fine-tuned model, to take the recirculated side.
    """
    judged = []
    count = len(data.evaluation_sets)
    for done, windows in enumerate(data.evaluation_sets):
        scoring = evaluate(context, windows, intervention, tuned=tuned, control=control)
        label = "Judging on held-out text"
        paired = yield from stage(scoring, label, done / count, (done + 1) / count)
        judged.append(paired)
    return judged


def evaluations(
    context: Context, data: PreparedData, judged: list[PairedLosses]
) -> tuple[Evaluation, ...]:
    """Turn what `evaluate_held_out` returned into a record for each held-out set."""
    return tuple(
        Evaluation(
            provenance=context.provenance(),
            text=windows.use,
            change=paired.change(),
            temperature=paired.temperature(),
            control=paired.control(),
            by_position=_by_position(windows, paired),
            overlap=windows.overlap(data.training_sketch),
        )
        for windows, paired in zip(data.evaluation_sets, judged, strict=True)
    )


def _by_position(windows: Windows, paired: PairedLosses) -> tuple[Stretch, ...]:
    """Return the change over each stretch of positions that the windows reach."""
    positions = windows.token_positions()
    stretches = []
    for start, stop in pairwise(_POSITION_BORDERS):
        inside = (positions >= start) & (positions < stop)
        if not inside.any():
            continue
        part = paired.where(inside)
        control = part.control()
        stretch = Stretch(
            **dict(part.change()),
            first=positions[inside].min(),
            last=positions[inside].max(),
            beyond_control=control.remaining if control else None,
        )
        stretches.append(stretch)
    return tuple(stretches)
