"""The visitor's own text, which is given on one tab and used on all."""

from functools import partial

import gradio as gr

from recirc_core.data.dataset import TUNING_PASSAGES, Dataset, from_files, from_pasted, texts_of
from recirc_core.data.reader import name_of
from recirc_core.errors import InputError
from recirc_core.serving.service import Service
from recirc_core.ui.components.file_input import FileInput
from recirc_core.ui.components.widgets import TEXT_AREA, Values

OWN_TEXT = "Your own text"
SCORE_BUDGETS = [512, 2048, 8192, 16384]
BUNDLED = "Bundled passages"


class OwnText:
    def __init__(self, service: Service) -> None:
        self.run_between_turns = service.run_between_turns
        self.pasted = gr.Textbox(label="Paste a text", lines=10, max_lines=10, elem_id="own-text", **TEXT_AREA)
        self.files = FileInput(service, "own-files", texts_of, "text")
        self.inputs = [self.pasted, *self.files.inputs]

    @staticmethod
    def chooser(label: str = "Measure on") -> gr.Radio:
        return gr.Radio([BUNDLED, OWN_TEXT], value=BUNDLED, label=label, info=f"Give yours on the tab “{OWN_TEXT}”.")

    def dataset(self, values: Values, choice: str = OWN_TEXT, pairs: bool = False) -> Dataset:
        if choice == BUNDLED:
            return TUNING_PASSAGES
        parts = [from_pasted(values[self.pasted])] if (values[self.pasted] or "").strip() else []
        files, column = list(self.files.read(values)), self.files.chosen_column(values)
        names = [part.name for part in parts] + [name_of(files)] * bool(files)
        if not names:
            raise InputError(f"Your text is empty. Paste some, or upload a file, on the tab “{OWN_TEXT}”.")
        parts += [self.run_between_turns(partial(from_files, [file], column, pairs)) for file in files]
        return Dataset(" and ".join(names), [document for part in parts for document in part.documents])
