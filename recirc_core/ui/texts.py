"""The texts that a visitor has pasted or uploaded: their controls, and how they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import gradio as gr

from recirc_core.data.dataset import TUNING_PASSAGES, Dataset, from_files, from_pasted, joined
from recirc_core.data.encodings import ENCODINGS
from recirc_core.data.reader import (
    MAX_FILE_MEGABYTES,
    MAX_ROWS,
    PROSE,
    TextFile,
    excerpt_of,
    name_of,
    read_file,
)
from recirc_core.data.tables import UnclearColumn
from recirc_core.errors import InputError
from recirc_core.present.templates import problem, render
from recirc_core.strings import count_of
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import menu, text_area
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.uploads import uploaded

BUNDLED = "Bundled passages"
OWN_TEXT = "Your own text"
DETECT = "Detect it"
MOST_FILES = 200
MOST_MEGABYTES = 100  # in all the files together, unpacked
_FILES_PREVIEWED = 5


@dataclass(frozen=True)
class TextInput:
    """A box to paste into and a place to upload files, with the files' column and encoding.

    The names of the four controls begin with `name`. A row of a file is called a `unit`.
    """

    name: str
    unit: str
    most_rows: int

    @property
    def pasted_control(self) -> str:
        return f"{self.name}_pasted"

    @property
    def files_control(self) -> str:
        return f"{self.name}_files"

    @property
    def column_control(self) -> str:
        return f"{self.name}_column"

    @property
    def encoding_control(self) -> str:
        return f"{self.name}_encoding"

    @property
    def large_controls(self) -> list[str]:
        return [self.pasted_control, self.files_control]

    def lay_out(self, form: Form, label: str, called: str, hint: str) -> None:
        """Add the four controls. Sentences name the paste box by `called`, not by its `label`."""
        files_label = f"Or files, such as PDF, Word or Excel, of up to {MAX_FILE_MEGABYTES} MB"
        encodings = [(DETECT, DETECT)]
        encodings += [(f"{script} ({name})", name) for name, script in ENCODINGS.items()]
        with gr.Row():
            with gr.Column():
                pasted = text_area(label=label, placeholder=hint, lines=6, max_lines=6)
                form.add(self.pasted_control, pasted, called=called)
            with gr.Column():
                files = gr.File(label=files_label, file_count="multiple", height=150)
                form.add(self.files_control, files, called="files")
        with form.fold(f"{self.name}-reading", "If a file is misread"), gr.Row():
            column_label = f"Column that holds the {self.unit}"
            column = gr.Textbox("", label=column_label, placeholder=self.unit, max_lines=1)
            form.add(self.column_control, column)
            form.add(self.encoding_control, menu(encodings, value=DETECT, label="Encoding"))

    def pasted(self, controls: ControlValues) -> str:
        return controls.text(self.pasted_control)

    def column(self, controls: ControlValues) -> str | None:
        return controls.text(self.column_control).strip() or None

    def files(self, controls: ControlValues) -> Iterator[TextFile]:
        """Read the uploads one by one, and raise once their total size is over the limit."""
        uploads = controls[self.files_control] or []
        if len(uploads) > MOST_FILES:
            raise InputError(f"There are too many files: the limit is {MOST_FILES}.")
        bytes_left = MOST_MEGABYTES * 2**20
        for upload in uploads:
            file = read_file(
                uploaded(upload["path"]), self._encoding(controls), most_rows=self.most_rows
            )
            bytes_left -= len(file.text.encode())
            if bytes_left < 0:
                raise InputError(
                    f"The files are too large: the limit is {MOST_MEGABYTES} MB in all."
                )
            yield file

    def problem_html(
        self, controls: ControlValues, error: InputError, other_columns: Sequence[str] = ()
    ) -> str:
        """Draw an error, with a button for each column that would settle it.

        `other_columns` names any further controls in which a column may have been chosen.
        """
        message = problem(str(error))
        if not isinstance(error, UnclearColumn):
            return message
        offers = {
            f"Use {title}": {self.column_control: handle} for handle, title in error.options.items()
        }
        chosen = [name for name in (self.column_control, *other_columns) if controls.text(name)]
        if chosen:
            offers["Forget the chosen columns"] = dict.fromkeys(chosen, "")
        return message + render("page.offers", offers)

    def _encoding(self, controls: ControlValues) -> str | None:
        encoding = controls.text(self.encoding_control)
        return None if encoding == DETECT else encoding


# The text under "Your own text" in the Lab, which any feature may measure on.
OWN_TEXT_INPUT = TextInput("own", unit="text", most_rows=MAX_ROWS)


def text_chooser(form: Form, name: str, label: str = "Measure on") -> None:
    """Add the choice between the bundled passages and the visitor's text. See `chosen_dataset`."""
    hint = f"Give yours in the Lab, under “{OWN_TEXT}”."
    chooser = gr.Radio([BUNDLED, OWN_TEXT], value=BUNDLED, label=label, info=hint)
    form.add(name, chooser, called="text")


def chosen_dataset(
    controls: ControlValues, chooser: str, bundled: Dataset = TUNING_PASSAGES
) -> Dataset:
    """Return `bundled` or the visitor's text, as the `text_chooser` of this name says."""
    if controls[chooser] == BUNDLED:
        return bundled
    return own_dataset(controls)


def has_own_text(controls: ControlValues) -> bool:
    return bool(OWN_TEXT_INPUT.pasted(controls).strip() or controls[OWN_TEXT_INPUT.files_control])


def own_dataset(controls: ControlValues, pairs: bool = False) -> Dataset:
    """Join the visitor's pasted text and files. With `pairs`, rows may hold prompts and answers."""
    pasted = OWN_TEXT_INPUT.pasted(controls)
    parts = [from_pasted(pasted)] if pasted.strip() else []
    names = [part.name for part in parts]
    files = list(OWN_TEXT_INPUT.files(controls))
    if files:
        names.append(name_of(files))
    if not names:
        raise InputError(
            f"Your text is empty. Paste some, or upload a file, in the Lab under “{OWN_TEXT}”."
        )
    parts += [_dataset_of(controls, file, pairs) for file in files]
    return joined(" and ".join(names), parts)


def preview_own_files(controls: ControlValues) -> str:
    """Show how the first few files were read, and any later one that needs a remark."""
    previews = []
    try:
        for index, file in enumerate(OWN_TEXT_INPUT.files(controls)):
            dataset = _dataset_of(controls, file, pairs=False)
            if index < _FILES_PREVIEWED or file.was_converted or dataset.notes:
                previews.append(_preview_of(file, dataset))
    except InputError as error:
        previews.append(OWN_TEXT_INPUT.problem_html(controls, error))
    return "".join(previews)


def _preview_of(file: TextFile, dataset: Dataset) -> str:
    first_text = dataset.texts[0]
    if file.kind in PROSE:
        size = count_of(len(first_text), "character")
    else:
        size = count_of(len(dataset.texts), "text")
    # A file that is not UTF-8 is quoted where a wrong encoding would show.
    excerpt = file.excerpt if file.encoding else excerpt_of(first_text)
    return render("page.file_preview", file, size, excerpt, dataset.notes)


def _dataset_of(controls: ControlValues, file: TextFile, pairs: bool) -> Dataset:
    column = OWN_TEXT_INPUT.column(controls)
    return controls.service.run_between_turns(partial(from_files, [file], column, pairs))
