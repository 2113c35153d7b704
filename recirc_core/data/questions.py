"""Reads a list of questions: which column is asked, what comes with it, and what was left out."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from recirc_core.data import column_names
from recirc_core.data.answer_keys import AnswerKey
from recirc_core.data.cells import as_text, is_list_of_texts, is_nested, parse_cell
from recirc_core.data.choices import ChoiceReader, Choices
from recirc_core.data.conversations import conversation_column, holds_conversation, messages_in_cell
from recirc_core.data.reader import MAX_FILE_BYTES, MAX_FILE_MEGABYTES, TextFile
from recirc_core.data.table_reader import read_table
from recirc_core.data.tables import MOST_COLUMNS_SHOWN, Row, Table
from recirc_core.errors import InputError
from recirc_core.results.messages import Message, MultipleChoice, Question
from recirc_core.strings import clean, count_of

_PASTED_LIST = "your pasted list"
_QUESTION_ENDINGS = ("?", "\N{FULLWIDTH QUESTION MARK}", "=")


@dataclass(frozen=True)
class QuestionList:
    """A file's questions, and what the user should be told of how they were read."""

    questions: list[Question]
    columns: str = ""  # This sentence says which columns were used.
    notes: list[str] = field(default_factory=list)  # These say what was not used.
    # The unused columns, which might hold the expected answers. Each key is the name or number that
    # chooses a column, and its value is how a message names that column.
    spare_columns: dict[str, str] = field(default_factory=dict)


def pasted_file(text: str) -> TextFile:
    """Wrap a pasted list, so that it is read just as a plain text file is."""
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"The pasted list is too long: the limit is {MAX_FILE_MEGABYTES} MB.")
    return TextFile(_PASTED_LIST, ".txt", clean(text))


def read_questions(
    file: TextFile, most: int, column: str | None = None, expected_column: str | None = None
) -> QuestionList:
    """Read a file's questions, and refuse it if it has more than `most`.

    `column` and `expected_column` are the user's choice of the prompts and the expected answers.
    """
    table = read_table(file, column, most_rows=most, unit="prompts")
    reader = _QuestionReader(table, column, expected_column)
    if not table.rows:
        raise table.no_rows_error()
    # Choosing a column by its number can turn the header into one more row.
    if len(table.rows) > most:
        raise InputError(f"{file.name} has too many prompts: the limit is {most:,}.")
    questions = [reader.read(row) for row in table.rows]

    unused = table.note_unused(reader.used_columns)[:MOST_COLUMNS_SHOWN]
    spare_columns = {table.name_or_number(column): table.title(column) for column in unused}
    notes = [file.warning] if file.warning else []
    notes += table.notes + reader.notes()
    if file.kind == ".pdf":
        notes.append(f"A PDF has no columns, so each paragraph of {file.name} is one prompt.")
    return QuestionList(questions, reader.describe_columns(), notes, spare_columns)


