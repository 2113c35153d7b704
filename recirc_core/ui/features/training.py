"""Training a mixer. Its checkpoints are on the server's disk, so it can go on after a restart.

A mixer is a small network that picks the strength for each token. A `Variant` is one of its
designs.
"""

import base64
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import rmtree
from typing import get_args

import gradio as gr

from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES, Dataset
from recirc_core.data.splits import split_for_training
from recirc_core.errors import InputError
from recirc_core.experiments.train import TrainJob
from recirc_core.jobs import Job, Progress, relay
from recirc_core.present.labels import mixer_label
from recirc_core.present.tables import curve_table, to_csv
from recirc_core.results.history import Entry, EntryId, Training
from recirc_core.results.mixers import LossCurve, TrainConfig
from recirc_core.serving import training_folders
from recirc_core.serving.config import server_config
from recirc_core.serving.service import Service
from recirc_core.settings import Variant
from recirc_core.storage.files import read_bytes
from recirc_core.storage.mixers import finished_training, unzip_mixer
from recirc_core.training.config import MixerConfig, train_config
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, intro, menu, panel, token_count_menu
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.estimates import Estimate, button_update
from recirc_core.ui.feature import Feature, Section, Traits
from recirc_core.ui.plan import JobRequest, Plan, Visitor, plan_on_dataset
from recirc_core.ui.results.entries import content_id
from recirc_core.ui.texts import BUNDLED, OWN_TEXT_INPUT, own_dataset, text_chooser

_BEGAN_AGAIN = "The server no longer had the earlier steps, so the training began again."

VIEW = """
{% set mixer = result.mixer %}
{% if mixer %}
  {{ lead(leads.training(mixer)) }}
  {{ warnings(sentences.mixer_caveats(mixer)) }}
{% endif %}
{{ warnings(result.warnings) }}
{% if mixer %}
  {% set values = dict(values_of_setting(mixer), model=entry.label.model) %}
  {% set file = "mixer-{}-{}-{}.zip".format(mixer.source, mixer.destination, mixer.short_digest) %}
  <p class="actions">
    {{ set_button("Use this mixer", values, "small strong") }}
    <button class="small" data-save-mixer="{{ file }}">Download it (zip)</button>
  </p>
{% endif %}
{{ chart(training.loss_curve(result.curve, result.steps), "Training loss at each step") }}
"""
DETAILS = """
{% import "mixer.html" as mixers %}
{% set mixer = result.mixer %}
{% if mixer %}
  {{ mixers.trained(mixer) }}
  {% if mixer.held_out %}
    {{ chart(training.by_position(mixer.held_out[0]), "Change in perplexity by position") }}
  {% endif %}
{% endif %}
"""


def lay_out(form: Form) -> None:
    is_allowed = server_config().training
    intro(
        "Can the strength be learnt?",
        "A mixer is a small network that learns how much to loop back for each word, while the "
        "model stays as it is. It is judged on text that it never saw.",
    )
    if not is_allowed:
        html("mixer.training_off")
    form.start_button("train", "Train a mixer", visible=is_allowed, elem_classes="first-step")
    with gr.Column(visible=is_allowed), form.fold("train-options", "Which text, and for how long"):
        with gr.Row():
            text_chooser(form, "train_text", label="Train on")
            form.add("variant", _variant_menu())
            hint = "Each reads four windows."
            form.add("steps", menu([5, 15, 30, 60, 200], value=15, label="Steps", info=hint))
            hint = "The text that is read in one go. A gain seldom lasts beyond this length."
            windows = token_count_menu("Window", [64, 128, 512, 1024], value=128, info=hint)
            form.add("window", windows)
        html("mixer.about_training")
    panel("train")


def _variant_menu() -> gr.Dropdown:
    variants = get_args(Variant)[::-1]
    choices = [(variant.replace("-", " "), variant) for variant in variants]
    hint = "Conditional: by token. Vectors: by dimension. The first did best in the paper."
    return menu(choices, value=variants[0], label="Kind of mixer", info=hint)


def plan(controls: ControlValues, job_request: JobRequest) -> Plan:
    if not server_config().training:
        raise InputError("The owner has switched training off here.")
    mixer_config, config = _configs(controls)
    dataset, held_out = _datasets(controls)
    training = TrainJob(controls.model().name, mixer_config, config, dataset, held_out)
    job = _train(controls.service, training, job_request)
    loop = f"{mixer_config.source}→{mixer_config.destination}"
    labelled = plan_on_dataset(controls, job, dataset, title="Training", setting=loop)
    return replace(labelled, amend_entry=_with_mixer)


