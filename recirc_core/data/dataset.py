"""The one type for text that is scored or trained on, and how it is made from what users give."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from recirc_core.data.columns import TEXT_COLUMNS, NoSuchColumn, check_size, parse_rows
from recirc_core.data.reader import MAX_FILE_BYTES, MAX_FILE_MEGABYTES, PROSE, TextFile, clean, name_of
from recirc_core.errors import InputError
from recirc_core.paths import bundled

_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
PASTED = "your text"
PROMPT_COLUMNS = ("prompt", "question", "instruction")
RESPONSE_COLUMNS = ("response", "answer", "completion", "output")


class Document(NamedTuple):
    text: str  # what the loss covers
    prompt: str | None = None


@dataclass(frozen=True)
class Dataset:
    name: str
    documents: Sequence[Document]
    sources: Sequence[str] = field(default=(), compare=False)  # the file of each document, if there are several

    @classmethod
    def of(cls, name: str, texts: Iterable[str]) -> "Dataset":
        return cls(name, list(map(Document, texts)))

    @property
    def texts(self) -> list[str]:
        return [document.text for document in self.documents]

    def name_as_read(self, read: Iterable[int]) -> str:
        """The name, which must not credit a file that none of these documents is from."""
        reached = {self.sources[number] for number in read if self.sources}
        unread = [source for source in dict.fromkeys(self.sources) if source not in reached]
        listed = ", ".join(unread) if len(unread) <= 3 else f"{len(unread)} of them"
        return f"{self.name} (nothing of {listed})" if unread else self.name


def joined(name: str, parts: Sequence[Dataset]) -> Dataset:
    documents = [document for part in parts for document in part.documents]
    return Dataset(name, documents, [part.name for part in parts for _ in part.documents])


def from_pasted(text: str) -> Dataset:
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"The text is too long: the limit is {MAX_FILE_MEGABYTES} MB.")
    return Dataset.of(PASTED, _tidied([text], "The text"))


def from_texts(texts: Sequence[str]) -> Dataset:
    """Each is a document."""
    return Dataset.of(PASTED, _tidied(texts, "The text"))


def from_files(files: Sequence[TextFile], column: str | None = None, pairs: bool = False) -> Dataset:
    """With `pairs`, a table with a prompt and a response column gives those, unless `column` names its text."""
    parts = []
    for file in files:
        found = _pairs(file) if pairs and not column and file.kind not in PROSE else None
        parts.append(Dataset(file.label, found or list(map(Document, texts_of(file, column)))))
    return joined(name_of(files), parts)


def texts_of(file: TextFile, column: str | None = None, sure: bool = False) -> list[str]:
    """Prose is one text, and so is each row of a table or of JSON lines."""
    if file.kind in PROSE or not file.text.strip():
        return _tidied([file.text], file.name)
    return _tidied(parse_rows(file, [column] if column else TEXT_COLUMNS).column(column, sure), file.name)


def prompts_of(file: TextFile, column: str | None = None) -> list[str]:
    """One for each row, or for each line of prose. A prompt can be one word, just as a header is."""
    if file.kind not in PROSE:
        return texts_of(file, column, sure=True)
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
