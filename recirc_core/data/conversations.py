"""Conversations and lists of prompts, from JSON, tables and pasted transcripts."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal

from recirc_core.data.columns import TEXT_COLUMNS, JsonLines, Table, check_size, plain_name
from recirc_core.data.dataset import prompts_of
from recirc_core.data.reader import PROSE, TABLES, TextFile, clean
from recirc_core.errors import InputError
from recirc_core.records import Record

Speaker = Literal["system", "user", "assistant"]
_SPEAKERS: dict[str, Speaker] = {"system": "system", "developer": "system"}
_SPEAKERS |= dict.fromkeys(["user", "human", "customer"], "user")
_SPEAKERS |= dict.fromkeys(["assistant", "model", "ai", "agent", "bot"], "assistant")
_NAMES = "|".join(_SPEAKERS)
# Later in a text, "System:" and "Model:" more likely open a line about somebody's computer.
_LABELS = "|".join(name for name in _SPEAKERS if name not in ("system", "developer", "model"))
_TURN_OPENS = re.compile(
    rf"(?im)^[ \t#*]*({_LABELS})\**:\**|\A[\s#*]*(system)\**:\**|(?:<\|im_start\|>|<start_of_turn>)({_NAMES})\b"
)
_TURN_CLOSES = re.compile(r"(<\|im_end\|>|<end_of_turn>)$")
_QUESTION_COLUMNS = (*TEXT_COLUMNS, "question", "instruction", "input", "query")
_SYSTEM_COLUMNS = ("system", "system prompt", "system_prompt")
_EXPECTED_COLUMNS = ("expected", "expected answer", "expected_answer", "answer")
_PASTED = "the pasted list"


class Message(Record):
    role: Speaker
    content: str


class Question(Record):
    """A user's message, with all that comes before it."""

    prompt: str
    system: str = ""
    messages: tuple[Message, ...] = ()
    expected: str = ""

    @classmethod
    def ending(cls, messages: Sequence[Message]) -> "Question":
        """Its prompt is empty unless the last message is the user's."""
        system = messages[0].content if messages and messages[0].role == "system" else None
        rest = tuple(messages[system is not None :])
        asks = bool(rest) and rest[-1].role == "user"
        return cls(prompt=rest[-1].content if asks else "", system=system or "", messages=rest[: len(rest) - asks])


def messages_in(data: object, source: str) -> list[Message]:
    """A list of `role` and `content`, bare or under `messages`."""
    listed = data.get("messages") if isinstance(data, dict) else data
    if not isinstance(listed, list):
        raise InputError(f"{source} must hold a list of messages, each with a role and its content.")
    messages = []
    for number, each in enumerate(listed, 1):
        role, content = (each.get(name) if isinstance(each, dict) else None for name in ("role", "content"))
        if not isinstance(role, str) or role.lower() not in _SPEAKERS:
            raise InputError(f"Message {number} of {source} needs a role of system, user or assistant.")
        if not isinstance(content, str):
            raise InputError(f"Message {number} of {source} needs text as its content.")
        messages.append(Message(role=_SPEAKERS[role.lower()], content=clean(content)))
    return messages


def read_messages(file: TextFile) -> list[Message]:
    return messages_in(_parsed(file.text, file.name), file.name)


def transcript_in(text: str) -> list[Message]:
    """The turns of a text that reads as a conversation from its first line on. Any other gives none."""
    openings = [*_TURN_OPENS.finditer(text)]
    if len(openings) < 2 or text[: openings[0].start()].strip() not in ("", "<bos>"):
        return []
    messages = []
    for opening, following in pairwise([*openings, None]):
        assert opening
        said = _TURN_CLOSES.sub("", text[opening.end() : following and following.start()].strip()).strip()
        messages += [Message(role=_SPEAKERS[opening[opening.lastindex or 0].lower()], content=clean(said))] * bool(said)
    return messages if len({each.role for each in messages}) > 1 else []


def pasted_questions(text: str) -> list[Question]:
    """One on each line, unless the first is a JSON object, or a header that names the prompt's column."""
    text = _unfenced(clean(text))
    lines = [line for line in text.split("\n") if line.strip()]
    if lines and re.fullmatch(r'\s*\{\s*".*\}\s*', lines[0]):
        return questions_of(TextFile(_PASTED, ".jsonl", text))
    if len(lines) > 1 and set(_QUESTION_COLUMNS).intersection(map(plain_name, re.split("[\t,;]", lines[0]))):
        return questions_of(TextFile(_PASTED, ".csv", text))
    return [Question(prompt=line) for line in lines]


def questions_of(file: TextFile, column: str | None = None) -> list[Question]:
    file = replace(file, text=_unfenced(file.text))
    if file.kind not in PROSE and file.text.strip():
        wanted = [plain_name(column)] if column else _QUESTION_COLUMNS
        rows = _rows(file, [*wanted, "messages"])
        names = {name for row in rows.values() for name in row}
        if names.intersection(["messages", *_SYSTEM_COLUMNS, *_EXPECTED_COLUMNS]).difference(wanted):
            found = [name for name in wanted if name in names]
            if len(found) > 1 or not (found or "messages" in names):
                listed = ", ".join(repr(name[:40]) for name in sorted(names)[:12])
                raise InputError(f"{file.name} has no single column of prompts. Name the column to use: {listed}.")
            return [_question(row, found, f"{place} of {file.name}") for place, row in rows.items()]
    return [Question(prompt=prompt) for prompt in prompts_of(file, column)]


def _unfenced(text: str) -> str:
    """A list that is copied from a chat often comes as a block of code."""
    fenced = re.fullmatch(r"(?s)```\w*\n(.*)\n```", text.strip())
    return fenced[1] if fenced else text


def _rows(file: TextFile, wanted: Sequence[str]) -> dict[str, dict[str, Any]]:
    check_size(file)
    if file.kind in TABLES:
        table = Table(file, wanted)
        rows = {f"row {n}": dict(zip(table.names, row, strict=False)) for n, row in enumerate(table.rows, 1)}
    else:
        rows = {f"line {number}": row for number, row in JsonLines(file).rows.items()}
    return {place: {plain_name(name): value for name, value in row.items()} for place, row in rows.items() if row}


def _question(row: Mapping[str, Any], wanted: Sequence[str], source: str) -> Question:
    def first(*names: str) -> str:
        found = next((row[name] for name in names if row.get(name) not in (None, "")), "")
        if isinstance(found, list | dict):
            raise InputError(f"In {source}, the {names[0]} must be text.")
        return clean(str(found)).strip()

    given = row.get("messages") or []
    messages = messages_in(_parsed(given, source) if isinstance(given, str) else given, source)
    if prompt := first(*wanted):
        messages.append(Message(role="user", content=prompt))
    # As in training data, the last message may be a model answer, which both sides are now to write.
    asked = Question.ending(messages[: -1 if messages and messages[-1].role == "assistant" else None])
    if not asked.prompt.strip():
        raise InputError(f"There is no user's message to answer in {source}.")
    return asked.model_copy(
        update={"system": asked.system or first(*_SYSTEM_COLUMNS), "expected": first(*_EXPECTED_COLUMNS)}
    )


def _parsed(text: str, source: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"The messages in {source} are not valid JSON. Give a list of role and content.") from None
