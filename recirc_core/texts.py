"""The user's text, pasted or in files, as a list of documents."""

import codecs
import csv
import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from recirc_core.errors import InputError
from recirc_core.locations import bundled

MAX_FILE_MEGABYTES = 20
MAX_FILE_BYTES = MAX_FILE_MEGABYTES * 2**20
PROSE = (".txt", ".md")
EXTENSIONS = (*PROSE, ".jsonl", ".csv", ".tsv")
TEXT_COLUMNS = ("text", "prompt")
_TITLE_ROWS = 10
_NO_DELIMITER = "\x1f"  # for a single column: text with this character has been refused as binary
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


class _NoSuchColumn(InputError):
    pass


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
    if not (rows := _json_objects(_decode(path), path.name)):
        raise InputError(f"{path.name} is empty.")
    return list(rows.values())


def find_column(path: Path, names: Sequence[str]) -> list[str] | None:
    """Every row's cell, blank or not, in the first of these columns that the file has."""
    if path.suffix.lower() not in PROSE:
        for name in names:
            with suppress(_NoSuchColumn):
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
    read_rows = _json_rows if extension == ".jsonl" else _table_rows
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


def _json_objects(text: str, source: str) -> dict[int, dict[str, Any]]:
    """By line number."""
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                row = json.loads(line)
                rows[number] = row if isinstance(row, dict) else {"text": row}
        except (ValueError, RecursionError):
            raise InputError(f"Line {number} of {source} is not valid JSON.") from None
    return rows


def _json_rows(text: str, source: str, column: str | None) -> list[str]:
    rows = _json_objects(text, source)
    names = list(dict.fromkeys(name for row in rows.values() for name, value in row.items() if isinstance(value, str)))
    field = names[_choose_column(names, column, source)]
    for number, row in rows.items():
        if row and not isinstance(row.get(field, 0), str | None):
            raise InputError(f"Line {number} of {source} has no text under {field!r}.")
    return [row.get(field) or "" for row in rows.values()]


def _table_rows(text: str, source: str, column: str | None) -> list[str]:
    wanted = {column.strip().lower()} if column else set(TEXT_COLUMNS)
    lines = [line for line in text.split("\n") if line.strip(" \t,;")][:_TITLE_ROWS]
    if not lines:
        return []
    header = next((line for index, line in enumerate(lines) if _is_header(line, lines[:index], wanted)), lines[0])
    names, *rows = _parse(text[f"\n{text}\n".index(f"\n{header}\n") :], _delimiter(header), source)
    if len(names) == 1 and " " in names[0].strip() and not column:
        return [row[0] for row in [names, *rows]]  # a bare list, with no header
    if longer := next((row for row in rows if any(cell.strip() for cell in row[len(names) :])), None):
        raise InputError(
            f"A row of {source} has more cells than the header. Put its text in quotes: {longer[0][:40]!r}"
        )
    columns = [[row[index] if index < len(row) else "" for row in rows] for index in range(len(names))]
    worded = [i for i, name in enumerate(names) if _plain(name) in wanted or any(map(str.isalpha, "".join(columns[i])))]
    return columns[worded[_choose_column([names[index] for index in worded], column, source)]]


def _is_header(line: str, above: list[str], wanted: set[str]) -> bool:
    """Whether the line names the text column, and those above it are too thin to be anything but titles."""

    def cells(row: str) -> list[str]:
        return [_plain(cell) for cell in row.split(_delimiter(line)) if cell.strip()]

    return bool(wanted.intersection(cells(line))) and all(len(cells(row)) < max(len(cells(line)), 2) for row in above)


def _delimiter(header: str) -> str:
    unquoted = re.sub('"[^"]*"', "", header)
    return max(_NO_DELIMITER + "\t;,", key=unquoted.count)


def _parse(text: str, delimiter: str, source: str, quote: str | None = '"') -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    try:
        return [row for row in reader if "".join(row).strip(" \t,;")]
    except csv.Error as error:
        if quote and delimiter in ("\t", _NO_DELIMITER):  # Such files are often written with no quoting at all.
            return _parse(text, delimiter, source, quote=None)
        raise InputError(f"Line {reader.line_num} of {source} has a stray or unclosed quote ({error}).") from None


def _choose_column(names: list[str], column: str | None, source: str) -> int:
    if not names:
        raise InputError(f"{source} has no column of text.")
    for wanted in [column] if column else TEXT_COLUMNS:
        matches = [index for index, name in enumerate(names) if _plain(name) == _plain(wanted)]
        if len(matches) == 1:
            return matches[0]
    if len(names) == 1 and not column:
        return 0
    problem = f"has no single column {column!r}" if column else "has several columns that could be the text"
    raise _NoSuchColumn(
        f"{source} {problem}. Name the column to use: {', '.join(repr(name[:40]) for name in names[:12])}."
    )


def _plain(name: str) -> str:
    return name.strip().strip('"').strip().lower()
