"""Finding columns in a table or in JSON lines."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

from recirc_core.data.reader import TABLES, TextFile
from recirc_core.errors import InputError

TEXT_COLUMNS = ("text", "prompt")
# A row or a cell costs far more time and memory than its few bytes.
MAX_LINES, MAX_CELLS = 500_000, 4_000_000
_TITLE_ROWS = 10
_USUAL_HEADERS = (*TEXT_COLUMNS, "question", "instruction", "input", "query", "message")
_BY_NUMBER = "If there is no header, give the column's number, from 1."
_NO_DELIMITER = "\x1f"  # for a single column: text with this character has been refused as binary
_COLUMN_NAME = re.compile(r"[!-~]*[\w)\]]|\w{1,10}")  # one word, and no sentence in a script without spaces


class NoSuchColumn(InputError):
    pass


class JsonLines:
    def __init__(self, file: TextFile) -> None:
        self.source, self.rows = file.name, dict[int, dict[str, Any]]()
        check_size(file, ",[{")
        for number, line in enumerate(file.text.split("\n"), 1):
            try:
                if line.strip():
                    row = json.loads(line)
                    self.rows[number] = row if isinstance(row, dict) else {"text": row}
            except (ValueError, RecursionError):
                advice = "Each line must hold one whole object."
                raise InputError(f"Line {number} of {file.name} is not valid JSON. {advice}") from None

    def column(self, name: str | None, sure: bool = False) -> list[str]:
        rows = self.rows
        names = list({key: None for row in rows.values() for key, value in row.items() if isinstance(value, str)})
        field = names[_choose_column(names, name, self.source)]
        for number, row in rows.items():
            if row and not isinstance(row.get(field, 0), str | None):
                raise InputError(f"Line {number} of {self.source} has no text under {field!r}.")
        return [row.get(field) or "" for row in rows.values()]


class Table:
    """The header is the first line that has one of the `expected` names, or else the first line."""

    def __init__(self, file: TextFile, expected: Iterable[str]) -> None:
        self.source, text, wanted = file.name, file.text, set(map(plain_name, expected))
        check_size(file)
        lines = [line for line in text.split("\n") if line.strip(" \t,;")][:_TITLE_ROWS]
        if not lines:
            raise InputError(f"{file.name} is empty.")
        header = next((line for index, line in enumerate(lines) if _is_header(line, lines[:index], wanted)), lines[0])
        check_size(file, delimiter := _delimiter(header))
        self._first_line, self._titles = header, lines.index(header)
        self.names, *self.rows = _parse(text[f"\n{text}\n".index(f"\n{header}\n") :], delimiter, file.name) or [[""]]
        if longer := next((row for row in self.rows if any(cell.strip() for cell in row[len(self.names) :])), None):
            advice = f"Put its text in quotes: {longer[0][:40]!r}"
            raise InputError(f"A row of {file.name} has more cells than the header. {advice}")

    def column(self, name: str | None, sure: bool = False) -> list[str]:
        """By its name, or by its number if there is no header. With `sure`, a header that is a guess is refused."""
        names, rows = self.names, self.rows
        first = names[0] if len(names) == 1 else self._first_line
        wanted = {plain_name(name)} if name else set(TEXT_COLUMNS)
        named = [index for index, each in enumerate(names) if plain_name(each) in wanted]
        bare = not named and all(len(row) == 1 for row in rows)
        if bare and (name == "1" or not (name or _COLUMN_NAME.fullmatch(first.strip()))):
            return [first, *_cells(rows, 0)]
        if name and not named and name in map(str, range(1, len(names) + 1)):
            return _cells([names, *rows], int(name) - 1)
        if sure and not name and len(names) == 1 and self._titles:
            raise InputError(f"{self.source} has lines above {names[0]!r}. Remove them, or give that as the column.")
        candidates = named or sorted({index for row in rows for index, cell in enumerate(row) if _has_words(cell)})
        try:
            chosen = candidates[_choose_column([names[index] for index in candidates], name, self.source)]
        except NoSuchColumn as error:
            raise NoSuchColumn(f"{error} {_BY_NUMBER}" if candidates else str(error)) from None
        others = [cell for index, cell in enumerate(names) if index != chosen and cell.strip()]
        sentence = _has_words(names[chosen]) and not _COLUMN_NAME.fullmatch(names[chosen].strip())
        if not named and not name and sentence and others and not any(map(_has_words, others)):
            return _cells([names, *rows], chosen)  # No header calls its other columns by numbers.
        if sure and not named and not name and plain_name(names[chosen]).rstrip("s") not in _USUAL_HEADERS:
            doubt = f"{names[chosen][:40]!r} may be the header of {self.source}, or its first row."
            raise InputError(f"{doubt} If it is the header, give it as the column. {_BY_NUMBER}")
        return _cells(rows, chosen)


def _cells(rows: list[list[str]], index: int) -> list[str]:
    return [row[index] if index < len(row) else "" for row in rows]


def _has_words(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def parse_rows(file: TextFile, expected: Iterable[str]) -> Table | JsonLines:
    return Table(file, expected) if file.kind in TABLES else JsonLines(file)


def check_size(file: TextFile, separators: str = "") -> None:
    """By counting characters, so that the refusal comes before any parsing."""
    if file.text.count("\n") > MAX_LINES:
        raise InputError(f"{file.name} has too many lines: the limit for a table or a list is {MAX_LINES:,}.")
    if sum(map(file.text.count, separators)) > MAX_CELLS:
        raise InputError(f"{file.name} has too many cells: the limit is {MAX_CELLS:,}. Keep only the columns of text.")


def plain_name(name: str) -> str:
    return name.strip().strip('"').strip().lower()


def _is_header(line: str, above: list[str], wanted: set[str]) -> bool:
    """Whether the line names the text column, and those above it are too thin to be anything but titles."""

    def cells(row: str) -> list[str]:
        return [plain_name(cell) for cell in row.split(_delimiter(line)) if cell.strip()]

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
        raise NoSuchColumn(f"{source} has no column of text.")
    for wanted in [column] if column else TEXT_COLUMNS:
        matches = [index for index, name in enumerate(names) if plain_name(name) == plain_name(wanted)]
        if len(matches) == 1:
            return matches[0]
    if len(names) == 1 and not column:
        return 0
    problem = f"has no single column {column!r}" if column else "has several columns that could be the text"
    listed = ", ".join(repr(name[:40]) for name in names[:12])
    raise NoSuchColumn(f"{source} {problem}. Name the column to use: {listed}.")
