"""Runs side by side: pinned ones, a list of prompts, and saved files."""

import gradio as gr

from recirc_core import tables, texts
from recirc_core.errors import Busy, InputError
from recirc_core.experiments.jobs import stage
from recirc_core.ui import views
from recirc_core.ui.controls import Controls
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.result_panel import ResultPanel, shown_run
from recirc_core.ui.uploads import uploaded
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values, download, html

TITLE = "Pinned runs"
MAX_PINNED = 100


class RunsTab:
    def __init__(self, jobs: Jobs, controls: Controls, result: ResultPanel) -> None:
        self.jobs, self.controls, self.result = jobs, controls, result
        self.current_setting = html()
        with gr.Row():
            self.prompts = gr.Textbox(
                label="Run a list of prompts, one on each line", lines=5, max_lines=5, elem_id="prompt-list"
            )
            self.file = gr.File(label="Or a .csv or .jsonl file with one prompt in each row", height=160)
        with gr.Row():
            start = gr.Button("Run and pin them all", variant="primary", scale=3, elem_id="run-list")
            jobs.stop_button()
        self.status = html(elem_id="runs-status")
        self.table = html(views.render("result.table", []), elem_id="pinned")
        with gr.Row():
            download("Download the table (CSV)", _table_csv, jobs.visit, self.status)
            clear = gr.Button("Unpin all", size="md")

        jobs.on(start.click, self.run_list, [*controls.of_request, self.prompts, self.file], [self.table], self.status)
        result.pin.click(self.pin, jobs.visit, [self.table, result.status], **INSTANT)
        clear.click(self.unpin_all, jobs.visit, self.table, **INSTANT)

    def pin(self, visit: Visit) -> Values:
        try:
            if (run := shown_run(visit)) not in visit.pinned:
                _check_room(visit, 1)
                visit.pinned.append(run)
        except InputError as error:
            return {self.result.status: views.problem(str(error))}
        pinned = views.notice(f"Pinned. The tab “{TITLE}” now holds {len(visit.pinned)}.")
        return {self.table: views.render("result.table", visit.pinned), self.result.status: pinned}

    def unpin_all(self, visit: Visit) -> str:
        visit.pinned.clear()
        return views.render("result.table", [])

    def run_list(self, values: Values) -> Updates:
        visit, card, template = values[self.jobs.visit], self.controls.card(values), self.controls.request(values)
        prompts = _lines(values[self.prompts] or "")
        if values[self.file]:
            path = uploaded(values[self.file])
            documents = self.jobs.service.aside(lambda: texts.from_files([path])).documents
            prompts += _lines(documents[0]) if path.suffix.lower() in texts.PROSE else documents
        if not prompts:
            raise InputError("The list is empty. Write one prompt on each line.")
        _check_room(visit, len(prompts))

        problems = []
        for number, prompt in enumerate(prompts):
            try:
                request = template.model_copy(update={"prompt": prompt})
                label, done = f"Prompt {number + 1} of {len(prompts)}", number / len(prompts)
                job = stage(self.jobs.service.compare(card.name, request, in_bulk=True), label, done, done)
                visit.pinned.append((yield from self.jobs.follow(values, job)))
            except Busy as error:
                problems.append(f"The list stopped at prompt {number + 1}. {error}")
                break
            except InputError as error:
                problems.append(f"Prompt {number + 1} was left out. {error}")
            yield {self.table: views.render("result.table", visit.pinned)}
        yield {self.status: views.problem(" ".join(problems)) if problems else ""}


def _lines(text: str) -> list[str]:
    return [line for line in texts.clean(text).split("\n") if line.strip()]


def _check_room(visit: Visit, more: int) -> None:
    if len(visit.pinned) + more > MAX_PINNED:
        raise InputError(
            f"The table holds at most {MAX_PINNED} runs, and this would make {len(visit.pinned) + more:,}."
        )


def _table_csv(visit: Visit) -> tuple[str, str]:
    if not visit.pinned:
        raise InputError("No run is pinned yet.")
    return "runs.csv", tables.to_csv(tables.run_table(visit.pinned))
