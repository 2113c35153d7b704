"""Runs side by side: pinned ones, a list of prompts, and saved files."""

import gradio as gr

from recirc_core.data import clean
from recirc_core.data.dataset import prompts_of
from recirc_core.errors import Busy, InputError, Paused
from recirc_core.jobs import stage
from recirc_core.storage import csv_export
from recirc_core.ui.components import INSTANT, Controls, Jobs, Session, Updates, Values, download, html, views
from recirc_core.ui.components.file_input import FileInput
from recirc_core.ui.components.result_panel import ResultPanel, shown_run

PINNED_RUNS = "Pinned runs"
MAX_PINNED = 100


class RunsTab:
    def __init__(self, jobs: Jobs, controls: Controls, result: ResultPanel) -> None:
        self.jobs, self.controls, self.result = jobs, controls, result
        self.current_setting = html()
        with gr.Row():
            with gr.Column():
                label = "Run a list of prompts, one on each line"
                self.prompts = gr.Textbox(label=label, lines=10, max_lines=10, elem_id="prompt-list")
            with gr.Column():
                self.files = FileInput(jobs.service, "prompt-files", prompts_of, "prompt")
                self.files.render()
        start = self.jobs.start_button("Run and pin them all", "run-list")
        self.status = self.jobs.status_line("runs-status")
        self.table = html(views.render("result.table", []), elem_id="pinned")
        with gr.Row():
            download("Download the table (CSV)", _table_csv, jobs.session, self.status)
            clear = gr.Button("Unpin all", size="md")

        inputs = [*controls.of_request, self.prompts, *self.files.inputs]
        jobs.on(start.click, self.run_list, inputs, [self.table], self.status)
        result.pin.click(self.pin, jobs.session, [self.table, result.status], **INSTANT)
        clear.click(self.unpin_all, jobs.session, self.table, **INSTANT)

    def pin(self, session: Session) -> Values:
        try:
            if (run := shown_run(session)) not in session.pinned:
                _check_room(session, 1)
                session.pinned.append(run)
        except InputError as error:
            return {self.result.status: views.problem(str(error))}
        pinned = views.notice(f"Pinned. The tab “{PINNED_RUNS}” now holds {len(session.pinned)}.")
        return {self.table: views.render("result.table", session.pinned), self.result.status: pinned}

    def unpin_all(self, session: Session) -> str:
        session.pinned.clear()
        return views.render("result.table", [])

    def run_list(self, values: Values) -> Updates:
        session, info = values[self.jobs.session], self.controls.info(values)
        prompts = [line for line in clean(values[self.prompts] or "").split("\n") if line.strip()]
        for file in self.files.read(values):
            prompts += self.files.parse(values, file)
        if not prompts:
            raise InputError("The list is empty. Write one prompt on each line.")
        # Those that are pinned already are not run again, so a list that was stopped goes on.
        pinned = [run.request.model_dump() for run in session.pinned if run.score.provenance.model == info.name]
        _check_room(session, len(prompts) - len(pinned))
        requests = [self.controls.request(values | {self.controls.prompt: prompt}) for prompt in prompts]
        waiting = {number: request for number, request in enumerate(requests) if request.model_dump() not in pinned}
        _check_room(session, len(waiting))

        problems: list[str] = []
        for number, request in waiting.items():
            try:
                label, done = f"Prompt {number + 1} of {len(prompts)}", number / len(prompts)
                job = stage(self.jobs.service.compare(info.name, request, in_bulk=True), label, done, done)
                session.pinned.append((yield from self.jobs.follow(values, job)))
            except Busy as error:
                raise Paused(" ".join([*problems, f"The list stopped at prompt {number + 1}. {error}"])) from error
            except InputError as error:
                problems.append(f"Prompt {number + 1} was left out. {error}")
            yield {self.table: views.render("result.table", session.pinned)}
        yield {self.status: views.problem(" ".join(problems)) if problems else ""}


def _check_room(session: Session, more: int) -> None:
    if (total := len(session.pinned) + more) > MAX_PINNED:
        raise InputError(f"The table holds at most {MAX_PINNED} runs, and this would make {total:,}.")


def _table_csv(session: Session) -> tuple[str, str]:
    if not session.pinned:
        raise InputError("No run is pinned yet.")
    return "runs.csv", csv_export.to_csv(csv_export.run_table(session.pinned))
