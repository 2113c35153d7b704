"""Recirculation (arXiv:2608.17981) for frozen transformers. The names in `__all__` are the public interface.

torch is imported with the first call, so that a command can hear Ctrl-C before that.
"""

import os
from typing import TYPE_CHECKING

from recirc_core.paths import ensure_temporary_folder
from recirc_core.settings import Loops, Recirculation, Setting, path_or_name

if TYPE_CHECKING:
    from recirc_core.models.model import Model

__all__ = ["Loops", "Recirculation", "load", "load_mixer"]

ensure_temporary_folder()


def load(name: str | os.PathLike[str], device: str = "auto", dtype: str = "auto") -> "Model":
    """Load a model by its Hub name or from a folder.

    `device="auto"` takes CUDA, then Apple's MPS, then the CPU. `dtype="auto"` takes float32 if that leaves room to
    work in, and bfloat16 otherwise. With `device="auto"`, a model that is too large for one GPU is spread over all.
    """
    from recirc_core.models import loading

    return loading.load(path_or_name("model", name), device, dtype)


def load_mixer(name: str | os.PathLike[str]) -> Setting:
    """Load a trained mixer from a folder, a zip file or the Hub. It goes wherever a `Recirculation` does."""
    from recirc_core.storage import mixers

    return mixers.load_mixer(path_or_name("mixer", name))
