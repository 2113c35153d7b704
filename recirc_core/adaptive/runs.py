"""Whole runs in a folder, which resume after being killed: a mixer's, and full fine-tuning to set beside it."""

from dataclasses import replace
from pathlib import Path

import torch

from recirc_core.adaptive.assessment import assess
from recirc_core.adaptive.learner import Economy, Learner
from recirc_core.adaptive.lessons import Lessons
from recirc_core.adaptive.snapshots import Snapshots
from recirc_core.adaptive.storage import CARD, load_mixer, save_mixer
from recirc_core.adaptive.training import Design, Training, judge, run_of
from recirc_core.errors import InputError
from recirc_core.experiments import team
from recirc_core.experiments.jobs import Job
from recirc_core.experiments.lab import Lab
from recirc_core.models.families import build_stack
from recirc_core.models.loading import load_stock
from recirc_core.models.model import Model
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Assessment, LossCurve, Recipe
from recirc_core.settings import Recirculation
from recirc_core.store import Store


def train_mixer(
    lab: Lab, design: Design, recipe: Recipe, lessons: Lessons, economy: Economy, folder: Path
) -> Job[TrainedMixer]:
    """If the folder already holds this very mixer, it is only judged again."""
    training = Training(lab, design, recipe, lessons)
    snapshots = Snapshots(folder, training.learner, training.run)
    if (folder / CARD).exists():
        old = load_mixer(folder)
        old_design = Design(old.source, old.destination, old.variant, old.start)
        if run_of(old_design, old.recipe, old.base_digest, old.data) != training.run:
            raise InputError(f"{folder} already holds another mixer. Choose a new folder, or delete that one.")
        mixer = yield from judge(lab, old.model_copy(update={"data": lessons.data()}), lessons)
    else:
        snapshots.restore()
        yield from snapshots.keeping(training.learn(lab, economy))
        mixer = yield from training.conclude(lab)
    if team.leads():
        save_mixer(mixer, folder)
        snapshots.discard()
    return mixer


def mixer_so_far(lab: Lab, design: Design, recipe: Recipe, lessons: Lessons, folder: Path) -> Job[TrainedMixer]:
    """Judge a stopped run as it stands. It can still go on afterwards."""
    training = Training(lab, design, recipe, lessons)
    Snapshots(folder, training.learner, training.run).restore()
    if not training.learner.steps:
        raise InputError("Nothing has been trained yet.")
    return (yield from training.conclude(lab))


def fine_tune(
    lab: Lab, setting: Recirculation, recipe: Recipe, lessons: Lessons, economy: Economy, folder: Path
) -> Job[tuple[LossCurve, tuple[Assessment, ...]]]:
    """Train every weight of a copy of the model, under a fixed setting. Only the figures are kept."""
    checkpoint, feedback = lab.model.checkpoint, lab.model.feedback(setting)
    assert feedback is not None
    stock = load_stock(checkpoint, lab.model.stack.device, torch.float32)
    stack = build_stack(stock)
    # The head itself and not slices of it, so that weights that are tied to the embedding stay so.
    stack = replace(stack, readout=replace(stack.readout, projections=[stock.get_output_embeddings()]))
    weights = torch.nn.ModuleList([stack.embed, *stack.blocks, stack.readout.norm, *stack.readout.projections])
    learner = Learner(weights.requires_grad_(), recipe)
    snapshots = Snapshots(folder, learner, run_of(setting, recipe, checkpoint.digest, lessons.data()))
    snapshots.restore()
    yield from snapshots.keeping(learner.learn(stack, feedback, lessons.samples, economy))
    # With no cache, whose keys would take these weights for the checkpoint's.
    tuned = Lab(Model(checkpoint, stack, stock.config, stock.generation_config), Store(None))
    weights.requires_grad_(False)
    assessments = yield from assess(lab, setting, lessons.exams, tuned)
    if team.leads():
        snapshots.discard()
    return learner.curve, assessments
