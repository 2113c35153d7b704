"""Where things are kept."""

import logging
import os
import tempfile
from pathlib import Path

IN_MEMORY = "/dev/shm"
_log = logging.getLogger(__name__)


def home() -> Path:
    """The folder for the cache and saved work."""
    return Path(os.environ.get("RECIRC_HOME") or "~/.recirc").expanduser()


def bundled(name: str) -> Path:
    """A top-level file or folder: inside the package when it is installed, and beside it in a checkout."""
    package = Path(__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / name


def ensure_temporary_folder() -> None:
    """On a full or read-only disk Python finds none, and then neither torch nor Gradio can be imported."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        if os.access(IN_MEMORY, os.W_OK):
            _log.warning("The disk is full or read-only, so temporary files go to %s.", IN_MEMORY)
            os.environ["TMPDIR"] = IN_MEMORY
