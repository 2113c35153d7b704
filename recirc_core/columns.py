"""Finding the column of text in a table or in JSON lines."""

import csv
import io
import json
import re
from typing import Any

from recirc_core.errors import InputError

TEXT_COLUMNS = ("text", "prompt")
_TITLE_ROWS = 10
_NO_DELIMITER = "\x1f"  # for a single column: text with this character has been refused as binary


class NoSuchColumn(InputError):
    pass


def json_objects(text: str, source: str) -> dict[int, dict[str, Any]]:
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


def json_column(text: str, source: str, column: str | None) -> list[str]:
    rows = json_objects(text, source)
    names = list(dict.fromkeys(name for row in rows.values() for name, value in row.items() if isinstance(value, str)))
    field = names[_choose_column(names, column, source)]
    for number, row in rows.items():
        if row and not isinstance(row.get(field, 0), str | None):
            raise InputError(f"Line {number} of {source} has no text under {field!r}.")
    return [row.get(field) or "" for row in rows.values()]


def table_column(text: str, source: str, column: str | None) -> list[str]:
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
    with_words = {index for row in rows for index, cell in enumerate(row) if any(map(str.isalpha, cell))}
    worded = [index for index, name in enumerate(names) if _plain(name) in wanted or index in with_words]
    chosen = worded[_choose_column([names[index] for index in worded], column, source)]
    return [row[chosen] if chosen < len(row) else "" for row in rows]


def _is_header(line: str, above: list[str], wanted: set[str]) -> bool:
    """Whether the line names the text column, and those above it are too thin to be anything but titles."""

    def cells(row: str) -> list[str]:
        return [_plain(cell) for cell in row.split(_delimiter(line)) if cell.strip()]

    return bool(wanted.intersection(cells(line))) and all(len(cells(row)) < max(len(cells(line)), 2) for row in above)


def _delimiter(header: str) -> str:
    unquoted = re.sub('"[^"]*"', "", header)
    return max(_NO_DELIMITER + "\t;,", key=unquoted.count)


def _parse(text: str, delimiter: str, source: str, quote: str | None = '"') -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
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
    raise NoSuchColumn(
        f"{source} {problem}. Name the column to use: {', '.join(repr(name[:40]) for name in names[:12])}."
    )


def _plain(name: str) -> str:
    return name.strip().strip('"').strip().lower()
