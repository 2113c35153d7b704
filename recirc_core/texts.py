"""The user's text, pasted or in files, as a list of documents."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from recirc_core.columns import (
    NoSuchColumn,
    json_column,
    json_objects,
    table_column,
)
from recirc_core.errors import InputError
from recirc_core.locations import bundled

MAX_FILE_MEGABYTES = 20
MAX_FILE_BYTES = MAX_FILE_MEGABYTES * 2**20
PROSE = (".txt", ".md")
EXTENSIONS = (*PROSE, ".jsonl", ".csv", ".tsv")
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


@dataclass(frozen=True)
class Corpus:
    name: str
    documents: Sequence[str]


def clean(text: str) -> str:
    """One kind of line ending, and no half of a surrogate pair, which tokenizers refuse."""
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return whole.replace("\r\n", "\n").replace("\r", "\n")


def from_pasted(text: str) -> Corpus:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"The text is too long: the limit is {MAX_FILE_MEGABYTES} MB.")
    return Corpus("your text", _documents([text], "The text"))


def from_files(paths: Sequence[Path], column: str | None = None) -> Corpus:
    """A text file is one document, and so is each row of a table or of JSON lines."""
    return Corpus(name_of(paths), [document for path in paths for document in _read(path, column)])


def name_of(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths) if len(paths) <= 3 else f"{len(paths)} files"


def passages(part: Literal["tuning", "held-out"]) -> Corpus:
    paths = sorted((bundled("assets") / "passages" / part).glob("*.txt"))
    return Corpus(f"bundled {part} passages (model-written)", from_files(paths).documents)


def json_lines(path: Path) -> list[dict[str, Any]]:
    if not (rows := json_objects(_decode(path), path.name)):
        raise InputError(f"{path.name} is empty.")
    return list(rows.values())


def find_column(path: Path, names: Sequence[str]) -> list[str] | None:
    """Every row's cell, blank or not, in the first of these columns that the file has."""
    if path.suffix.lower() not in PROSE:
        for name in names:
            with suppress(NoSuchColumn):
                return _cells(path, name)
    return None


def _read(path: Path, column: str | None) -> list[str]:
    return _documents(_cells(path, column), path.name)


def _cells(path: Path, column: str | None) -> list[str]:
    extension = path.suffix.lower()
    text = _decode(path)
    if extension not in EXTENSIONS:
        raise InputError(f"{path.name} is of a kind that can't be read. Use one of {', '.join(EXTENSIONS)}.")
    if extension in PROSE or not text.strip():
        return [text]
    read_rows = json_column if extension == ".jsonl" else table_column
    return read_rows(text, path.name, column)


def _documents(texts: list[str], source: str) -> list[str]:
    documents = [_LEADING_BLANK_LINES.sub("", clean(text)).rstrip() for text in texts if text.strip()]
    if not documents:
        raise InputError(f"{source} is empty.")
    return documents


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path.name} can't be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is too large: the limit is {MAX_FILE_MEGABYTES} MB a file.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    if _CONTROL_CHARACTERS.search(text):
        raise InputError(f"{path.name} is a binary file, not text. If it is text, save it as UTF-8.")
    return clean(text)
