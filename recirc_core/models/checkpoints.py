"""Finding a checkpoint's files, in a folder or on the Hub, without ever fetching code."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zlib import crc32

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from transformers import PreTrainedConfig

from recirc_core.errors import InputError, ModelUnavailable
from recirc_core.models import hub
from recirc_core.models.families import parse_config

WEIGHT_FILES = "model*.safetensors"
_BUFFERS = (".attention.bias", ".masked_bias", ".inv_freq")
FILE_PATTERNS = [WEIGHT_FILES, "*.json", "*.jinja", "tokenizer.model", "merges.txt"]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str  # the Hub's commit, or a fingerprint of the folder

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Names for the weights, from a sample of each, so the same for any copy of them in either dtype.

        The first leaves out buffers, which a copy may drop. The second is what version 1 mixers may hold instead.
        """
        samples = {}
        for path in self.folder.glob(WEIGHT_FILES):
            with safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118 (it is no dictionary)
                    if (weight := file.get_slice(name)).get_shape():
                        samples[name] = weight[:1].to(torch.bfloat16).flatten().view(torch.int16).tolist()
        weights = {name: sample for name, sample in samples.items() if not name.endswith(_BUFFERS)}
        return _short_hash(json.dumps(weights, sort_keys=True)), _short_hash(json.dumps(samples, sort_keys=True))

    def stored_dtype(self) -> torch.dtype:
        """A 16-bit type if all weights are in it, and otherwise float32. What the config says may be wrong."""
        found = set()
        for path in self.folder.glob(WEIGHT_FILES):
            with safe_open(path, "pt") as file:
                names = [name for name in file.keys() if not name.endswith(_BUFFERS)]  # noqa: SIM118
                found |= {file.get_slice(name).get_dtype() for name in names}
        return torch.bfloat16 if found == {"BF16"} else torch.float16 if found == {"F16"} else torch.float32

    def is_still(self, revision: str, when: float) -> bool:
        """Whether this folder holds the model that had that revision at that time."""
        if revision.startswith("local-"):  # It hashed every file's time, and so can't be compared.
            return all(path.stat().st_ctime <= when for path in self.folder.glob(WEIGHT_FILES))
        return revision == self.revision


def read_config(name: str) -> PreTrainedConfig:
    """The config of a model that can be had and is supported. It answers within seconds and fetches no weights."""
    if (path := _file(name, "config.json")) is None:
        raise ModelUnavailable(f"The folder {name} holds no config.json, so it is not a model.")
    try:
        config = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"The config.json of {name} can't be read: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"The config.json of {name} is not a model's configuration.")
    return parse_config(config)


def has_chat_template(name: str) -> bool:
    """What the tokenizer will say, known before the model is loaded."""

    def read(file: str) -> str:
        path = _file(name, file)
        return path.read_text(encoding="utf-8") if path else ""

    return bool(re.search(r'"chat_template":\s*["\[]', read("tokenizer_config.json")) or read("chat_template.jinja"))


def fetch(name: str) -> Checkpoint:
    """A complete copy on disk is used as it is, so a model that has run once runs offline."""
    if Path(name).is_dir():
        return Checkpoint(name, Path(name), _fingerprint(Path(name)))
    folder = on_disk(name) or hub.download_snapshot(name, FILE_PATTERNS)
    return Checkpoint(name, folder, folder.name)


def on_disk(name: str) -> Path | None:
    if name and Path(name).is_dir():
        return Path(name)
    try:
        folder = Path(hf_hub_download(name, "config.json", local_files_only=True)).parent
        index = folder / "model.safetensors.index.json"
        weights = json.loads(index.read_text())["weight_map"].values() if index.exists() else ["model.safetensors"]
    except (OSError, ValueError):
        return None
    needed = {*weights, "tokenizer_config.json", "tokenizer.json"}
    return folder if all((folder / file).exists() for file in needed) else None


def _file(name: str, file: str) -> Path | None:
    if folder := on_disk(name):
        return folder / file if (folder / file).exists() else None
    return hub.download_file(name, file)


def _fingerprint(folder: Path) -> str:
    """Small files count by their content, so that saving one unchanged changes nothing."""
    listing = []
    for path in sorted(path for pattern in FILE_PATTERNS for path in folder.glob(pattern)):
        mark = path.stat().st_mtime_ns if path.match(WEIGHT_FILES) else crc32(path.read_bytes())
        listing.append((path.name, path.stat().st_size, mark))
    return f"folder-{_short_hash(repr(listing))}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
