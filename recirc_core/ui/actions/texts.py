"""The text that a visitor has pasted or uploaded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from recirc_core.data import TUNING_PASSAGES, Dataset, TextFile
from recirc_core.data.conversations import Question, questions_of
from recirc_core.data.dataset import from_files, from_pasted, joined, texts_of
from recirc_core.data.reader import EXCERPT_CHARACTERS, PROSE, name_of, read_file
from recirc_core.errors import InputError
from recirc_core.records import count_of
from recirc_core.ui.actions.choices import Choices
from recirc_core.ui.results import views
from recirc_core.ui.server.uploads import uploaded

BUNDLED, OWN_TEXT, DETECT = "Bundled passages", "Your own text", "Detect it"
MOST_FILES, MOST_MEGABYTES = 200, 100  # in all the files together, unpacked
_FILES_PREVIEWED = 5
Part = TypeVar("Part", str, Question)


@dataclass(frozen=True)
class TextInput(Generic[Part]):
    """Four controls, whose names begin with `name`. `split` makes a file's parts, which are called `unit`."""

    name: str
    split: Callable[[TextFile, str | None], list[Part]]
    unit: str

    @property
    def controls(self) -> list[str]:
        return [f"{self.name}_{part}" for part in ("pasted", "files", "column", "encoding")]

    def pasted(self, choices: Choices) -> str:
        return choices.text(f"{self.name}_pasted")

    def column(self, choices: Choices) -> str | None:
        return choices.text(f"{self.name}_column").strip() or None

    def files(self, choices: Choices) -> Iterator[TextFile]:
        uploads, room = choices[f"{self.name}_files"] or [], MOST_MEGABYTES * 2**20
        if len(uploads) > MOST_FILES:
            raise InputError(f"There are too many files: the limit is {MOST_FILES}.")
        for upload in uploads:
            encoding = choices[f"{self.name}_encoding"]
            file = read_file(uploaded(upload["path"]), None if encoding == DETECT else encoding)
            if (room := room - len(file.text.encode())) < 0:
                raise InputError(f"The files are too large: the limit is {MOST_MEGABYTES} MB in all.")
            yield file

    def parts(self, choices: Choices, file: TextFile) -> list[Part]:
        return choices.service.run_between_turns(partial(self.split, file, self.column(choices)))

    def preview(self, choices: Choices) -> str:
        shown = []
        try:
            for number, file in enumerate(self.files(choices)):
                if number < _FILES_PREVIEWED or file.was_converted:
                    shown.append(self._preview_of(file, self.parts(choices, file)))
        except InputError as error:
            shown.append(views.problem(str(error)))
        return "".join(shown)

    def _preview_of(self, file: TextFile, parts: list[Part]) -> str:
        first = parts[0] if isinstance(parts[0], str) else parts[0].prompt
        if len(parts) == 1 and file.kind in PROSE:
            return views.render("page.file_preview", file, count_of(len(first), "character"), file.excerpt)
        excerpt = file.excerpt if file.encoding else first[:EXCERPT_CHARACTERS]
        return views.render("page.file_preview", file, count_of(len(parts), self.unit), excerpt)


OWN, PROMPTS = TextInput("own", texts_of, "text"), TextInput("list", questions_of, "prompt")


def own_dataset(choices: Choices, pairs: bool = False) -> Dataset:
    parts = [from_pasted(pasted)] if (pasted := OWN.pasted(choices)).strip() else []
    files = list(OWN.files(choices))
    if not (names := [part.name for part in parts] + [name_of(files)] * bool(files)):
        raise InputError(f"Your text is empty. Paste some, or upload a file, in the Lab under “{OWN_TEXT}”.")
    for file in files:
        parts.append(choices.service.run_between_turns(partial(from_files, [file], OWN.column(choices), pairs)))
    return joined(" and ".join(names), parts)


def chosen_dataset(choices: Choices, chooser: str, bundled: Dataset = TUNING_PASSAGES) -> Dataset:
    return bundled if choices[chooser] == BUNDLED else own_dataset(choices)
