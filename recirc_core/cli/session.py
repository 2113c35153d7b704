"""What commands do around their experiment: choose the model and the setting, and show progress."""

import io
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import replace

from accelerate import PartialState
from tqdm import tqdm

from recirc_core.adaptive.storage import load_mixer
from recirc_core.engine.steps import Result, finish, relay
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Lab, Progress
from recirc_core.models import hardware
from recirc_core.models.checkpoints import fetch
from recirc_core.models.loading import load
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import LossCurve
from recirc_core.serving.offer import Card, Offer, card_for
from recirc_core.settings import PAPER_ALPHA, Recirculation, check_layers, parse_beta
from recirc_core.store import Store


def warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        print(sentence, file=sys.stderr)


def printable(text: str) -> str:
    """Text from a model or a file must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def at_any_pair(alpha: float, beta: str | None, ramp: int | None) -> Recirculation:
    return Recirculation(1, 0, alpha, parse_beta(beta or "1"), ramp or 0)


def choose_model(name: str | None) -> Card:
    if name is not None:
        return card_for(name)
    offer = Offer.from_owner([])
    warn([offer.notice] if offer.notice else [])
    return offer.default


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


def with_progress(job: Job[Result]) -> Result:
    layout = "{desc} {percentage:3.0f}% |{bar}| {elapsed}<{remaining}"
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(total=1, bar_format=layout, delay=1, mininterval=interval, miniters=0, smoothing=0, leave=False) as bar:

        def show(progress: Progress) -> None:
            curve = progress.so_far if isinstance(progress.so_far, LossCurve) else LossCurve()
            losses = f", loss {curve.trained[-1]:.3f} (plain {curve.plain[-1]:.3f})" if curve.trained else ""
            bar.set_description_str(progress.label + losses, refresh=False)
            if (progress.fraction or 0) < bar.n - 0.5:  # a new stage
                bar.reset()
            bar.update((progress.fraction or 0) - bar.n)

        return finish(relay(job, show))
