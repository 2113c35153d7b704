"""A Space's repository: the app, and what its owner has prepared, since a Space's disk doesn't last."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from recirc_core.paths import bundled, home
from recirc_core.storage import TrainedMixer, save_mixer
from recirc_core.storage.presets import PREPARED, SAVED, TOURS, file_name

_ABOUT = "\n# Recirculation Explorer\n\nTry recirculation (arXiv:2608.17981) on a frozen transformer.\n"


def gather(folder: Path, models: Sequence[str], mixers: Sequence[TrainedMixer]) -> list[str]:
    ignored = shutil.ignore_patterns("__pycache__", "bundled")
    shutil.copytree(Path(__file__).parents[1], folder / "recirc_core", ignore=ignored)
    for name in ("assets", "presets"):
        shutil.copytree(bundled(name), folder / name, ignore=shutil.ignore_patterns("mixers"))
    for name in ("app.py", "requirements.txt", "LICENSE"):
        shutil.copy(bundled(name), folder / name)
    front_matter = bundled("README.md").read_text(encoding="utf-8").split("---\n")[1]
    (folder / "README.md").write_text(f"---\n{front_matter}---\n{_ABOUT}", encoding="utf-8")
    # Apart from the shipped presets, so that a later deployment from another machine can't put those in their place.
    for kind in (SAVED, PREPARED, f"{PREPARED}/{TOURS}"):
        (folder / "presets" / kind).mkdir(exist_ok=True)
        for model in models:
            if (path := home() / kind / file_name(model)).exists():
                shutil.copy(path, folder / "presets" / kind)
    for mixer in mixers:
        save_mixer(mixer, folder / "presets" / "mixers" / mixer.digest[:12])
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
