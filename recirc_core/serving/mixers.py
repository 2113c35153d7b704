"""The owner's mixers: those in RECIRC_MIXERS, those saved under RECIRC_HOME, and those that ship."""

import logging
from functools import lru_cache

from safetensors import SafetensorError

from recirc_core.adaptive.storage import CARD, load_mixer
from recirc_core.errors import InputError
from recirc_core.locations import bundled, home
from recirc_core.models.checkpoints import Checkpoint, fetch, on_disk
from recirc_core.models.trained import TrainedMixer
from recirc_core.serving import owner

_log = logging.getLogger(__name__)


def owners_mixers() -> list[TrainedMixer]:
    named = owner.names("RECIRC_MIXERS")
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
    """By name until the model is downloaded. Its weights are checked again when the mixer runs."""
    return mixer.base_digest == _digest(fetch(model)) if on_disk(model) else mixer.base.model.lower() == model.lower()


@lru_cache(32)
def _digest(checkpoint: Checkpoint) -> str | None:
    try:
        return checkpoint.digest
    except (OSError, SafetensorError):  # Loading the model will say what is wrong with it.
        return None