def _configs(controls: ControlValues) -> tuple[MixerConfig, TrainConfig]:
    options = {
        "steps": controls["steps"],
        "window": controls["window"],
        "bos": bool(controls["bos"]),
    }
    source, destination = controls.pair()
    # Using the new mixer must not make its own training out of date.
    controls.ignore("method", "mixer")
    variant = controls["variant"]
    return MixerConfig(source, destination, variant), train_config(variant, **options)


def _datasets(controls: ControlValues) -> tuple[Dataset, Dataset]:
    """Return the text to train on, and the text to test the mixer on."""
    if controls["train_text"] == BUNDLED:
        return TUNING_PASSAGES, HELD_OUT_PASSAGES
    return split_for_training(own_dataset(controls, pairs=True))


def _train(service: Service, training: TrainJob, job_request: JobRequest) -> Job[Training]:
    """Train in the job's folder, going on from any checkpoint there.

    The folder stays until the browser discards it, so that a finished mixer outlives a restart.
    """
    folder = training_folders.folder_of(job_request.visitor, job_request.id)
    has_lost_steps = job_request.resumes and not folder.exists()
    if has_lost_steps and job_request.end_here:
        raise InputError("The server no longer has the steps of that training. Train again.")
    notes = (_BEGAN_AGAIN,) if has_lost_steps else ()
    so_far = Training(steps=training.config.steps, curve=LossCurve(), warnings=notes)

    def with_partial_result(progress: Progress) -> Progress:
        """Wrap the loss curve in a record, which is a new one only when the curve has changed."""
        nonlocal so_far
        if progress.so_far and progress.so_far != so_far.curve:
            so_far = so_far.model_copy(update={"curve": progress.so_far})
        return replace(progress, so_far=so_far if so_far.curve.trained else None)

    spec = partial(training.run, folder=folder, end_here=job_request.end_here)
    with training_folders.using(folder):
        mixer, warnings = yield from relay(service.run(training.model, spec), with_partial_result)
    return finished_training(mixer, [*notes, *warnings])


def _with_mixer(entry: Entry, result: Training) -> Entry:
    """Name a finished training's entry after its mixer, and attach the mixer's zip file."""
    if result.mixer is None:
        return entry
    weights = base64.b64encode(result.weights).decode()
    return entry.model_copy(update={"label": mixer_label(result.mixer), "weights": weights})


def mixer_entry(path: Path) -> Entry:
    """Make an entry for a mixer that was saved as a zip file."""
    mixer = unzip_mixer(path)
    result = Training(steps=mixer.steps, curve=mixer.curve, mixer=mixer)
    return Entry(
        id=content_id(mixer.digest),
        kind="train",
        label=mixer_label(mixer),
        result=result.model_dump_json(),
        weights=base64.b64encode(read_bytes(path)).decode(),
    )


def discard(service: Service, login: str, visitor: Visitor, id: EntryId, name: str) -> None:
    """Delete a training's folder, once the browser has its mixer or the job was dismissed.

    `id` is the job's, and `name` is that of its last attempt, which is stopped first.
    """
    service.jobs.stop_and_wait((login, visitor), name)
    folder = training_folders.folder_of(visitor, id)
    # This queues on the computing thread, behind the checkpoint that a stopped training saves.
    service.run_between_turns(partial(rmtree, folder, ignore_errors=True))


def _estimate(controls: ControlValues) -> Estimate:
    layers = controls.model().layers
    mixer_config, config = _configs(controls)
    return Estimate(
        f"Train a mixer for {mixer_config.source}→{mixer_config.destination}",
        lambda speed: mixer_config.seconds(speed, layers, config),
    )


TRAINING = Feature(
    kind="train",
    title="Training",
    plan=plan,
    result=Training,
    view=VIEW,
    details=DETAILS,
    sections=[Section("Lab", lay_out, subtab="Train a mixer", position=40)],
    downloads={"Losses (CSV)": lambda result: ("losses.csv", to_csv(curve_table(result.curve)))},
    traits=Traits(keeps_checkpoints=True, script="training.js"),
    large_controls=OWN_TEXT_INPUT.large_controls,
    updates=lambda controls: {"start_train": button_update(controls, _estimate)},
    calls=[discard],
)
