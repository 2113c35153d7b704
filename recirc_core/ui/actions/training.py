"""Training a mixer on the page. Its checkpoints are on the server's disk, so that it can go on after a restart."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import time

from recirc_core.data import HELD_OUT_PASSAGES, TUNING_PASSAGES, split_for_training
from recirc_core.errors import InputError
from recirc_core.experiments.train import TrainJob
from recirc_core.jobs import Job, Progress, relay
from recirc_core.paths import home
from recirc_core.serving.config import server_config
from recirc_core.serving.service import Service
from recirc_core.storage import LossCurve
from recirc_core.storage.files import check_writable
from recirc_core.storage.history import Training
from recirc_core.storage.schemas import TrainConfig
from recirc_core.training.config import MixerConfig, train_config
from recirc_core.ui.actions.choices import Choices
from recirc_core.ui.actions.plan import JobRequest, Plan, planned
from recirc_core.ui.actions.texts import BUNDLED, own_dataset

UNFINISHED_KEPT, UNFINISHED_KEPT_SECONDS = 20, 24 * 3600
_BEGAN_AGAIN = "The server no longer had the earlier steps, so the training began again."


def configs(choices: Choices) -> tuple[MixerConfig, TrainConfig]:
    options = {"steps": choices["steps"], "window": choices["window"], "bos": bool(choices["bos"])}
    return MixerConfig(*choices.pair(), choices["variant"]), train_config(choices["variant"], **options)


def train(choices: Choices, asked: JobRequest) -> Plan:
    if not server_config().training:
        raise InputError("The owner has switched training off here.")
    method, config = configs(choices)
    dataset, unseen = TUNING_PASSAGES, HELD_OUT_PASSAGES
    if choices["train_text"] != BUNDLED:
        dataset, unseen = split_for_training(own_dataset(choices, pairs=True))
    job = _training(choices.service, TrainJob(choices.info().name, method, config, dataset, unseen), asked)
    return planned(choices, "Training", f"{method.source}→{method.destination}", dataset, job)


def _training(service: Service, training: TrainJob, asked: JobRequest) -> Job[Training]:
    folder = home() / "training" / hashlib.sha256(f"{asked.visitor} {asked.id}".encode()).hexdigest()
    notes = (_BEGAN_AGAIN,) if asked.resumes and not folder.exists() else ()
    if notes and asked.end_here:
        raise InputError("The server no longer has the steps of that training. Train again.")
    check_writable(folder)
    _remove_old(folder.parent, sparing=folder)
    so_far = Training(steps=training.config.steps, curve=LossCurve(), warnings=notes)

    def report(progress: Progress) -> Progress:
        nonlocal so_far
        if progress.so_far and progress.so_far != so_far.curve:
            so_far = so_far.model_copy(update={"curve": progress.so_far})
        return replace(progress, so_far=so_far if so_far.curve.trained else None)

    spec = partial(training.run, folder=folder, end_here=asked.end_here)
    mixer, warnings = yield from relay(service.run(training.model, spec), report)
    shutil.rmtree(folder, ignore_errors=True)
    return Training.of(mixer, [*notes, *warnings])


def _remove_old(parent: Path, sparing: Path) -> None:
    with suppress(OSError):  # Another training may be doing the same.
        folders = sorted(((each.stat().st_mtime, each) for each in parent.iterdir() if each != sparing), reverse=True)
        for rank, (changed, folder) in enumerate(folders):
            if rank >= UNFINISHED_KEPT or time() - changed > UNFINISHED_KEPT_SECONDS:
                shutil.rmtree(folder)
