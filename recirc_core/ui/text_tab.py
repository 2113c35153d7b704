"""The visitor's own text: scored here, and offered to the other tabs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core import tables, texts
from recirc_core.adaptive.material import Material, read_material
from recirc_core.errors import InputError
from recirc_core.experiments.score import score
from recirc_core.experiments.windows import DEFAULT_WINDOW, Excerpt, on_excerpt
from recirc_core.ui.controls import Controls
from recirc_core.ui.score_panel import ScorePanel
from recirc_core.ui.visit import Jobs, Updates, Visit
from recirc_core.ui.widgets import Values, download, html

TITLE = "Your own text"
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
        return gr.Radio([BUNDLED, TITLE], value=BUNDLED, label=label, info=f"Give yours on the tab “{TITLE}”.")

    def corpus(self, values: Values, choice: str = TITLE) -> texts.Corpus:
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
            raise InputError(f"Your text is empty. Paste some, or upload a file, on the tab “{TITLE}”.")
        return pasted, [Path(path) for path in values[self.files] or []], (values[self.column] or "").strip()


def _name(parts: Sequence[texts.Corpus | Material]) -> str:
    return " and ".join(part.name for part in parts)


def budget_picker(label: str, choices: list[int], value: int, info: str) -> gr.Dropdown:
    return gr.Dropdown(
        [(f"{count:,} tokens", count) for count in choices], value=value, label=label, info=info, filterable=False
    )


class TextTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        self.current_setting = html()
        with gr.Row():
            with gr.Column():
                own.pasted.render()
            with gr.Column():
                own.files.render()
                with gr.Row():
                    own.column.render()
                    self.budget = budget_picker(
                        "Read up to",
                        SCORE_BUDGETS,
                        2048,
                        f"From the start, in windows of {DEFAULT_WINDOW:,}.",
                    )
        with gr.Row():
            start = gr.Button("Score this text", variant="primary", scale=3, elem_id="score")
            jobs.stop_button()
        self.status = html(elem_id="score-status")
        self.panel = ScorePanel("text-deltas", jobs.visit, lambda visit: visit.score)
        with gr.Row():
            download("Download these tokens (CSV)", _tokens_csv, jobs.visit, self.status)
        jobs.on(
            start.click, self.score, [*controls.of_measuring, *own.inputs, self.budget], self.panel.outputs, self.status
        )

    def score(self, values: Values) -> Updates:
        controls, visit = self.controls, values[self.jobs.visit]
        setting, corpus = controls.setting(values), self.own.corpus(values)
        excerpt = Excerpt(corpus, values[self.budget], bos=values[controls.bos])
        experiment = partial(
            on_excerpt, experiment=score, excerpt=excerpt, setting=setting, prefill=values[controls.prefill]
        )
        visit.score = yield from self.jobs.follow(
            values, self.jobs.service.run(values[controls.model], experiment, "medium")
        )
        yield {self.status: ""} | self.panel.showing(visit.score)


def _tokens_csv(visit: Visit) -> tuple[str, str]:
    if visit.score is None:
        raise InputError("Score a text first.")
    return "tokens.csv", tables.to_csv(tables.token_table(visit.score))
