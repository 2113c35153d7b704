"""A task's items, from JSON lines or from a spreadsheet."""

import json
from contextlib import suppress
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from recirc_core.data.columns import JsonLines, Table, plain_name
from recirc_core.data.reader import TABLES, TextFile
from recirc_core.errors import InputError


def items_of(file: TextFile) -> list[dict[str, Any]]:
    if file.kind in TABLES:
        table = Table(file, ["question"])
        names = list(map(_field_name, table.names))
        if twice := next((name for index, name in enumerate(names[:100]) if name and name in names[:index]), None):
            raise InputError(f"{file.name} has two columns called {twice!r}.")
        items = [_with_choices(dict(zip(names, map(str.strip, row), strict=False))) for row in table.rows]
    else:
        items = list(JsonLines(file).rows.values())
    if not items:
        raise InputError(f"{file.name} is empty.")
    return items


def _field_name(heading: str) -> str:
    """Ours in any case. Any other is a harness task's, which minds its case."""
    name = plain_name(heading)
    return name if name in ("question", "choices", "answer") or len(name) == 1 else heading.strip()


def _with_choices(row: dict[str, Any]) -> dict[str, Any]:
    """A cell holds only text, so the choices are a JSON list or columns A, B and so on."""
    if "choices" in row:
        with suppress(ValueError, RecursionError):
            row["choices"], row["answer"] = json.loads(row["choices"]), int(row.get("answer", ""))
    elif letters := list(takewhile(row.__contains__, ascii_lowercase)):
        row["choices"] = [row[letter] for letter in letters]
        while row["choices"] and not row["choices"][-1]:
            row["choices"].pop()
        # Beside letters, a number could count from zero or from one, or be the answer itself.
        if (answer := row.get("answer", "").lower()) in letters:
            row["answer"] = letters.index(answer)
    return row
