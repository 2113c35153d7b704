"""A run on the page: the two answers, the tokens, the timing, and the ways to take it away."""

from functools import partial

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.config import server_config
from recirc_core.serving.service import Service
from recirc_core.storage.links import to_link
from recirc_core.storage.schemas import Answers, MixerCard, Run
from recirc_core.ui.components.report import report
from recirc_core.ui.components.score_panel import ScorePanel, tokens_csv
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.views import problem, render
from recirc_core.ui.components.widgets import INSTANT, Values, download, html, script


class ResultPanel:
    def __init__(self, service: Service, session: gr.State) -> None:
        self.headline = html(elem_id="headline")
        with gr.Row(equal_height=True, elem_id="answers"):
            self.plain = html(elem_id="plain-answer")
            self.recirculated = html(elem_id="recirculated-answer")
        self.parting = html(elem_id="parting")
        self.score = ScorePanel("token-deltas", session, lambda state: state.run.score if state.run else None)
        self.timing = html(elem_id="timing")
        self._lay_out_actions(service, session)
        texts = [self.headline, self.plain, self.recirculated, self.parting, self.timing, self.status, self.link]
        self.outputs = [*texts, *self.score.outputs]
        for component, value in self.showing(Session(""), service.catalog.default.example, "Stored example").items():
            component.value = value

    def _lay_out_actions(self, service: Service, session: gr.State) -> None:
        def as_report(state: Session) -> tuple[str, str]:
            layers = service.catalog.info(state.model).layers
            return "report.html", service.run_between_turns(partial(report, shown_run(state), state.heatmap, layers))

        row = gr.Row(elem_id="take-away")
        self.status = html(elem_id="take-away-status")
        with row:
            self.pin = gr.Button("Pin this run", size="md", min_width=130)
            get_link = gr.Button("Get a link", size="md", min_width=130)
            download("Tokens (CSV)", lambda state: tokens_csv(shown_run(state).score), session, self.status)
            download("Run (JSON)", lambda state: ("run.json", shown_run(state).model_dump_json()), session, self.status)
            download("Report (HTML)", as_report, session, self.status)
            self.open = gr.UploadButton("Open a saved run", size="md", min_width=130, elem_id="open-run")
        self.link = html(elem_id="link", js_on_load=script("link"))
        get_link.click(partial(_link, service.catalog), session, self.link, **INSTANT)

    def showing(self, session: Session, run: Run | None, stored: str = "") -> Values:
        """`stored` says where a run that is not fresh comes from."""
        session.run = run
        blank = dict.fromkeys(self.outputs, "") | self.showing_answers(run.answers if run else None)
        if run is None:
            return blank
        shown = blank | self.score.showing(run.score) | {self.headline: render("result.headline", run, stored)}
        return shown | {self.parting: render("result.parting", run), self.timing: render("result.timing", run, stored)}

    def showing_answers(self, answers: Answers | None) -> Values:
        parting = answers and answers.parting
        return {
            self.plain: render("result.answer", "Plain", answers and answers.plain, parting),
            self.recirculated: render("result.answer", "Recirculated", answers and answers.recirculated, parting),
        }


def shown_run(session: Session) -> Run:
    if session.run is None:
        raise InputError("There is no finished comparison yet. Press Compare first.")
    return session.run


def _link(catalog: Catalog, session: Session) -> str:
    try:
        run = shown_run(session)
        if isinstance(setting := run.request.setting, MixerCard):
            catalog.mixer(run.score.provenance.model, setting.digest)
    except InputError as error:
        return problem(str(error))
    return render("result.link", server_config().space_page, to_link(run.score.provenance.model, run.request))
