"""The whole page, and the events that reach across its tabs: opening it, choosing a model, changing the setting."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.examples import examples
from recirc_core.experiments.compare import check_request
from recirc_core.files import read_record
from recirc_core.links import from_link
from recirc_core.records import MixerCard, Run
from recirc_core.serving.offer import Card
from recirc_core.serving.owner import training_allowed
from recirc_core.serving.service import Service
from recirc_core.ui import runs_tab, studies_tab, text_tab, train_tab, views
from recirc_core.ui.api import add_endpoints
from recirc_core.ui.compare_tab import CompareTab
from recirc_core.ui.controls import OWN_SETTING, Controls, preset_choices
from recirc_core.ui.jobs import Jobs
from recirc_core.ui.map_panel import MARK_PAIR
from recirc_core.ui.own_text import OWN_TEXT, OwnText
from recirc_core.ui.search_tab import SearchTab
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values, html

DAY = 24 * 3600


class Page:
    def __init__(self, service: Service) -> None:
        self.service, card = service, service.offer.default
        with gr.Blocks(
            title="Recirculation Explorer", analytics_enabled=False, fill_width=True, delete_cache=(3600, DAY)
        ) as self.blocks:
            self.visit = gr.State(Visit(card.name))
            self._lay_out(card)
            self._wire()
            add_endpoints(service)

    def _lay_out(self, card: Card) -> None:
        self.controls = controls = Controls(self.service, self.visit, examples()[0].prompt(card.chats))
        jobs, own = Jobs(self.service, self.visit), OwnText(self.service)
        with gr.Row(elem_id="masthead"):
            with gr.Column(scale=4, min_width=300):
                self.masthead = html(self._masthead(card), elem_id="model-status")
            with gr.Column(scale=1, min_width=380):
                controls.model.render()
        with gr.Tabs():
            with gr.Tab("Compare"):
                self.compare = CompareTab(jobs, controls, own)
            with gr.Tab(OWN_TEXT):
                self.text = text_tab.TextTab(jobs, controls, own)
            with gr.Tab("Find a setting"):
                self.search = SearchTab(jobs, controls, own, self.compare.map)
            with gr.Tab(studies_tab.TITLE):
                self.studies = studies_tab.StudiesTab(jobs, controls, own)
            with gr.Tab(train_tab.TITLE):
                self.train = train_tab.TrainTab(jobs, controls, own) if training_allowed() else None
                if self.train is None:
                    html(views.render("mixer.training_off"))
            with gr.Tab(runs_tab.TITLE):
                self.runs = runs_tab.RunsTab(jobs, controls, self.compare.result)
        self.timer = gr.Timer(1)
        jobs.wire_go_on()

    def _wire(self) -> None:
        controls, compare = self.controls, self.compare
        self.reminders = [tab.current_setting for tab in (self.text, self.search, self.studies, self.runs)]
        offers: list[Any] = [compare.map.measure_button, self.search.find_button, self.search.curve_button]
        offers += [self.train.start] if self.train else []
        of_setting = [compare.diagram, compare.origin, controls.preset, *self.reminders, *offers]
        prepared = [self.masthead, self.timer, *compare.result.outputs, *compare.map.outputs]
        everything = list(
            dict.fromkeys(
                [
                    *prepared,
                    *controls.of_request,
                    controls.preset,
                    *self.search.outputs,
                    compare.status,
                    compare.map.status,
                ]
            )
        )
        watched: list[Any] = [*controls.of_measuring, compare.map.budget, self.search.budget]
        watched += self.train.options if self.train else []
        followed = {self.visit, *watched}

        link = gr.Textbox(visible=False)
        opened = self.blocks.load(
            self.open, [self.visit, link], everything, js="() => [null, location.search + location.hash]", **INSTANT
        )
        opened.then(None, compare.map.marking, js=MARK_PAIR)
        opened.then(self.follow_setting, followed, of_setting, **INSTANT)
        gr.on([control.change for control in watched], self.follow_setting, followed, of_setting, **INSTANT)
        # Without the mixer, since a tick can cross with a change of its choices, and Gradio would refuse the old one.
        self.timer.tick(self.poll, followed - {controls.picker.mixer}, [*prepared, *offers], **INSTANT)
        # A comparison may have loaded a model that had failed, or had been unloaded.
        compare.result.timing.change(self._model_state, self.visit, [self.masthead, self.timer], **INSTANT)
        controls.model.input(self.choose_model, {self.visit, controls.model, controls.prompt}, everything, **INSTANT)
        controls.preset.input(
            self.choose_preset, [controls.model, controls.preset], controls.showing_outputs, **INSTANT
        )
        compare.result.open.upload(self.open_run, [self.visit, compare.result.open], everything, **INSTANT)

    def open(self, visit: Visit, address: str) -> Values:
        visit.opened = True
        try:
            if link := from_link(address or "", self.service.offer.mixer):
                card, request = self.service.offer.card(link[0]), link[1]
                check_request(request, card.layers)
                visit.owns_run = True
                restored = views.notice("The link's model, setting and prompt are in place. Press Compare to run it.")
                shown = self._switch(visit, card) | self.compare.result.showing(visit, None)
                return shown | self.controls.showing_request(visit, request) | {self.compare.status: restored}
        except InputError as error:
            return self._prepared(visit) | {self.compare.status: views.problem(f"The link was not opened. {error}")}
        self.service.shelf.ask_for(visit.model)
        return self._prepared(visit)

    def choose_model(self, values: Values) -> Values:
        visit, controls = values[self.visit], self.controls
        before = self.service.offer.card(visit.model)
        try:
            card = controls.card(values)
        except InputError as error:
            return {controls.model: visit.model, self.masthead: self._masthead(before, refusal=str(error))}
        if card is before and visit.opened:
            return {controls.model: card.name}
        visit.owns_run, setting = False, card.settings[0].setting
        updates = self._switch(visit, card) | controls.showing_setting(setting)
        # An example follows the model into its form; the visitor's own words stay.
        for example in examples():
            if values[controls.prompt] == example.prompt(before.chats):
                updates[controls.prompt] = example.prompt(card.chats)
        return updates

    def choose_preset(self, model: str, index: int) -> object:
        settings = self.service.offer.card(model).settings
        return self.controls.showing_setting(settings[index].setting) if 0 <= index < len(settings) else gr.skip()

    def open_run(self, visit: Visit, path: str) -> Values:
        result = self.compare.result
        try:
            run = self.service.aside(lambda: read_record(Path(path), Run))
        except InputError as error:
            return {result.status: views.problem(str(error))}
        visit.owns_run = True
        visit.stop()
        updates: Values = {}
        try:
            card = self.service.offer.card(run.score.provenance.model)
            if card.name != visit.model:
                updates = self._switch(visit, card) | self.controls.showing_setting(card.settings[0].setting)
            updates, outcome = updates | self.controls.showing_request(visit, run.request), "Opened."
        except InputError as error:
            outcome = f"The run is shown, but can't be repeated. {error}"
        return updates | result.showing(visit, run, "Saved run") | {result.status: views.notice(outcome)}

    def follow_setting(self, values: Values) -> Values:
        controls, compare = self.controls, self.compare
        try:
            card, setting = controls.card(values), controls.setting(values)
        except InputError as error:
            return dict.fromkeys([compare.origin, *self.reminders], views.problem(str(error)))
        index = next((index for index, named in enumerate(card.settings) if named.setting == setting), OWN_SETTING)
        origin = views.render("page.origin", None if index == OWN_SETTING else card.settings[index])
        return (
            self._offers(values)
            | dict.fromkeys(self.reminders, views.render("page.reminder", card.name, setting))
            | {
                compare.diagram: views.render("diagram.stack", card.layers, setting),
                compare.origin: views.render("mixer.summary", setting) if isinstance(setting, MixerCard) else origin,
                controls.preset: gr.update(choices=preset_choices(card), value=index),
            }
        )

    def poll(self, values: Values) -> Values:
        return self._prepared(values[self.visit]) | self._offers(values)

    def _offers(self, values: Values) -> Values:
        with suppress(InputError):
            return (
                self.compare.map.offer(values)
                | self.search.offer(values)
                | (self.train.offer(values) if self.train else {})
            )
        return {}

    def _switch(self, visit: Visit, card: Card) -> Values:
        visit.stop()
        visit.model, visit.owns_heatmap, visit.opened = card.name, False, True
        self.service.shelf.ask_for(card.name)
        cleared = (
            self.compare.map.showing(visit, card, None)
            | self.compare.result.showing(visit, None)
            | self.search.cleared(visit)
            | self.controls.picker.showing(visit, None)
        )
        return (
            cleared
            | self._prepared(visit)
            | {self.controls.model: card.name, self.compare.status: "", self.compare.map.status: ""}
        )

    def _prepared(self, visit: Visit) -> Values:
        """Whatever is new of the model's state, stored example and stored map."""
        # The state comes first, so that the last look is taken after the work has ended.
        updates, card = self._model_state(visit), self.service.offer.card(visit.model)
        if not visit.owns_run and visit.run is not card.example:
            updates |= self.compare.result.showing(visit, card.example, "Stored example")
        if not visit.owns_heatmap and visit.heatmap is not card.heatmap:
            updates |= self.compare.map.showing(visit, card, card.heatmap)
        return updates

    def _model_state(self, visit: Visit) -> Values:
        timer = gr.Timer(active=self.service.has_more_to_show(visit.model))
        return {self.timer: timer, self.masthead: self._masthead(self.service.offer.card(visit.model))}

    def _masthead(self, card: Card, refusal: str = "") -> str:
        offer = self.service.offer
        fallback = offer.notice if card is offer.default else ""
        return views.render("page.masthead", card, self.service.state(card.name), fallback, refusal)
