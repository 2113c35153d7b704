"""Recirculation (arXiv:2608.17981) for frozen transformers. The names in `__all__` are the public interface."""

# ruff: noqa: E402
import os

from recirc_core.locations import ensure_temporary_folder

ensure_temporary_folder()

from recirc_core.models.loading import load
from recirc_core.models.model import Trained
from recirc_core.settings import Recirculation

__all__ = ["Recirculation", "load", "load_mixer"]


def load_mixer(name: str | os.PathLike[str]) -> Trained:
    """Load a trained mixer from a folder, a zip file or the Hub. It goes wherever a `Recirculation` does."""
    from recirc_core.adaptive import storage  # It needs pydantic, which the rest of this interface does without.

    return storage.load_mixer(name)
