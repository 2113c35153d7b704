"""The user's text, pasted or in files, as a list of documents or of prompts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from recirc_core.data.columns import TEXT_COLUMNS, check_size, parse_rows
from recirc_core.data.reader import MAX_FILE_BYTES, MAX_FILE_MEGABYTES, PROSE, TextFile, clean, name_of, read_file
from recirc_core.errors import InputError
from recirc_core.locations import bundled

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


@dataclass(frozen=True)
class Corpus:
    name: str
    documents: Sequence[str]


def from_pasted(text: str) -> Corpus:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"The text is too long: the limit is {MAX_FILE_MEGABYTES} MB.")
    return Corpus("your text", _documents([text], "The text"))


def from_files(files: Sequence[TextFile], column: str | None = None) -> Corpus:
    return Corpus(name_of(files), [document for file in files for document in documents_of(file, column)])


def passages(part: Literal["tuning", "held-out"]) -> Corpus:
    paths = sorted((bundled("assets") / "passages" / part).glob("*.txt"))
    return Corpus(f"bundled {part} passages (model-written)", from_files(list(map(read_file, paths))).documents)


def documents_of(file: TextFile, column: str | None = None) -> list[str]:
    """Prose is one document, and so is each row of a table or of JSON lines."""
    if file.kind in PROSE or not file.text.strip():
        return _documents([file.text], file.name)
    return _documents(parse_rows(file, [column] if column else TEXT_COLUMNS).column(column), file.name)


def prompts_of(file: TextFile, column: str | None = None) -> list[str]:
    """One for each row, or for each line of prose."""
    if file.kind not in PROSE:
        return documents_of(file, column)
    check_size(file)
    return _documents(file.text.split("\n"), file.name)


def _documents(texts: list[str], source: str) -> list[str]:
    documents = [_LEADING_BLANK_LINES.sub("", clean(text)).rstrip() for text in texts if text.strip()]
    if not documents:
        raise InputError(f"{source} is empty.")
    return documents