class _QuestionReader:
    """Finds which column holds each part of a question, and reads the rows by that."""

    def __init__(self, table: Table, column: str | None, expected_column: str | None) -> None:
        self._table = table
        prompts = table.choose_column(column) if column else None
        expected = table.choose_column(expected_column) if expected_column else None
        conversations = conversation_column(table)
        has_header = any(table.names)
        if prompts is None and has_header:
            prompts = _find_prompts_by_name(table, conversations)
        elif prompts is None:
            prompts, expected = _find_columns_without_header(table, expected)

        # Each of these is a column's index, or None if the table has no such column.
        self._prompts = prompts
        self._conversations = self._unless_prompts(conversations)
        self._systems = self._unless_prompts(table.column_called(column_names.SYSTEM))
        self._inputs = self._unless_prompts(table.column_called(column_names.INPUT))
        self._passages = self._unless_prompts(table.column_called(column_names.PASSAGE))

        taken = [prompts, self._conversations, self._systems, self._inputs, self._passages]
        self._choices = ChoiceReader(table, taken)
        self._answer_key = AnswerKey(table, self._choices, taken, expected)
        self.used_columns = [*taken, *self._choices.columns, *self._answer_key.columns]

        self._later_turns_by_row: dict[str, int] = {}
        self._dropped_replies = 0

    def _unless_prompts(self, column: int | None) -> int | None:
        """Return the column, or None if it is already the column of prompts."""
        return None if column == self._prompts else column

    def read(self, row: Row) -> Question:
        """Return a row's question, with its passage, input and choices joined to its prompt."""
        user_turns = self._user_turns(row)
        if len(user_turns) > 1:
            self._later_turns_by_row[row.location] = len(user_turns) - 1
        question = Question.from_messages(self._messages(row, user_turns))
        if not question.prompt.strip():
            location = self._table.location_of(row)
            raise InputError(f"There is no user's message to answer in {location}.")

        choices = self._choices.read(row)
        parts = [self._text(row, self._passages), question.prompt, self._text(row, self._inputs)]
        stem = "\n\n".join(part for part in parts if part)
        listed = "\n".join(f"{label}. {text}" for label, text in choices.items())
        expected = self._answer_key.read(row, first_turn_only=len(user_turns) > 1)
        changes = {
            "prompt": f"{stem}\n\n{listed}" if listed else stem,
            "expected": expected,
            "multiple_choice": _multiple_choice(stem, choices, expected),
        }
        return question.model_copy(update=changes)

    def describe_columns(self) -> str:
        """Return a sentence on which columns were used, or nothing for a plain list."""
        if self._table.names == [""]:
            return ""
        answers = self._answer_key.columns
        choices = [column for column in self._choices.columns if column not in answers]
        prompts = [self._conversations, self._passages, self._prompts, self._inputs, *choices]
        sentence = f"The prompts are from {self._titles(prompts)}"
        if answers:
            sentence += f", and the expected answers from {self._titles(answers)}"
        return f"{sentence}."

    def notes(self) -> list[str]:
        """Return a sentence on each kind of thing that `read` has left out so far."""
        notes = []
        if self._later_turns_by_row:
            turns = count_of(sum(self._later_turns_by_row.values()), "later turn")
            rows = count_of(len(self._later_turns_by_row), "row")
            notes.append(
                "Only the first turn is asked. "
                f"Left out: {turns}, in {rows} of {self._table.source}."
            )
        if self._dropped_replies:
            rows = count_of(self._dropped_replies, "row")
            notes.append(
                f"The assistant's last reply is left out of {rows}, "
                "since both sides are to write it."
            )
        return notes

    def _titles(self, columns: Sequence[int | None]) -> str:
        return " and ".join(self._table.title(column) for column in columns if column is not None)

    def _messages(self, row: Row, user_turns: list[str]) -> list[Message]:
        """Return a row's system prompt, conversation and prompt, as one list of messages."""
        location = self._table.location_of(row)
        messages = []
        system = self._text(row, self._systems)
        if system:
            messages.append(Message(role="system", content=system))
        if self._conversations in row.cells:
            messages += messages_in_cell(row.cells[self._conversations], location)

        prompt_cell = _cell(row, self._prompts)
        if not user_turns and _lists_messages(prompt_cell):
            messages += messages_in_cell(prompt_cell, location)
        else:
            prompt = user_turns[0] if user_turns else self._text(row, self._prompts)
            # Some data sets repeat a conversation's opening message in a column of its own.
            if prompt and prompt != _opening_message(messages):
                messages.append(Message(role="user", content=prompt))

        # Training data ends on a reply, which here the model is to write itself.
        if messages and messages[-1].role == "assistant":
            self._dropped_replies += 1
            messages.pop()
        # A system prompt may be in its own column and in the conversation too.
        if len(messages) > 1 and messages[0] == messages[1]:
            del messages[1]
        return messages

    def _user_turns(self, row: Row) -> list[str]:
        """Return the user's messages if the prompt's cell lists them, as MT-Bench does."""
        if self._prompts is None:
            return []
        cell: Any = row.cells.get(self._prompts)
        if column_names.is_one_of(self._table.names[self._prompts], column_names.TURNS):
            cell = parse_cell(cell)
        if not is_list_of_texts(cell):
            return []
        return [as_text(turn) for turn in cell]

    def _text(self, row: Row, column: int | None) -> str:
        """Return a cell's text, which may be a list of paragraphs. A missing cell is empty."""
        if column is None or column not in row.cells:
            return ""
        cell = row.cells[column]
        if is_list_of_texts(cell):
            return as_text("\n\n".join(cell))
        if is_nested(cell):
            location = self._table.location_of(row)
            raise InputError(f"In {location}, {self._table.title(column)} must be text.")
        return as_text(cell)


