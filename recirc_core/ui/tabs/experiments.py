"""Every page entry of the declared experiments, one click each."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import gradio as gr

from recirc_core.data import HELD_OUT_PASSAGES, Dataset
from recirc_core.engine import Intervention, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import PageEntry
from recirc_core.experiments.registry import Experiment, all_experiments, type_and_help
from recirc_core.settings import Setting, Strength
from recirc_core.ui.components import BUNDLED, Controls, Jobs, OwnText, Session, Updates, views
from recirc_core.ui.components.widgets import INSTANT, Values, chart, download, drawing, html, script
from recirc_core.ui.plots.summaries import summary_figures

_LAYERS_IN_A_COARSE_MAP = 8
_TEXT_TYPES = (Dataset, Sequence[Dataset])


class ExperimentsTab:
    def __init__(self, jobs: Jobs, controls: Controls, own: OwnText) -> None:
        self.jobs, self.controls, self.own = jobs, controls, own
        self.entries = {entry.title: (each, entry) for each in all_experiments() for entry in each.pages}
        self.current_setting, first = html(), next(iter(self.entries))
        self.choice = gr.Radio(list(self.entries), value=first, label="Experiment", elem_id="study")
        about = html(views.render("experiment.about", self.entries[first][1]))
        with gr.Row(visible=takes_text(self.entries[first][0])) as text_row:
            self.text = own.chooser()
        start = jobs.start_button("Run this experiment", "run-study")
        self.status = jobs.status_line()
        self.panel = html(elem_id="study-tokens", js_on_load=script("tokens"), render=False)
        self.summary = html(elem_id="study-findings")
        with gr.Row():
            self.charts = [chart(elem_id=f"study-chart-{number}") for number in (1, 2)]
        self.panel.render()
        with gr.Row():
            for label, export in (("Result (JSON)", _as_json), ("Table (CSV)", _as_csv)):
                download(label, export, jobs.session, self.status)
        self.outputs = [self.panel, self.summary, *self.charts]

        def introduce(title: str) -> tuple[str, object]:
            declared, entry = self.entries[title]
            return views.render("experiment.about", entry), gr.update(visible=takes_text(declared))

        self.choice.change(introduce, self.choice, [about, text_row], **INSTANT)
        inputs = [*controls.of_measuring, *own.inputs, self.text, self.choice]
        jobs.on(start.click, self.run, inputs, self.outputs, self.status)
        jobs.on(self.panel.select, self.pick, inputs, self.outputs, self.status)

    def pick(self, values: Values) -> Updates:
        """A click on a token runs the entry on show again, with that position."""
        title = _last(values[self.jobs.session])[1].title
        return self.run(values | {self.choice: title}, position=getattr(values[gr.EventData], "index", None))

    def run(self, values: Values, **picked: object) -> Updates:
        controls, (declared, entry) = self.controls, self.entries[values[self.choice]]
        info, own_text = controls.info(values), takes_text(declared) and values[self.text] != BUNDLED
        dataset = self.own.dataset(values) if own_text else HELD_OUT_PASSAGES
        setting, strength = controls.setting(values), controls.strength(values)
        options = page_options(declared, info.layers, setting, strength, dataset, controls.reading(values) | picked)
        declared.import_modules()  # on this thread, so that nobody else's job waits for it
        spec = partial(declared.function, **options | dict(entry.options))
        result = yield from self.jobs.run(values, info.name, spec)
        values[self.jobs.session].experiment, summary = (declared, entry, result), declared.summary(result)
        shown = {self.charts[at]: drawing(figure) for at, figure in enumerate(summary_figures(summary, info.layers))}
        shown[self.summary] = views.render("experiment.summary", summary) if summary.headline else ""
        shown[self.panel] = views.render(*summary.panel) if summary.panel else ""
        yield dict.fromkeys([self.status, *self.outputs], "") | shown


def takes_text(declared: Experiment) -> bool:
    return any(type_and_help(option)[0] in _TEXT_TYPES for option in declared.options)


def page_options(
    declared: Experiment, layers: int, setting: Setting, strength: Strength, dataset: Dataset, by_name: dict[str, Any]
) -> dict[str, object]:
    """The options that the page's controls fill in."""
    texts = {Dataset: dataset, Sequence[Dataset]: [dataset]}
    by_type = texts | {Intervention: as_intervention(setting), Strength: strength}
    by_name = by_name | {"stride": max(1, round(layers / _LAYERS_IN_A_COARSE_MAP))}
    if by_name.get("bos"):  # A ticked box leaves it to the experiment, and a harness task to the tokenizer.
        del by_name["bos"]
    found = {each.name: by_type.get(type_and_help(each)[0], by_name.get(each.name)) for each in declared.options}
    return {name: value for name, value in found.items() if value is not None}


def _last(session: Session) -> tuple[Experiment, PageEntry, Any]:
    if session.experiment is None:
        raise InputError("Run an experiment first.")
    return session.experiment


def _as_json(session: Session) -> tuple[str, str]:
    declared, _, result = _last(session)
    return f"{declared.name}.json", json.dumps(declared.to_json(result))


def _as_csv(session: Session) -> tuple[str, str]:
    declared, _, result = _last(session)
    return f"{declared.name}.csv", declared.to_csv(result)
