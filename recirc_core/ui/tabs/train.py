"""Training a mixer on the visitor's text. The result is theirs alone, until they close the page."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import gradio as gr

from recirc_core.data import HELD_OUT_PASSAGES, TUNING_PASSAGES, split_for_training
from recirc_core.errors import InputError
from recirc_core.experiments.train import TrainJob
from recirc_core.models import Variant
from recirc_core.storage import TrainedMixer
from recirc_core.storage.mixers import zipped
from recirc_core.storage.schemas import LossCurve, TrainConfig
from recirc_core.training.config import MixerConfig, train_config
from recirc_core.ui.components import BUNDLED, Controls, Jobs, OwnText, Session, Updates, views
from recirc_core.ui.components.widgets import INSTANT, Values, budget_picker, chart, download, drawing, html, menu
from recirc_core.ui.plots.training import by_position, loss_curve


class TrainTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own, session = jobs, controls, own, jobs.session
        html(views.render("mixer.about_training"))
        with gr.Row():
            self.text = own.chooser("Train on")
            kinds = [(variant.replace("-", " "), variant) for variant in reversed(get_args(Variant))]
            self.variant = menu(kinds, label="Kind of mixer", info="The first did best in the paper.")
            self.steps = menu([5, 15, 30, 60, 200], value=15, label="Steps", info="Each reads four windows.")
            self.window = budget_picker("Window", [64, 128, 512, 1024], 128, "A gain seldom lasts beyond this length.")
        self.options = [self.variant, self.steps, self.window]
        self.start = self.jobs.start_button("Train", "train", "stop-training")
        self.keep = gr.Button("Keep it as it is", visible=False, elem_id="keep-mixer")
        self.status = self.jobs.status_line("train-status")
        self.verdict = html(elem_id="train-verdict")
        with gr.Row(visible=False) as self.actions:
            use = gr.Button("Use this mixer", size="md", elem_id="use-mixer")
            download("Download it (zip)", lambda state: ("mixer.zip", zipped(_trained(state))), session, self.status)
        with gr.Row():
            self.curve = chart(elem_id="loss-curve")
            self.by_position = chart(elem_id="by-position")
        self.outputs = [self.keep, self.verdict, self.actions, self.curve, self.by_position]

        inputs = [*controls.of_measuring, *own.inputs, self.text, *self.options]
        jobs.on(self.start.click, self.train, inputs, self.outputs, self.status)
        jobs.on(self.keep.click, partial(self._follow, end_here=True), [], self.outputs, self.status)
        use.click(self.use, session, [*controls.picker.inputs, self.status], **INSTANT)

    def estimate(self, values: Values) -> Values:
        info, (method, config) = self.controls.info(values), self._plan(values)
        estimate = self.jobs.estimate(info.name, lambda speed: method.seconds(speed, info.layers, config))
        return {self.start: f"Train a mixer for {method.source}→{method.destination}{estimate}"}

    def train(self, values: Values) -> Updates:
        session, info, (method, config) = values[self.jobs.session], self.controls.info(values), self._plan(values)
        if values[self.text] == BUNDLED:
            dataset, unseen = TUNING_PASSAGES, HELD_OUT_PASSAGES
        else:
            dataset, unseen = split_for_training(self.own.dataset(values, pairs=True))

        train_job = TrainJob(info.name, method, config, dataset, unseen)
        if session.train_job is None or session.train_job[0] != train_job:
            try:
                session.train_job = train_job, TemporaryDirectory(ignore_cleanup_errors=True)
            except OSError as error:
                raise InputError(f"Training needs a temporary folder, and none can be made: {error}") from error
        return self._follow(values, end_here=False)

    def _follow(self, values: Values, end_here: bool) -> Updates:
        session: Session = values[self.jobs.session]
        if session.train_job is None:
            raise InputError("Nothing has been trained yet.")
        train_job, folder = session.train_job

        def show(curve: LossCurve) -> Values:
            if not curve.trained:
                return {}
            shown = self._showing(views.render("mixer.stoppable"), finished=False)
            return shown | {self.curve: drawing(loss_curve(curve, train_job.config.steps)), self.by_position: ""}

        spec = partial(train_job.run, folder=Path(folder.name), end_here=end_here)
        mixer, warnings = yield from self.jobs.run(values, train_job.model, spec, show)
        session.trained = mixer
        shown = self._showing(views.render("mixer.trained", mixer, warnings), finished=True)
        shown[self.curve] = drawing(loss_curve(mixer.curve, mixer.steps))
        yield shown | {self.by_position: drawing(by_position(mixer.held_out[0])), self.status: ""}

    def _showing(self, verdict: str, finished: bool) -> Values:
        buttons = {self.keep: gr.update(visible=not finished), self.actions: gr.update(visible=finished)}
        return {self.verdict: verdict, **buttons}

    def use(self, session: Session) -> Values:
        try:
            chosen = self.controls.picker.adding(session, _trained(session))
        except InputError as error:
            return {self.status: views.problem(str(error))}
        return chosen | {self.status: views.notice("It is chosen on the Compare tab, under Adaptive.")}

    def _plan(self, values: Values) -> tuple[MixerConfig, TrainConfig]:
        pair, variant = self.controls.fixed(values), values[self.variant]
        options = {"steps": values[self.steps], "window": values[self.window], "bos": values[self.controls.bos]}
        return MixerConfig(pair.source, pair.destination, variant), train_config(variant, **options)


def _trained(session: Session) -> TrainedMixer:
    if session.trained is None:
        raise InputError("Train a mixer first.")
    return session.trained
