"""The one type for text that is scored or trained on, and how it is made from what users give."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from recirc_core.data.columns import TEXT_COLUMNS, NoSuchColumn, check_size, parse_rows
from recirc_core.data.reader import MAX_FILE_BYTES, MAX_FILE_MEGABYTES, PROSE, TextFile, clean, name_of
from recirc_core.errors import InputError
from recirc_core.paths import bundled

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
PROMPT_COLUMNS = ("prompt", "question", "instruction")
RESPONSE_COLUMNS = ("response", "answer", "completion", "output")


class Document(NamedTuple):
    text: str  # what the loss covers
    prompt: str | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    documents: Sequence[Document]

    @classmethod
    def of(cls, name: str, texts: Iterable[str]) -> "Dataset":
        return cls(name, list(map(Document, texts)))

    @property
    def texts(self) -> list[str]:
        return [document.text for document in self.documents]


def from_pasted(text: str) -> Dataset:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"The text is too long: the limit is {MAX_FILE_MEGABYTES} MB.")
    return Dataset.of("your text", _tidied([text], "The text"))


def from_files(files: Sequence[TextFile], column: str | None = None, pairs: bool = False) -> Dataset:
    """With `pairs`, a table with a prompt and a response column gives those, unless `column` names its text."""
    documents: list[Document] = []
    for file in files:
        found = _pairs(file) if pairs and not column and file.kind not in PROSE else None
        documents += found or map(Document, texts_of(file, column))
    return Dataset(name_of(files), documents)


def texts_of(file: TextFile, column: str | None = None) -> list[str]:
    """Prose is one text, and so is each row of a table or of JSON lines."""
    if file.kind in PROSE or not file.text.strip():
        return _tidied([file.text], file.name)
    return _tidied(parse_rows(file, [column] if column else TEXT_COLUMNS).column(column), file.name)


def prompts_of(file: TextFile, column: str | None = None) -> list[str]:
    """One for each row, or for each line of prose."""
    if file.kind not in PROSE:
        return texts_of(file, column)
    check_size(file)
    return _tidied(file.text.split("\n"), file.name)


def _pairs(file: TextFile) -> list[Document] | None:
    rows = parse_rows(file, [*PROMPT_COLUMNS, "text"])

    def find(*names: str) -> list[str] | None:
        for name in names:
            with suppress(NoSuchColumn):
                return rows.column(name)
        return None

    if not (prompts := find(*PROMPT_COLUMNS)):
        return None
    if not (responses := find(*RESPONSE_COLUMNS)):
        if find("text"):
            return None
        raise InputError(
            f"{file.name} has prompts, but no column of words called {' or '.join(RESPONSE_COLUMNS)}. Rename the "
            "responses' column, or name a column to train on as plain text."
        )
    pairs, inputs = [], find("input") or [""] * len(prompts)
    for number, (prompt, given, response) in enumerate(zip(prompts, inputs, responses, strict=True), 1):
        if bool(prompt.strip()) != bool(response.strip()):
            raise InputError(f"Row {number} of {file.name} has no {'response' if prompt.strip() else 'prompt'}.")
        if prompt.strip():
            whole = f"{prompt}\n\n{given}" if given.strip() else prompt
            pairs.append(Document(clean(response).rstrip(), clean(whole)))
    return pairs


def _tidied(texts: Iterable[str], source: str) -> list[str]:
    if not (kept := [_LEADING_BLANK_LINES.sub("", clean(text)).rstrip() for text in texts if text.strip()]):
        raise InputError(f"{source} is empty.")
    return kept


def _passages(part: str) -> Dataset:
    texts = (path.read_text("utf-8") for path in sorted((bundled("assets") / "passages" / part).glob("*.txt")))
    return Dataset.of(f"bundled {part} passages (model-written)", _tidied(texts, part))


TUNING_PASSAGES, HELD_OUT_PASSAGES = _passages("tuning"), _passages("held-out")
