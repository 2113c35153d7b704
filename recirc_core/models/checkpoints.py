"""Finding a checkpoint's files, in a folder or on the Hub, without ever fetching code.

Throughout, a `name` is either the path of a folder or the name of a repository on the Hub.
"""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import torch
import transformers
from huggingface_hub import hf_hub_download
from transformers import PreTrainedConfig

from recirc_core.errors import InputError, ModelUnavailable
from recirc_core.models import hub
from recirc_core.models.families import USE_THE_ORIGINAL, parse_config
from recirc_core.models.hub import ADAPTER_CONFIG, CONFIG, MAIN
from recirc_core.models.weight_files import (
    ADAPTER_WEIGHTS,
    PICKLED_WEIGHTS,
    SAFETENSORS,
    digests_of,
    read_first_rows,
    short_hash,
    weight_files,
)
from recirc_core.startup import collector_paused

_SMALL_FILES = ["*.json", "*.jinja", "tokenizer.model", "merges.txt"]
_TOKENIZER_FILES = {"tokenizer_config.json", "tokenizer.json"}
# This matches a template that is a string with something in it, or a list of named templates.
_TEMPLATE_IN_CONFIG = re.compile(r'"chat_template":\s*("[^"]|\[\s*\{)')


@dataclass(frozen=True)
class Checkpoint:
    """A model's files on disk.

    Attributes:
        name: The Hub name or the path by which the user knows it.
        folder: The folder that holds its config and weights.
        revision: The Hub's commit, or a fingerprint of the folder. With an adapter, it joins the
            adapter's revision and the base model's.
        adapter: The folder of a LoRA adapter for the weights in `folder`.
    """

    name: str
    folder: Path
    revision: str
    adapter: Path | None = None

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Two hashes that tell whether a mixer was trained on these weights. See `digests_of`."""
        files = weight_files(self.folder)
        if self.adapter:
            files += self.adapter.glob(ADAPTER_WEIGHTS)
        return digests_of(read_first_rows(files))

    def is_still(self, revision: str, when: float) -> bool:
        """Tell whether this folder holds the model that had that revision at that Unix time."""
        if revision.startswith("local-"):
            # Older versions stored this form. It can't be compared with today's, so the weights
            # count as the same if none has changed since then.
            return all(path.stat().st_ctime <= when for path in weight_files(self.folder))
        return revision == self.revision

    def has_tokenizer(self) -> bool:
        return self._tokenizer_folder() is not None

    def load_tokenizer(self) -> Any:
        """Load transformers' tokenizer, from the adapter if that has one."""
        folder = self._tokenizer_folder()
        if folder is None:
            raise InputError(f"The model {self.name} has no tokenizer.")
        # Gemma's vocabulary is a million objects, which the collector would search again and again.
        with collector_paused():
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not tokenizer.chat_template:
            tokenizer.chat_template = _processor_template(str(folder), MAIN)
        return tokenizer

    def _tokenizer_folder(self) -> Path | None:
        for folder in (self.adapter, self.folder):
            if folder and any(folder.glob("tokenizer*")):
                return folder
        return None


class _BaseModel(NamedTuple):
    """The model that an adapter was trained for."""

    name: str
    revision: str


def read_config(name: str, revision: str = MAIN) -> PreTrainedConfig:
    """Return a model's config, or refuse a model that is unavailable or unsupported.

    It answers within seconds and fetches no weights. For an adapter it gives the base's config.
    """
    try:
        base = _base_model_of(name, revision)
        if base is None:
            return _parse_config_file(name, revision)
        config = _parse_config_file(base.name, base.revision)
        config.dtype = torch.float32  # The adapter's small updates would round away in 16 bits.
        return config
    except ModelUnavailable:
        if _looks_like_gguf(name):
            raise InputError(
                f"GGUF files, which are for llama.cpp, are not supported. {USE_THE_ORIGINAL}"
            ) from None
        raise


def _parse_config_file(name: str, revision: str) -> PreTrainedConfig:
    config = _read_json(name, CONFIG, revision)
    if config is None:
        raise ModelUnavailable(f"The folder {name} holds no config.json, so it is not a model.")
    return parse_config(config)


def _looks_like_gguf(name: str) -> bool:
    if name.lower().endswith("gguf"):
        return True
    return Path(name).is_dir() and any(Path(name).glob("*.gguf"))


def _base_model_of(name: str, revision: str) -> _BaseModel | None:
    """Return the model that this adapter is for, or None if it is no adapter."""
    if _is_whole_model(name, revision):
        return None
    adapter = _read_json(name, ADAPTER_CONFIG, revision)
    if adapter is None:
        return None
    kind = adapter.get("peft_type")
    if kind != "LORA":
        raise InputError(
            f"{name} is an adapter of the kind {kind}, and only LoRA can be merged into its model."
        )
    base_name = adapter.get("base_model_name_or_path")
    if not isinstance(base_name, str) or not base_name:
        raise InputError(
            f"The {ADAPTER_CONFIG} of {name} doesn't name its model, under base_model_name_or_path."
        )
    return _BaseModel(base_name, adapter.get("revision") or MAIN)


def _is_whole_model(name: str, revision: str) -> bool:
    """Tell whether it has a model's config and, if it is a folder, a model's weights too."""
    if _find_file(name, CONFIG, revision) is None:
        return False
    return not Path(name).is_dir() or bool(weight_files(Path(name)))


