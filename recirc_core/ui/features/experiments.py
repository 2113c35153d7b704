"""The experiments of registry/, each at the size that its `PageEntry` gives.

An experiment has a `PageEntry` for each choice that it adds to the page, with a title and options.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import gradio as gr

from recirc_core.data.dataset import HELD_OUT_PASSAGES, Dataset
from recirc_core.engine import Intervention, as_intervention
from recirc_core.errors import InputError
from recirc_core.jobs import Job, relay
from recirc_core.present.templates import render
from recirc_core.registry.experiment import Experiment, PageEntry, all_experiments, type_and_help
from recirc_core.results.history import Entry, ExperimentResult
from recirc_core.serving.catalog import Catalog
from recirc_core.settings import Strength
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import intro, panel, slot
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits, Updates
from recirc_core.ui.plan import JobRequest, Plan, plan_on_dataset
from recirc_core.ui.texts import OWN_TEXT_INPUT, chosen_dataset, text_chooser

_LAYERS_IN_A_COARSE_MAP = 8

VIEW = """
{{ lead(summary.lead or summary.headline) }}
{{ warnings(summary.warnings) }}
<div class="charts">
  {% for figure in summaries.summary_figures(summary, entry.layers) %}
    {{ chart(figure, "A chart of the figures under Details") }}
  {% endfor %}
</div>
{% if summary.panel %}
  {{ macro(*summary.panel) }}
{% endif %}
"""
DETAILS = """
{% import "experiment.html" as experiments %}
{{ experiments.details(summary) }}
"""


@cache
def page_entries() -> dict[str, tuple[Experiment, PageEntry]]:
    """Return each page entry with its experiment, by the entry's title."""
    return {
        page_entry.title: (experiment, page_entry)
        for experiment in all_experiments()
        for page_entry in experiment.pages
    }


def lay_out(form: Form) -> None:
    intro(
        "Repeat the paper's experiments", "Each runs here at a small size, with the present loop."
    )
    choices = [(entry.plain_title or title, title) for title, (_, entry) in page_entries().items()]
    form.add("experiment", gr.Radio(choices, value=next(iter(page_entries())), label="Experiment"))
    slot("experiment")
    form.start_button("experiment", "Run this experiment", elem_classes="first-step")
    with form.fold("experiment-options", "Which text"):
        text_chooser(form, "experiment_text")
    panel("experiment")


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    """Fill in the chosen experiment's options from the controls, reading only those it takes."""
    experiment, page_entry = page_entries()[controls["experiment"]]
    layers = controls.model().layers
    if _takes_text(experiment):
        dataset = chosen_dataset(controls, "experiment_text", HELD_OUT_PASSAGES)
    else:
        dataset = Dataset("bundled items (model-written)", [])  # It only names the result.

    by_type: dict[object, object] = {Dataset: dataset, Sequence[Dataset]: [dataset]}
    setting_name = ""
    if _takes(experiment, Intervention):
        setting = controls.setting()
        by_type[Intervention] = as_intervention(setting)
        setting_name = str(setting)
    if _takes(experiment, Strength) or page_entry.options.get("sweep"):
        strength = controls.strength()
        by_type[Strength] = strength
        by_type[Intervention] = as_intervention(controls.picked_loop())  # A map moves one loop.
        setting_name = f"strength {strength}"

    options = page_options(experiment, layers, by_type, controls.reading_options())
    options.update(page_entry.options)
    # The slow imports are made on this thread, so that nobody else's job waits for them.
    experiment.import_modules()
    job = _as_stored(experiment, controls.run(partial(experiment.function, **options)))
    return plan_on_dataset(controls, job, dataset, title=page_entry.title, setting=setting_name)


def page_options(
    experiment: Experiment, layers: int, by_type: Mapping[Any, object], by_name: dict[str, Any]
) -> dict[str, object]:
    """Give each of an experiment's options the value for its type, or else for its name.

    An option with neither is left out. `stride` is chosen here, to keep a map coarse and quick.
    """
    by_name = by_name | {"stride": max(1, round(layers / _LAYERS_IN_A_COARSE_MAP))}
    # With the start-of-text token (BOS) ticked, each experiment keeps its own default. For a task
    # of lm-evaluation-harness, that is whatever the tokenizer does.
    if by_name.get("bos"):
        del by_name["bos"]

    options = {}
    for option in experiment.options:
        option_type, _ = type_and_help(option)
        value = by_type.get(option_type, by_name.get(option.name))
        if value is not None:
            options[option.name] = value
    return options


def _as_stored(experiment: Experiment, job: Job[Any]) -> Job[ExperimentResult]:
    """Wrap a job's result for History. Its partial results have no view, and are dropped."""
    result = yield from relay(job, lambda progress: replace(progress, so_far=None))
    return ExperimentResult(experiment=experiment.name, result=result.model_dump(mode="json"))


def declared(stored: ExperimentResult) -> tuple[Experiment, Any]:
    """Return the experiment that made a stored result, and the result as its own record."""
    for experiment in all_experiments():
        if experiment.name == stored.experiment:
            return experiment, experiment.parse(stored.result)
    raise InputError(f"This server has no experiment called {stored.experiment[:40]!r}.")


def _takes(experiment: Experiment, *types: object) -> bool:
    return any(type_and_help(option)[0] in types for option in experiment.options)


def _takes_text(experiment: Experiment) -> bool:
    return _takes(experiment, Dataset, Sequence[Dataset])


def _summary(catalog: Catalog, entry: Entry, stored: ExperimentResult) -> dict[str, Any]:
    experiment, result = declared(stored)
    return {"summary": experiment.summary(result)}


def _json_file(stored: ExperimentResult) -> tuple[str, str]:
    experiment, result = declared(stored)
    return f"{experiment.name}.json", json.dumps(experiment.to_json(result))


def _csv_file(stored: ExperimentResult) -> tuple[str, str]:
    experiment, result = declared(stored)
    return f"{experiment.name}.csv", experiment.to_csv(result)


def _about_experiment(controls: ControlValues) -> dict[str, str]:
    _, page_entry = page_entries()[controls["experiment"]]
    return {"experiment": render("experiment.about", page_entry)}


def _enable_text_chooser(controls: ControlValues) -> Updates:
    experiment, _ = page_entries()[controls["experiment"]]
    return {"experiment_text": {"interactive": _takes_text(experiment)}}


EXPERIMENT = Feature(
    kind="experiment",
    title="Experiment",
    plan=plan,
    result=ExperimentResult,
    view=VIEW,
    details=DETAILS,
    view_values=_summary,
    sections=[Section("Lab", lay_out, subtab="Experiments", position=30)],
    downloads={"Result (JSON)": _json_file, "Table (CSV)": _csv_file},
    traits=Traits(variant_control="experiment"),
    large_controls=OWN_TEXT_INPUT.large_controls,
    slots=_about_experiment,
    updates=_enable_text_chooser,
)
