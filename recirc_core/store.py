"""The disk cache of scores. It holds only bytes, never unpickles, and is never the reason that a job fails."""

import hashlib
import json
import logging
import sqlite3
import zlib
from pathlib import Path
from typing import Any

import diskcache
import safetensors.torch
from diskcache.core import MODE_BINARY, MODE_RAW
from torch import Tensor

from recirc_core.locations import home

SIZE_LIMIT = 2**30
_FAULTS = (OSError, sqlite3.Error, diskcache.Timeout, zlib.error, safetensors.SafetensorError, TypeError)
_log = logging.getLogger(__name__)


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """diskcache unpickles any row that says it is a pickle (CVE-2025-69872). Here such a row is a miss."""

    def get(self, key: Any, raw: bool) -> Any:
        return super().get(key, raw) if raw else None

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        return super().fetch(mode, filename, value, read) if mode in (MODE_RAW, MODE_BINARY) else None


class Store:
    """Tensors by key. With no folder it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._cache: diskcache.Cache | None = None
        if folder is not None:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._cache = diskcache.Cache(folder, timeout=2, disk=_BytesOnly, size_limit=SIZE_LIMIT)
            except _FAULTS as error:
                _log.warning("Running without a cache: %s can't be used (%s). It is safe to delete.", folder, error)

    @classmethod
    def default(cls) -> "Store":
        return cls(home() / "cache")

    def get(self, key: object) -> dict[str, Tensor] | None:
        try:
            packed = None if self._cache is None else self._cache.get(_digest(key))
            return None if packed is None else safetensors.torch.load(zlib.decompress(packed))
        except _FAULTS as error:
            _log.warning("A cached score is damaged and will be computed again: %s", error)
            return None

    def put(self, key: object, tensors: dict[str, Tensor]) -> None:
        if self._cache is not None:
            try:
                # Compressed for the checksum, which turns a damaged value into a miss.
                self._cache.set(_digest(key), zlib.compress(safetensors.torch.save(tensors), 1))
            except _FAULTS as error:
                _log.warning("A score could not be cached: %s", error)


def _digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()
