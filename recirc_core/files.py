"""Reading and writing the versioned JSON formats."""

import json
import os
import tempfile
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from recirc_core.errors import InputError
from recirc_core.records import Preset, Run

Stored = TypeVar("Stored", Run, Preset)


def read_record(path: Path, kind: type[Stored]) -> Stored:
    expected, newest = kind.model_fields["format"].default, kind.model_fields["version"].default
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path.name} can't be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}.") from error
    if not isinstance(data, dict) or data.get("format") != expected:
        raise InputError(f"{path.name} is not a saved {kind.__name__.lower()}: its format is not {expected!r}.")
    if isinstance(data.get("version"), int) and data["version"] > newest:
        raise InputError(f"{path.name} has format version {data['version']}, from a newer release. Please upgrade.")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path.name} is damaged: {first_problem(error)}.") from error


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}"


def write_atomically(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with (draft := Path(scratch) / "draft").open("w", encoding="utf-8", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}.") from error
