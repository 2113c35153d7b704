"""A checkpoint's weights on disk: safetensors, or else pickles, of which only tensors are read."""

import hashlib
import json
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

SAFETENSORS = "model*.safetensors"
PICKLED_WEIGHTS = "pytorch_model*.bin"
ADAPTER_WEIGHTS = "adapter_model.*"
# Reading a damaged or missing file of weights raises one of these.
READ_ERRORS = (OSError, EOFError, RuntimeError, SafetensorError, pickle.UnpicklingError)
# Some checkpoints store these masks and tables beside their weights, and some do not.
_BUFFER_SUFFIXES = (".attention.bias", ".attn.bias", ".masked_bias", ".inv_freq")

# A weight's name and its first row. That is a sample which is cheap to read from any checkpoint.
FirstRow = tuple[str, Tensor]


def weight_files(folder: Path) -> list[Path]:
    """Return the folder's safetensors files, or its pickled ones if it has none."""
    return sorted(folder.glob(SAFETENSORS)) or sorted(folder.glob(PICKLED_WEIGHTS))


def read_first_rows(paths: Iterable[Path]) -> Iterator[FirstRow]:
    """Yield the first row of every weight in these files. Scalars are left out."""
    for path in paths:
        if path.suffix == ".safetensors":
            yield from _first_rows_of_safetensors(path)
        else:
            yield from first_rows_of(torch.load(path, "cpu", weights_only=True))


def _first_rows_of_safetensors(path: Path) -> Iterator[FirstRow]:
    with safe_open(path, "pt") as file:
        names = file.keys()
        for name in names:
            weight = file.get_slice(name)
            if weight.get_shape():
                yield name, weight[:1]


def first_rows_of(weights: dict[str, Tensor]) -> Iterator[FirstRow]:
    """Yield the first row of every weight in a state dict.

    Of tied weights only the first counts, as in a safetensors file.
    """
    addresses_seen = set()
    for name, weight in weights.items():
        if weight.ndim and weight.data_ptr() not in addresses_seen:
            addresses_seen.add(weight.data_ptr())
            yield name, weight[:1].cpu()


def narrowest_dtype(rows: Iterable[FirstRow]) -> torch.dtype:
    """Return a 16-bit type if all the weights are stored in it, and otherwise float32."""
    dtypes = {row.dtype for name, row in rows if not _is_buffer(name)}
    if dtypes in ({torch.bfloat16}, {torch.float16}):
        return dtypes.pop()
    return torch.float32


def digests_of(rows: Iterable[FirstRow]) -> tuple[str, str]:
    """Return two hashes of the weights, which are the same in float32 and in bfloat16.

    The first leaves out buffers, which a copy may drop. The second includes them. A mixer's file
    of format version 1 may identify its model by that one.
    """
    with_buffers = {name: _bfloat16_bits(row) for name, row in rows}
    without_buffers = {name: bits for name, bits in with_buffers.items() if not _is_buffer(name)}
    return (
        short_hash(json.dumps(without_buffers, sort_keys=True)),
        short_hash(json.dumps(with_buffers, sort_keys=True)),
    )


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _bfloat16_bits(row: Tensor) -> list[int]:
    return row.to(torch.bfloat16).flatten().view(torch.int16).tolist()


def _is_buffer(name: str) -> bool:
    return name.endswith(_BUFFER_SUFFIXES)
