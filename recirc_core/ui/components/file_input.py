"""A place to upload files, with the boxes that settle a doubt about them and a preview of what was read."""

from collections.abc import Callable, Iterator
from functools import partial

import gradio as gr

from recirc_core.data.decoding import ENCODINGS
from recirc_core.data.reader import EXCERPT_CHARACTERS, EXTENSIONS, MAX_FILE_MEGABYTES, PROSE, TextFile, read_file
from recirc_core.errors import InputError
from recirc_core.records import count_of
from recirc_core.serving.service import Service
from recirc_core.ui.components import views
from recirc_core.ui.components.widgets import INSTANT, LATER, Values, html, menu, row
from recirc_core.ui.server.uploads import uploaded

DETECT = "Detect it"
MOST_FILES, MOST_MEGABYTES = 200, 100  # in all the files together, unpacked
_FILES_PREVIEWED = 5


class FileInput:
    """`split` makes a file's documents or prompts, which are called `unit`."""

    def __init__(self, service: Service, name: str, split: Callable[..., list[str]], unit: str) -> None:
        self.service, self.name, self.split, self.unit = service, name, split, unit
        label = f"Or files ({', '.join(EXTENSIONS)}; up to {MAX_FILE_MEGABYTES} MB)"
        self.files = gr.File(label=label, file_count="multiple", height=170, elem_id=name, **LATER)
        self.column = gr.Textbox(label=f"Column that holds the {unit}", placeholder=unit, max_lines=1, **LATER)
        choices = [(DETECT, DETECT), *((f"{script} ({name})", name) for name, script in ENCODINGS.items())]
        self.encoding = menu(choices, label="Encoding", elem_id=f"{name}-encoding", **LATER)
        self.inputs = [self.files, self.column, self.encoding]

    def render(self) -> None:
        self.files.render()
        row(self.column, self.encoding)
        preview = html(elem_id=f"{self.name}-preview")
        changes = [self.files.change, self.encoding.change, self.column.submit, self.column.blur]
        gr.on(changes, self._preview, set(self.inputs), preview, **INSTANT)

    def read(self, values: Values) -> Iterator[TextFile]:
        paths, room = values[self.files] or [], MOST_MEGABYTES * 2**20
        if len(paths) > MOST_FILES:
            raise InputError(f"There are too many files: the limit is {MOST_FILES}.")
        for path in paths:
            file = read_file(uploaded(path), None if values[self.encoding] == DETECT else values[self.encoding])
            if (room := room - len(file.text.encode())) < 0:
                raise InputError(f"The files are too large: the limit is {MOST_MEGABYTES} MB in all.")
            yield file

    def parse(self, values: Values, file: TextFile) -> list[str]:
        return self.service.run_between_turns(partial(self.split, file, self.chosen_column(values)))

    def chosen_column(self, values: Values) -> str | None:
        return (values[self.column] or "").strip() or None

    def _preview(self, values: Values) -> str:
        shown = []
        try:
            for number, file in enumerate(self.read(values)):
                if number < _FILES_PREVIEWED or file.was_converted:
                    shown.append(self._preview_of(values, file))
        except InputError as error:
            shown.append(views.problem(str(error)))
        return "".join(shown)

    def _preview_of(self, values: Values, file: TextFile) -> str:
        parts = self.parse(values, file)
        if len(parts) == 1 and file.kind in PROSE:
            return views.render("page.file_preview", file, count_of(len(parts[0]), "character"), file.excerpt)
        excerpt = file.excerpt if file.encoding else parts[0][:EXCERPT_CHARACTERS]
        return views.render("page.file_preview", file, count_of(len(parts), self.unit), excerpt)
