"""Whether a text was trained on, told from a small sketch: the lowest hashes of the training text's runs of tokens."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

# Stored mixers hold these hashes, so the run's length and the hash itself are part of their format.
RUN_TOKENS = 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
SKETCH_SIZE = 16_384


def sketch(windows: Iterable[Sequence[int]]) -> frozenset[int]:
    return frozenset(np.unique(_hashes(windows))[:SKETCH_SIZE].tolist())


def share_seen(seen: frozenset[int], windows: Iterable[Sequence[int]]) -> float:
    """The share of the windows' runs that were seen. A full sketch can speak for a random sample of them."""
    hashes = _hashes(windows if seen else [])
    if len(seen) >= SKETCH_SIZE:
        hashes = hashes[hashes <= max(seen)]
    return sum(each in seen for each in hashes.tolist()) / max(len(hashes), 1)


def _hashes(windows: Iterable[Sequence[int]]) -> NDArray[np.int64]:
    parts = [np.empty(0, np.uint64)]
    for window in windows:
        ids = np.asarray(window, np.uint64)
        hashes = np.zeros(max(len(ids) - RUN_TOKENS + 1, 0), np.uint64)
        for offset in range(RUN_TOKENS):
            hashes = (hashes + ids[offset : offset + len(hashes)]) * _MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
        parts.append(hashes)
    return np.concatenate(parts).view(np.int64)
