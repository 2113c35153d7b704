"""From a command's options to its model and its setting."""

import io
import os
import sys
from dataclasses import replace

from accelerate import PartialState

from recirc_core.adaptive.storage import load_mixer
from recirc_core.cli.terminal import warn
from recirc_core.errors import InputError
from recirc_core.experiments.lab import Lab
from recirc_core.models import hardware
from recirc_core.models.checkpoints import fetch
from recirc_core.models.loading import load
from recirc_core.models.trained import TrainedMixer
from recirc_core.serving.offer import Card, opening_card
from recirc_core.settings import PAPER_ALPHA, Recirculation, check_layers, parse_beta
from recirc_core.store import Store


def at_any_pair(alpha: float, beta: str | None, ramp: int | None) -> Recirculation:
    return Recirculation(1, 0, alpha, parse_beta(beta or "1"), ramp or 0)


def choose_model(name: str | None) -> Card:
    card, notice = opening_card([] if name is None else [name])
    warn([notice] if notice else [])
    return card


def open_lab(card: Card, device: str, dtype: str) -> Lab:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:  # under `accelerate launch`
        processes = PartialState(cpu=hardware.choose_device(device).type == "cpu")
        device = "cpu" if processes.device.type == "cpu" else str(processes.device)
        if not processes.is_main_process:
            sys.stdout = io.StringIO()  # All get the whole result, and one prints it.
    warn([f"Loading {card.name}"])
    return Lab(load(card.name, device, dtype), Store.default())


def choose_setting(
    card: Card, source: int | None, destination: int | None, alpha: float | None, beta: str | None, ramp: int | None
) -> Recirculation:
    if source is not None and destination is not None:
        setting = Recirculation(source, destination, PAPER_ALPHA)
    elif source is None and destination is None:
        setting = card.settings[0].setting
    else:
        raise InputError("Give both --source and --destination, or neither to use the model's preset.")
    check_layers(setting, card.layers)
    return replace(
        setting,
        alpha=setting.alpha if alpha is None else alpha,
        beta=setting.beta if beta is None else parse_beta(beta),
        ramp=setting.ramp if ramp is None else ramp,
    )


def choose_model_and_setting(
    model: str | None,
    mixer: str | None,
    source: int | None,
    destination: int | None,
    alpha: float | None,
    beta: str | None,
    ramp: int | None,
) -> tuple[Card, Recirculation | TrainedMixer]:
    """A mixer knows its base model, and so needs no --model."""
    if mixer is None:
        card = choose_model(model)
        return card, choose_setting(card, source, destination, alpha, beta, ramp)
    if any(option is not None for option in (source, destination, alpha, beta, ramp)):
        raise InputError("A mixer has its own layers and strength: give either --mixer or a setting, not both.")
    trained = load_mixer(mixer)
    card = choose_model(model or trained.base.model)
    trained.network_for(fetch(card.name))
    return card, trained
