"""The owner's mixers: those in RECIRC_MIXERS, those saved under RECIRC_HOME, and those that ship."""

import logging
import os
from pathlib import Path

from recirc_core.adaptive.storage import CARD, load_mixer
from recirc_core.errors import InputError
from recirc_core.locations import bundled, home
from recirc_core.models.checkpoints import fetch
from recirc_core.models.trained import TrainedMixer

_log = logging.getLogger(__name__)


def owners_mixers() -> list[TrainedMixer]:
    named = [name.strip() for name in os.environ.get("RECIRC_MIXERS", "").split(",") if name.strip()]
    folders = (home() / "mixers", bundled("presets") / "mixers")
    found = [str(card.parent) for folder in folders for card in sorted(folder.glob(f"*/{CARD}"))]
    mixers = []
    for name in named + found:
        try:
            mixers.append(load_mixer(name))
        except InputError as error:
            _log.warning("Leaving out the mixer %s: %s", name, error)
    return mixers


def suits(mixer: TrainedMixer, model: str) -> bool:
    """As far as can be told before a model is downloaded. Its weights are checked again when the mixer runs."""
    if Path(model).is_dir():
        return mixer.base_digest == fetch(model).digest
    return mixer.base.model.lower() == model.lower()


def training_allowed() -> bool:
    """Training takes minutes, which a public Space can't give to every visitor."""
    choice = os.environ.get("RECIRC_TRAINING", "").strip().lower()
    if choice not in ("", "on", "1", "true", "off", "0", "false"):
        raise InputError(f"RECIRC_TRAINING must be on or off, not {choice!r}.")
    return choice in ("on", "1", "true") if choice else "SPACE_ID" not in os.environ
