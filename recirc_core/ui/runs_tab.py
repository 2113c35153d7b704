"""Runs side by side: pinned ones, a list of prompts, and saved files."""

import gradio as gr

from recirc_core import tables
from recirc_core.data import texts
from recirc_core.data.reader import clean
from recirc_core.errors import Busy, InputError, Paused
from recirc_core.experiments.jobs import stage
from recirc_core.ui import views
from recirc_core.ui.controls import Controls
from recirc_core.ui.file_input import FileInput
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.result_panel import ResultPanel, shown_run
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values, download, html

TITLE = "Pinned runs"
MAX_PINNED = 100


class RunsTab:
    def __init__(self, jobs: Jobs, controls: Controls, result: ResultPanel) -> None:
        self.jobs, self.controls, self.result = jobs, controls, result
        self.current_setting = html()
        with gr.Row():
            with gr.Column():
                self.prompts = gr.Textbox(
                    label="Run a list of prompts, one on each line", lines=10, max_lines=10, elem_id="prompt-list"
                )
            with gr.Column():
                self.files = FileInput(jobs.service, "prompt-files", texts.prompts_of, "prompt")
                self.files.render()
        with gr.Row():
            start = gr.Button("Run and pin them all", variant="primary", scale=3, elem_id="run-list")
            jobs.stop_button()
        self.status = self.jobs.status_line("runs-status")
        self.table = html(views.render("result.table", []), elem_id="pinned")
        with gr.Row():
            download("Download the table (CSV)", _table_csv, jobs.visit, self.status)
            clear = gr.Button("Unpin all", size="md")

        inputs = [*controls.of_request, self.prompts, *self.files.inputs]
        jobs.on(start.click, self.run_list, inputs, [self.table], self.status)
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
        for file in self.files.read(values):
            prompts += self.files.parse(values, file)
        if not prompts:
            raise InputError("The list is empty. Write one prompt on each line.")
        # Those that are pinned already are not run again, so a list that was stopped goes on.
        pinned = [run.request.model_dump() for run in visit.pinned if run.score.provenance.model == card.name]
        _check_room(visit, len(prompts) - len(pinned))
        requests = [template.model_copy(update={"prompt": prompt}) for prompt in prompts]
        waiting = {number: request for number, request in enumerate(requests) if request.model_dump() not in pinned}
        _check_room(visit, len(waiting))

        problems: list[str] = []
        for number, request in waiting.items():
            try:
                label, done = f"Prompt {number + 1} of {len(prompts)}", number / len(prompts)
                job = stage(self.jobs.service.compare(card.name, request, in_bulk=True), label, done, done)
                visit.pinned.append((yield from self.jobs.follow(values, job)))
            except Busy as error:
                raise Paused(" ".join([*problems, f"The list stopped at prompt {number + 1}. {error}"])) from error
            except InputError as error:
                problems.append(f"Prompt {number + 1} was left out. {error}")
            yield {self.table: views.render("result.table", visit.pinned)}
        yield {self.status: views.problem(" ".join(problems)) if problems else ""}


def _lines(text: str) -> list[str]:
    return [line for line in clean(text).split("\n") if line.strip()]


def _check_room(visit: Visit, more: int) -> None:
    if len(visit.pinned) + more > MAX_PINNED:
        raise InputError(
            f"The table holds at most {MAX_PINNED} runs, and this would make {len(visit.pinned) + more:,}."
        )


def _table_csv(visit: Visit) -> tuple[str, str]:
    if not visit.pinned:
        raise InputError("No run is pinned yet.")
    return "runs.csv", tables.to_csv(tables.run_table(visit.pinned))
