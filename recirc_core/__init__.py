"""Recirculation (arXiv:2608.17981) for frozen transformers. The names in `__all__` are the public interface."""

from recirc_core.models.loading import load
from recirc_core.settings import Recirculation

__all__ = ["Recirculation", "load"]
