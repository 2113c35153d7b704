"""The visitor's own text, which is given on one tab and used on all."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core import texts
from recirc_core.adaptive.material import Material, read_material
from recirc_core.errors import InputError
from recirc_core.serving.service import Service
from recirc_core.ui.uploads import uploaded
from recirc_core.ui.widgets import Values

OWN_TEXT = "Your own text"
SCORE_BUDGETS = [512, 2048, 8192, 16384]
BUNDLED = "Bundled passages"
MOST_MEGABYTES = 100  # in all the files together


class OwnText:
    def __init__(self, service: Service) -> None:
        self.aside = service.aside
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
        parts = pasted + [self.aside(partial(texts.from_files, [path], column)) for path in paths]
        return texts.Corpus(_name(pasted, paths), [text for part in parts for text in part.documents])

    def material(self, values: Values) -> Material:
        pasted, paths, column = self._given(values)
        parts = [*map(Material.of, pasted), *(self.aside(partial(read_material, [path], column)) for path in paths)]
        return Material(_name(pasted, paths), [document for part in parts for document in part.documents])

    def _given(self, values: Values) -> tuple[list[texts.Corpus], list[Path], str]:
        pasted = [texts.from_pasted(values[self.pasted])] if (values[self.pasted] or "").strip() else []
        paths = [uploaded(path) for path in values[self.files] or []]
        if not pasted and not paths:
            raise InputError(f"Your text is empty. Paste some, or upload a file, on the tab “{OWN_TEXT}”.")
        if len(paths) > 1 and sum(path.stat().st_size for path in paths) > MOST_MEGABYTES * 2**20:
            raise InputError(f"The files are too large: the limit is {MOST_MEGABYTES} MB in all.")
        return pasted, paths, (values[self.column] or "").strip()


def _name(pasted: Sequence[texts.Corpus], paths: Sequence[Path]) -> str:
    return " and ".join([part.name for part in pasted] + [texts.name_of(paths)] * bool(paths))