def _multiple_choice(stem: str, choices: Choices, expected: Sequence[str]) -> MultipleChoice | None:
    """Return a row's choices, if it has several and its expected answer names just one."""
    if len(choices) < 2 or not all(choices.values()) or not expected or expected[0] not in choices:
        return None
    # The answer key gives a choice as its label, which its text may follow.
    label, *others = expected
    if set(others) - {choices[label]}:
        return None
    right = list(choices).index(label)
    return MultipleChoice(stem=stem, choices=tuple(choices.values()), right=right)


def _cell(row: Row, column: int | None) -> Any:
    return None if column is None else row.cells.get(column)


def _opening_message(messages: list[Message]) -> str | None:
    return next((message.content.strip() for message in messages if message.role == "user"), None)


def _lists_messages(prompt_cell: Any) -> bool:
    """Return whether a prompt's cell is a list of messages.

    A prompt that is typed as a transcript, or as JSON that has no roles, stays one message.
    """
    if not holds_conversation(prompt_cell):
        return False
    if isinstance(prompt_cell, list):
        return True
    value = parse_cell(prompt_cell)
    return isinstance(value, list) and "role" in value[0]


def _find_prompts_by_name(table: Table, conversations: int | None) -> int | None:
    """Return the column of prompts, or None if the conversations are all that is asked.

    Columns are chosen by name and never by content, since an id or a category has words too.
    """
    columns = _columns_named_as_prompts(table, conversations)
    if len(columns) == 1:
        return columns[0]
    if columns:
        raise table.unclear_column_error("has several columns that could be the prompts", columns)
    if conversations is not None:
        return None
    if table.doubtful_header and len(table.names) == 1:
        problem = f"begins with {table.title(0)}, which may be a header or the first prompt"
        raise table.unclear_column_error(problem, [0])
    raise table.unclear_column_error("has no column with a usual name for prompts")


def _columns_named_as_prompts(table: Table, conversations: int | None) -> list[int]:
    """Return the columns with a usual name, or else a two-word one, or else a rare one."""
    filled = [column for column in table.filled_columns() if column != conversations]
    usual = [
        column
        for column in table.columns_called((*column_names.PROMPT, *column_names.TURNS))
        if column in filled and not table.has_only_row_numbers(column)
    ]
    if usual:
        # Beside an instruction, an input is what that instruction is about.
        inputs = table.columns_called(column_names.INPUT)
        return [column for column in usual if column not in inputs] or usual
    two_words = [
        column for column in filled if column_names.is_two_word_prompt_name(table.names[column])
    ]
    if two_words:
        return two_words
    return [column for column in table.columns_called(column_names.RARE_PROMPT) if column in filled]


def _find_columns_without_header(table: Table, expected: int | None) -> tuple[int, int | None]:
    """Return the columns of prompts and of expected answers. `expected` is the user's choice.

    Only a lone column, or questions with their answers beside them, can do without a header.
    """
    columns = [column for column in table.filled_columns() if column != expected]
    if len(columns) > 1 and table.has_only_row_numbers(columns[0]):
        columns = columns[1:]
    if len(columns) == 1:
        return columns[0], expected
    if len(columns) == 2 and _look_like_questions_and_answers(table, columns[0], columns[1]):
        return columns[0], columns[1] if expected is None else expected
    problem = "has several columns and no header that says which holds the prompts"
    raise table.unclear_column_error(problem)


def _look_like_questions_and_answers(table: Table, first: int, second: int) -> bool:
    first_cells = table.values(first)
    second_cells = table.values(second)
    if _share_of_questions(first_cells) > _share_of_questions(second_cells):
        return True
    if _share_of_questions(second_cells) > 0:
        return False
    # A column with no letters is taken for arithmetic, such as "2 + 2".
    holds_sums = not table.has_words(first)
    return holds_sums or _mean_length(first_cells) > _mean_length(second_cells)


def _share_of_questions(cells: list[str]) -> float:
    return statistics.fmean(cell.rstrip().endswith(_QUESTION_ENDINGS) for cell in cells)


def _mean_length(cells: list[str]) -> float:
    return statistics.fmean(len(cell) for cell in cells)