def has_chat_template(name: str, revision: str = MAIN) -> bool:
    """Tell whether the model's tokenizer has a chat template, without loading either."""
    tokenizer_config = _read_text(name, "tokenizer_config.json", revision)
    if not tokenizer_config:
        base = _base_model_of(name, revision)
        if base:
            return has_chat_template(base.name, base.revision)
    return bool(
        _TEMPLATE_IN_CONFIG.search(tokenizer_config)
        or _read_text(name, "chat_template.jinja", revision)
        or _processor_template(name, revision)
    )


def _processor_template(name: str, revision: str) -> str | None:
    """Return the chat template that a multimodal checkpoint keeps in a JSON file.

    transformers reads that file only for a processor, and not for a tokenizer.
    """
    content = _read_json(name, "chat_template.json", revision) or {}
    template = content.get("chat_template")
    return template if isinstance(template, str) and template else None


def fetch(name: str, revision: str = MAIN) -> Checkpoint:
    """Return the checkpoint, and download it first if need be.

    A complete copy on disk is used as it is, so a model that has run once runs offline.
    """
    base = _base_model_of(name, revision)
    if base is None:
        return _fetch_whole_model(name, revision)
    adapter = _fetch_files(name, revision, ADAPTER_WEIGHTS)
    model = _fetch_whole_model(base.name, base.revision)
    both_revisions = f"{adapter.revision}+{model.revision}"
    return replace(model, name=name, revision=both_revisions, adapter=adapter.folder)


def _fetch_whole_model(name: str, revision: str) -> Checkpoint:
    """Fetch the weights as safetensors, or in the pickled form if that is all there is."""
    checkpoint = _fetch_files(name, revision, SAFETENSORS)
    if any(checkpoint.folder.glob(SAFETENSORS)):
        return checkpoint
    return _fetch_files(name, revision, PICKLED_WEIGHTS)


def _fetch_files(name: str, revision: str, weights_pattern: str) -> Checkpoint:
    if Path(name).is_dir():
        return Checkpoint(name, Path(name), _fingerprint(Path(name), weights_pattern))
    folder = on_disk(name, revision)
    if folder is None:
        # The weights come last. Otherwise a download that broke off could pass for complete in
        # `on_disk`, and lack a file that not every model has, such as the chat template.
        hub.download_snapshot(name, _SMALL_FILES, revision)
        folder = hub.download_snapshot(name, [weights_pattern, *_SMALL_FILES], revision)
    return Checkpoint(name, folder, revision=folder.name)


def on_disk(name: str, revision: str = MAIN) -> Path | None:
    """Return the model's folder if it is local or is complete in the cache. The Hub isn't asked."""
    if name and Path(name).is_dir():
        return Path(name)
    try:
        config = hf_hub_download(name, CONFIG, revision=revision, local_files_only=True)
        folder = Path(config).parent
        return folder if _is_complete(folder) else None
    except (OSError, ValueError):
        return None


def _is_complete(folder: Path) -> bool:
    """Tell whether a snapshot holds the tokenizer, and all the weights in either format."""
    for weights_file in ("model.safetensors", "pytorch_model.bin"):
        needed = _shards_of(folder, weights_file) | _TOKENIZER_FILES
        if all((folder / file).exists() for file in needed):
            return True
    return False


def _shards_of(folder: Path, weights_file: str) -> set[str]:
    """Return the names of the files into which the weights are split, or of their only file."""
    index = folder / f"{weights_file}.index.json"
    if not index.exists():
        return {weights_file}
    return set(json.loads(index.read_text())["weight_map"].values())


def _find_file(name: str, file: str, revision: str) -> Path | None:
    """Return the path of a model's file, downloaded if need be, or None if there is none."""
    folder = on_disk(name, revision)
    if folder is None:
        return hub.download_file(name, file, revision)
    path = folder / file
    return path if path.exists() else None


def _read_text(name: str, file: str, revision: str) -> str:
    path = _find_file(name, file, revision)
    return path.read_text(encoding="utf-8") if path else ""


def _read_json(name: str, file: str, revision: str) -> dict[str, Any] | None:
    path = _find_file(name, file, revision)
    if path is None:
        return None
    try:
        content = json.loads(path.read_text(encoding="utf-8"), object_hook=_special_float)
    except (OSError, ValueError) as error:
        raise InputError(f"The {file} of {name} can't be read: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"The {file} of {name} is not a model's configuration.")
    return content


def _special_float(fields: dict[str, Any]) -> object:
    """transformers writes infinity as an object, since JSON has no such number."""
    return float(fields["__float__"]) if fields.keys() == {"__float__"} else fields


def _fingerprint(folder: Path, weights_pattern: str) -> str:
    """Return a revision for a local folder, which changes whenever its model does.

    Weights count by their time of change. Small files count by their content, so that saving one
    unchanged changes nothing.
    """
    # An adapter that lies beside whole weights counts too, since transformers applies it.
    weights = {*folder.glob(weights_pattern), *folder.glob(ADAPTER_WEIGHTS)}
    small_files = {path for pattern in _SMALL_FILES for path in folder.glob(pattern)}
    listing = []
    for path in sorted(weights | small_files):
        version = path.stat().st_mtime_ns if path in weights else crc32(path.read_bytes())
        listing.append((path.name, path.stat().st_size, version))
    return f"folder-{short_hash(repr(listing))}"
