import os
from pathlib import Path


def home() -> Path:
    """The folder for the cache and saved work."""
    return Path(os.environ.get("RECIRC_HOME") or "~/.recirc").expanduser()


def bundled(name: str) -> Path:
    """A top-level file or folder: inside the package when it is installed, and beside it in a checkout."""
    package = Path(__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / name
