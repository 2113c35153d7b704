"""The visitor's own text, which is given on one tab and used on all."""

from collections.abc import Sequence
from functools import partial

import gradio as gr

from recirc_core.adaptive.material import Material, material_of
from recirc_core.data import texts
from recirc_core.data.reader import TextFile, name_of
from recirc_core.errors import InputError
from recirc_core.serving.service import Service
from recirc_core.ui.file_input import FileInput
from recirc_core.ui.widgets import Values

OWN_TEXT = "Your own text"
SCORE_BUDGETS = [512, 2048, 8192, 16384]
BUNDLED = "Bundled passages"


class OwnText:
    def __init__(self, service: Service) -> None:
        self.aside = service.aside
        self.pasted = gr.Textbox(
            label="Paste a text",
            lines=10,
            max_lines=10,
            elem_id="own-text",
            autoscroll=False,
            render=False,
            interactive=True,
        )
        self.files = FileInput(service, "own-files", texts.documents_of, "text")
        self.inputs = [self.pasted, *self.files.inputs]

    @staticmethod
    def chooser(label: str = "Measure on") -> gr.Radio:
        return gr.Radio([BUNDLED, OWN_TEXT], value=BUNDLED, label=label, info=f"Give yours on the tab “{OWN_TEXT}”.")

    def corpus(self, values: Values, choice: str = OWN_TEXT) -> texts.Corpus:
        if choice == BUNDLED:
            return texts.passages("tuning")
        pasted, files = self._given(values)
        parts = [part.documents for part in pasted] + [self.files.parse(values, file) for file in files]
        return texts.Corpus(_name(pasted, files), [text for part in parts for text in part])

    def material(self, values: Values) -> Material:
        (pasted, files), column = self._given(values), self.files.chosen_column(values)
        parts = [*map(Material.of, pasted), *(self.aside(partial(material_of, [file], column)) for file in files)]
        return Material(_name(pasted, files), [document for part in parts for document in part.documents])

    def _given(self, values: Values) -> tuple[list[texts.Corpus], list[TextFile]]:
        pasted = [texts.from_pasted(values[self.pasted])] if (values[self.pasted] or "").strip() else []
        files = list(self.files.read(values))
        if not pasted and not files:
            raise InputError(f"Your text is empty. Paste some, or upload a file, on the tab “{OWN_TEXT}”.")
        return pasted, files


def _name(pasted: Sequence[texts.Corpus], files: Sequence[TextFile]) -> str:
    return " and ".join([part.name for part in pasted] + [name_of(files)] * bool(files))
