"""Training a mixer on the visitor's text. The result is theirs alone, until they close the page."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import gradio as gr

from recirc_core import wording
from recirc_core.adaptive.course import Course, take_course
from recirc_core.adaptive.material import Material, split
from recirc_core.adaptive.storage import zipped
from recirc_core.adaptive.training import Design, recipe_for
from recirc_core.data import texts
from recirc_core.errors import InputError
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import LossCurve, Recipe, Variant
from recirc_core.ui import training_plots, views
from recirc_core.ui.controls import Controls
from recirc_core.ui.jobs import Jobs, Updates
from recirc_core.ui.own_text import BUNDLED, OwnText
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values, budget_picker, chart, download, drawing, html

TITLE = "Train a mixer"


class TrainTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        html(views.render("mixer.about_training"))
        with gr.Row():
            self.text = own.chooser("Train on")
            kinds = [(variant.replace("-", " "), variant) for variant in reversed(get_args(Variant))]
            self.variant = gr.Dropdown(
                kinds, label="Kind of mixer", info="The first did best in the paper.", filterable=False
            )
            self.steps = gr.Dropdown(
                [5, 15, 30, 60, 200], value=15, label="Steps", info="Each reads four windows.", filterable=False
            )
            self.window = budget_picker("Window", [64, 128, 512, 1024], 128, "A gain seldom lasts beyond this length.")
        self.options = [self.variant, self.steps, self.window]
        with gr.Row():
            self.start = gr.Button("Train", variant="primary", scale=3, elem_id="train")
            jobs.stop_button(elem_id="stop-training")
            self.keep = gr.Button("Keep it as it is", visible=False, elem_id="keep-mixer")
        self.status = self.jobs.status_line("train-status")
        self.verdict = html(elem_id="train-verdict")
        with gr.Row(visible=False) as self.actions:
            use = gr.Button("Use this mixer", size="md", elem_id="use-mixer")
            download("Download it (zip)", lambda visit: ("mixer.zip", zipped(_trained(visit))), jobs.visit, self.status)
        with gr.Row():
            self.curve = chart(elem_id="loss-curve")
            self.by_position = chart(elem_id="by-position")
        self.outputs = [self.keep, self.verdict, self.actions, self.curve, self.by_position]

        inputs = [*controls.of_measuring, *own.inputs, self.text, *self.options]
        jobs.on(self.start.click, self.train, inputs, self.outputs, self.status)
        jobs.on(self.keep.click, partial(self._follow, end_here=True), [], self.outputs, self.status)
        use.click(self.use, jobs.visit, [*controls.picker.inputs, self.status], **INSTANT)

    def offer(self, values: Values) -> Values:
        card, (design, recipe) = self.controls.card(values), self._plan(values)
        pace = self.jobs.service.pace(card.name)
        estimate = f" (about {wording.duration(design.seconds(pace, card.layers, recipe))})" if pace else ""
        return {self.start: f"Train a mixer for {design.source}→{design.destination}{estimate}"}

    def train(self, values: Values) -> Updates:
        visit, card, (design, recipe) = values[self.jobs.visit], self.controls.card(values), self._plan(values)
        if values[self.text] == BUNDLED:
            material, unseen = Material.of(texts.passages("tuning")), Material.of(texts.passages("held-out"))
        else:
            material, unseen = split(self.own.material(values))

        course = Course(card.name, design, recipe, material, unseen)
        if visit.course is None or visit.course[0] != course:
            try:
                visit.course = course, TemporaryDirectory(ignore_cleanup_errors=True)
            except OSError as error:
                raise InputError(f"Training needs a temporary folder, and none can be made: {error}") from error
        return self._follow(values, end_here=False)

    def _follow(self, values: Values, end_here: bool) -> Updates:
        visit: Visit = values[self.jobs.visit]
        if visit.course is None:
            raise InputError("Nothing has been trained yet.")
        course, folder = visit.course

        def show(curve: LossCurve) -> Values:
            if not curve.trained:
                return {}
            return {
                self.curve: drawing(training_plots.loss_curve(curve, course.recipe.steps)),
                self.keep: gr.update(visible=True),
                self.verdict: views.render("mixer.stoppable"),
                self.actions: gr.update(visible=False),
                self.by_position: "",
            }

        experiment = partial(take_course, course=course, folder=Path(folder.name), end_here=end_here)
        mixer, warnings = yield from self.jobs.run(values, course.model, experiment, show)
        visit.trained = mixer
        yield {
            self.status: "",
            self.keep: gr.update(visible=False),
            self.actions: gr.update(visible=True),
            self.verdict: views.render("mixer.trained", mixer, warnings),
            self.curve: drawing(training_plots.loss_curve(mixer.curve, mixer.steps)),
            self.by_position: drawing(training_plots.by_position(mixer.held_out[0])),
        }

    def use(self, visit: Visit) -> Values:
        try:
            chosen = self.controls.picker.adding(visit, _trained(visit))
        except InputError as error:
            return {self.status: views.problem(str(error))}
        return chosen | {self.status: views.notice("It is chosen on the Compare tab, under Adaptive.")}

    def _plan(self, values: Values) -> tuple[Design, Recipe]:
        pair, variant = self.controls.fixed(values), values[self.variant]
        sizes = {"steps": values[self.steps], "window": values[self.window]}
        return Design(pair.source, pair.destination, variant), recipe_for(
            variant, **sizes, bos=values[self.controls.bos]
        )


def _trained(visit: Visit) -> TrainedMixer:
    if visit.trained is None:
        raise InputError("Train a mixer first.")
    return visit.trained
