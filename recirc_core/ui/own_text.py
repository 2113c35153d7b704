"""The visitor's own text, which is given on one tab and used on all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core import texts
from recirc_core.adaptive.material import Material, read_material
from recirc_core.errors import InputError
from recirc_core.ui.widgets import Values

OWN_TEXT = "Your own text"
SCORE_BUDGETS = [512, 2048, 8192, 16384]
BUNDLED = "Bundled passages"


class OwnText:
    def __init__(self) -> None:
        later: dict[str, Any] = {"render": False, "interactive": True}
        self.pasted = gr.Textbox(
            label="Paste a text", lines=10, max_lines=10, elem_id="own-text", autoscroll=False, **later
        )
        kinds = f"{', '.join(texts.EXTENSIONS)}; up to {texts.MAX_FILE_MEGABYTES} MB"
        self.files = gr.File(
            label=f"Or files ({kinds})", file_count="multiple", height=170, elem_id="own-files", **later
        )
        self.column = gr.Textbox(label="Column that holds the text", placeholder="text", max_lines=1, **later)
        self.inputs = [self.pasted, self.files, self.column]

    @staticmethod
    def chooser(label: str = "Measure on") -> gr.Radio:
        return gr.Radio([BUNDLED, OWN_TEXT], value=BUNDLED, label=label, info=f"Give yours on the tab “{OWN_TEXT}”.")

    def corpus(self, values: Values, choice: str = OWN_TEXT) -> texts.Corpus:
        if choice == BUNDLED:
            return texts.passages("tuning")
        pasted, paths, column = self._given(values)
        parts = pasted + ([texts.from_files(paths, column)] if paths else [])
        return texts.Corpus(_name(parts), [text for part in parts for text in part.documents])

    def material(self, values: Values) -> Material:
        pasted, paths, column = self._given(values)
        parts = [*map(Material.of, pasted)] + ([read_material(paths, column)] if paths else [])
        return Material(_name(parts), [document for part in parts for document in part.documents])

    def _given(self, values: Values) -> tuple[list[texts.Corpus], list[Path], str]:
        pasted = [texts.from_pasted(values[self.pasted])] if (values[self.pasted] or "").strip() else []
        if not pasted and not values[self.files]:
            raise InputError(f"Your text is empty. Paste some, or upload a file, on the tab “{OWN_TEXT}”.")
        return pasted, [Path(path) for path in values[self.files] or []], (values[self.column] or "").strip()


def _name(parts: Sequence[texts.Corpus | Material]) -> str:
    return " and ".join(part.name for part in parts)
