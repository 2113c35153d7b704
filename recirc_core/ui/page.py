"""The whole page, and the events that reach across its tabs: opening it, choosing a model, changing the setting."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.experiments.examples import examples
from recirc_core.serving.catalog import ModelInfo
from recirc_core.serving.config import server_config
from recirc_core.serving.service import Service
from recirc_core.settings import check_layers
from recirc_core.storage import MixerCard, Run, read_record
from recirc_core.storage.links import from_link
from recirc_core.ui.components import INSTANT, Jobs, Session, Values, html, views
from recirc_core.ui.components.controls import OWN_SETTING, Controls, preset_choices
from recirc_core.ui.components.map_panel import MARK_PAIR
from recirc_core.ui.components.own_text import OWN_TEXT, OwnText
from recirc_core.ui.server.api import add_endpoints
from recirc_core.ui.tabs.compare import CompareTab
from recirc_core.ui.tabs.experiments import ExperimentsTab
from recirc_core.ui.tabs.runs import PINNED_RUNS, RunsTab
from recirc_core.ui.tabs.score import ScoreTab
from recirc_core.ui.tabs.search import SearchTab
from recirc_core.ui.tabs.train import TrainTab

TITLE, HOUR, DAY = "Recirculation Explorer", 3600, 24 * 3600


class Page:
    def __init__(self, service: Service) -> None:
        self.service, info = service, service.catalog.default
        with gr.Blocks(title=TITLE, analytics_enabled=False, fill_width=True, delete_cache=(HOUR, DAY)) as self.blocks:
            self.session = gr.State(Session(info.name))
            self._lay_out(info)
            self._wire()
            add_endpoints(service)

    def _lay_out(self, info: ModelInfo) -> None:
        self.controls = controls = Controls(self.service, self.session, examples()[0].prompt(info.chats))
        jobs, own = Jobs(self.service, self.session), OwnText(self.service)
        with gr.Row(elem_id="masthead"):
            with gr.Column(scale=4, min_width=300):
                self.masthead = html(self._masthead(info), elem_id="model-status")
            with gr.Column(scale=1, min_width=380):
                controls.model.render()
        with gr.Tabs():
            with gr.Tab("Compare"):
                self.compare = CompareTab(jobs, controls, own)
            with gr.Tab(OWN_TEXT):
                self.text = ScoreTab(jobs, controls, own)
            with gr.Tab("Find a setting"):
                self.search = SearchTab(jobs, controls, own, self.compare.map)
            with gr.Tab("Experiments"):
                self.experiments = ExperimentsTab(jobs, controls, own)
            with gr.Tab("Train a mixer"):
                self.train = TrainTab(jobs, controls, own) if server_config().training else None
                if self.train is None:
                    html(views.render("mixer.training_off"))
            with gr.Tab(PINNED_RUNS):
                self.runs = RunsTab(jobs, controls, self.compare.result)
        self.timer = gr.Timer(1)
        jobs.wire_go_on()

    def _wire(self) -> None:
        controls, compare = self.controls, self.compare
        self.reminders = [tab.current_setting for tab in (self.text, self.search, self.experiments, self.runs)]
        estimates: list[Any] = [compare.map.measure_button, self.search.find_button, self.search.curve_button]
        estimates += [self.train.start] if self.train else []
        of_setting = [compare.diagram, compare.origin, controls.preset, *self.reminders, *estimates]
        prepared = [self.masthead, self.timer, *compare.result.outputs, *compare.map.outputs]
        others = [controls.preset, *self.search.outputs, compare.status, compare.map.status]
        everything = list(dict.fromkeys([*prepared, *controls.of_request, *others]))
        watched: list[Any] = [*controls.of_measuring, compare.map.budget, self.search.budget]
        watched += self.train.options if self.train else []
        followed = {self.session, *watched}

        link = gr.Textbox(visible=False)
        read_address = "() => [null, location.search + location.hash]"
        opened = self.blocks.load(self.open, [self.session, link], everything, js=read_address, **INSTANT)
        opened.then(None, compare.map.marking, js=MARK_PAIR)
        opened.then(self.follow_setting, followed, of_setting, **INSTANT)
        gr.on([control.change for control in watched], self.follow_setting, followed, of_setting, **INSTANT)
        # Without the mixer, since a tick can cross with a change of its choices, and Gradio would refuse the old one.
        self.timer.tick(self.poll, followed - {controls.picker.mixer}, [*prepared, *estimates], **INSTANT)
        # A comparison may have loaded a model that had failed, or had been unloaded.
        compare.result.timing.change(self._model_state, self.session, [self.masthead, self.timer], **INSTANT)
        controls.model.input(self.choose_model, {self.session, controls.model, controls.prompt}, everything, **INSTANT)
        controls.preset.input(self.use_preset, [controls.model, controls.preset], controls.showing_outputs, **INSTANT)
        compare.result.open.upload(self.open_run, [self.session, compare.result.open], everything, **INSTANT)

    def open(self, session: Session, address: str) -> Values:
        session.opened = True
        try:
            if link := from_link(address or "", self.service.catalog.mixer):
                info, request = self.service.catalog.info(link[0]), link[1]
                check_layers(request.setting.source, info.layers)
                session.owns_run = True
                restored = views.notice("The link's model, setting and prompt are in place. Press Compare to run it.")
                shown = self._switch(session, info) | self.compare.result.showing(session, None)
                return shown | self.controls.showing_request(session, request) | {self.compare.status: restored}
        except InputError as error:
            return self._prepared(session) | {self.compare.status: views.problem(f"The link was not opened. {error}")}
        self.service.pool.preload(session.model)
        return self._prepared(session)

    def choose_model(self, values: Values) -> Values:
        session, controls = values[self.session], self.controls
        before = self.service.catalog.info(session.model)
        try:
            info = controls.info(values)
        except InputError as error:
            return {controls.model: session.model, self.masthead: self._masthead(before, refusal=str(error))}
        if info is before and session.opened:
            return {controls.model: info.name}
        self.service.pool.request(info.name)
        session.owns_run, setting = False, info.settings[0].setting
        updates = self._switch(session, info) | controls.showing_setting(setting)
        # An example follows the model into its form; the visitor's own words stay.
        for example in examples():
            if values[controls.prompt] == example.prompt(before.chats):
                updates[controls.prompt] = example.prompt(info.chats)
        return updates

    def use_preset(self, model: str, index: int) -> object:
        settings = self.service.catalog.info(model).settings
        return self.controls.showing_setting(settings[index].setting) if 0 <= index < len(settings) else gr.skip()

    def open_run(self, session: Session, path: str) -> Values:
        result = self.compare.result
        try:
            run = self.service.run_between_turns(lambda: read_record(Path(path), Run))
        except InputError as error:
            return {result.status: views.problem(str(error))}
        session.owns_run = True
        session.stop()
        updates: Values = {}
        try:
            info = self.service.catalog.info(run.score.provenance.model)
            if info.name != session.model:
                updates = self._switch(session, info) | self.controls.showing_setting(info.settings[0].setting)
            updates, outcome = updates | self.controls.showing_request(session, run.request), "Opened."
        except InputError as error:
            outcome = f"The run is shown, but can't be repeated. {error}"
        return updates | result.showing(session, run, "Saved run") | {result.status: views.notice(outcome)}

    def follow_setting(self, values: Values) -> Values:
        controls, compare = self.controls, self.compare
        try:
            info, setting = controls.info(values), controls.setting(values)
        except InputError as error:
            return dict.fromkeys([compare.origin, *self.reminders], views.problem(str(error)))
        index = next((index for index, named in enumerate(info.settings) if named.setting == setting), OWN_SETTING)
        origin = views.render("page.origin", None if index == OWN_SETTING else info.settings[index])
        updates: Values = dict.fromkeys(self.reminders, views.render("page.reminder", info.name, setting))
        updates[compare.diagram] = views.render("diagram.stack", info.layers, setting)
        updates[compare.origin] = views.render("mixer.summary", setting) if isinstance(setting, MixerCard) else origin
        updates[controls.preset] = gr.update(choices=preset_choices(info), value=index)
        return updates | self._estimates(values)

    def poll(self, values: Values) -> Values:
        return self._prepared(values[self.session]) | self._estimates(values)

    def _estimates(self, values: Values) -> Values:
        with suppress(InputError):
            training = self.train.estimate(values) if self.train else {}
            return self.compare.map.estimate(values) | self.search.estimate(values) | training
        return {}

    def _switch(self, session: Session, info: ModelInfo) -> Values:
        session.stop()
        session.model, session.owns_heatmap, session.opened = info.name, False, True
        self.service.pool.preload(info.name)
        cleared = self.compare.map.showing(session, info, None) | self.compare.result.showing(session, None)
        cleared |= self.search.cleared(session) | self.controls.picker.showing(session, None)
        cleared |= {self.compare.status: "", self.compare.map.status: ""}
        return cleared | self._prepared(session) | {self.controls.model: info.name}

    def _prepared(self, session: Session) -> Values:
        """Whatever is new of the model's state, stored example and stored map."""
        # The state comes first, so that the last look is taken after the work has ended.
        updates, info = self._model_state(session), self.service.catalog.info(session.model)
        if not session.owns_run and session.run is not info.example:
            updates |= self.compare.result.showing(session, info.example, "Stored example")
        if not session.owns_heatmap and session.heatmap is not info.heatmap:
            updates |= self.compare.map.showing(session, info, info.heatmap)
        return updates

    def _model_state(self, session: Session) -> Values:
        timer = gr.Timer(active=self.service.has_more_to_show(session.model))
        return {self.timer: timer, self.masthead: self._masthead(self.service.catalog.info(session.model))}

    def _masthead(self, info: ModelInfo, refusal: str = "") -> str:
        catalog = self.service.catalog
        fallback = catalog.notice if info is catalog.default else ""
        return views.render("page.masthead", info, self.service.state(info.name), fallback, refusal)
