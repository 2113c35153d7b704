"""Finding a setting: the search for a good one, and the curve of one loop's strengths."""

from functools import partial

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.experiments.maps.sweep import DEFAULT_SWEEP_TOKENS, every_strength, strength_curve
from recirc_core.experiments.maps.tune import MORE_TEXT, detectable_gain, tune, tuning_seconds
from recirc_core.present.tables import cell_table, to_csv
from recirc_core.present.templates import render
from recirc_core.registry.experiment import all_experiments
from recirc_core.results.history import Entry
from recirc_core.results.maps import Sweep
from recirc_core.results.tuning import Tuning
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import intro, panel, slot, token_count_menu
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.estimates import Estimate, button_update, tokens_available
from recirc_core.ui.feature import Feature, Section, Traits, json_download
from recirc_core.ui.features.maps import (
    QUICK_MAP_TOKENS,
    TOKENS_FOR_A_CELL,
    map_entry,
    presets_to_mark,
)
from recirc_core.ui.plan import JobRequest, Plan, plan_on_dataset
from recirc_core.ui.results.entries import result_of
from recirc_core.ui.texts import BUNDLED, OWN_TEXT_INPUT, chosen_dataset, text_chooser

_SEARCH_LABEL = "Find a good setting"
_IF_LONG_ENOUGH = (
    "Half of your text is held out. A quarter of the tokens named here would double the figure."
)

SEARCH_VIEW = """
{% if entry.finished %}
  {{ lead(leads.search(result)) }}
  {{ warnings(tuning_sentences.tuning_warnings(result)) }}
  {% set values = dict(values_of_setting(result.setting), model=entry.label.model) %}
  {% set offer = "Use {}" if result.recommended else "Try {} anyway" %}
  <p class="actions">
    {{ set_button(offer.format(result.setting), values, "small strong") }}
    <button class="small" data-its-map>Show its map on Compare</button>
  </p>
{% endif %}
{% set measured = result.heatmap if entry.finished else result %}
{{ chart(heatmap.layer_map(entry.layers, measured, settings), "Map of loops") }}
"""
SEARCH_DETAILS = """
{% import "maps.html" as maps %}
{% if entry.finished %}
  {{ maps.tuning(result) }}
  {{ chart(curves.strength_plot(result.curve), "Change in perplexity at each strength") }}
{% endif %}
"""
CURVE_VIEW = """
{% if entry.finished %}
  {{ lead(leads.curve(result)) }}
  {{ warnings(sentences.sweep_warnings(result)) }}
{% endif %}
{{ chart(curves.strength_plot(result), "Change in perplexity at each strength") }}
<p class="hint">
  {{ "Perplexity" | explained }} below zero is better. Where the grey band covers zero, the change
  could be chance. <span class="on-page">Click a point to use its strength.</span>
</p>
"""


def lay_out(form: Form) -> None:
    with gr.Row():
        with gr.Column():
            intro(
                "Which setting predicts ordinary text best?",
                "The search tries every loop, and then judges the winner on text that it has not "
                "seen. Often the honest answer is that none helps.",
            )
            form.start_button("search", _SEARCH_LABEL, elem_classes="first-step")
            panel("search")
        with gr.Column():
            intro("How strong should this loop be?", "Try the present loop at several strengths.")
            form.start_button(
                "curve", "Draw the strength curve", variant="secondary", elem_classes="first-step"
            )
            panel("curve")
    with form.fold("search-options", "Which text, and how much"):
        with gr.Row():
            text_chooser(form, "search_text")
            label = "Text for each loop in the search"
            hint = "Its first estimate and its final test each read up to 16 times this."
            sizes = token_count_menu(label, TOKENS_FOR_A_CELL, QUICK_MAP_TOKENS, hint)
            form.add("search_budget", sizes, called="length")
        slot("search")


def plan_search(controls: ControlValues, _: JobRequest) -> Plan:
    strength = controls.strength()
    # The search only starts from this strength. Using its winner must not make it out of date.
    controls.ignore("method", "alpha", "beta", "ramp")
    dataset = chosen_dataset(controls, "search_text")
    spec = partial(
        tune,
        dataset=dataset,
        strength=strength,
        max_tokens=controls["search_budget"],
        **controls.reading_options(),
    )
    # The slow imports are made on this thread, so that nobody else's job waits for them.
    for experiment in all_experiments():
        if experiment.name == "tune":
            experiment.import_modules()
    setting = f"from strength {strength}"
    return plan_on_dataset(controls, controls.run(spec), dataset, title="Search", setting=setting)


def plan_curve(controls: ControlValues, _: JobRequest) -> Plan:
    loop = controls.picked_loop()
    dataset = chosen_dataset(controls, "search_text")
    # The chosen strength only adds one point to the curve. A click on the curve sets the strength,
    # and must not make the curve out of date.
    controls.ignore("alpha")
    spec = partial(strength_curve, dataset=dataset, setting=loop, **controls.reading_options())
    job = controls.run(spec)
    setting = f"{loop.source}→{loop.destination} at each strength"
    return plan_on_dataset(controls, job, dataset, title="Strength curve", setting=setting)


def map_of(entry: Entry) -> Entry:
    """Return the map of a search as an entry of its own."""
    if entry.kind != SEARCH.kind or not entry.finished:
        raise InputError("That result has no map to open.")
    return map_entry(entry.label.model, entry.layers, result_of(entry).screened_map)


def _about_search(controls: ControlValues) -> dict[str, str]:
    """Say how small a gain the search could still detect."""
    detectable = detectable_gain(_tokens_for_final_test(controls))
    if controls["search_text"] != BUNDLED:
        detectable = f"{_IF_LONG_ENOUGH} {detectable}"
    return {"search": render("page.about_search", detectable)}


def _tokens_for_final_test(controls: ControlValues) -> int:
    """Count the held-out tokens on which the search's winner would be judged."""
    return tokens_available(controls, "search_text", MORE_TEXT * controls["search_budget"])


def _estimate_search(controls: ControlValues) -> Estimate:
    layers = controls.model().layers
    loop = controls.picked_loop()
    tokens = controls["search_budget"]
    available = _tokens_for_final_test(controls)
    return Estimate(
        _SEARCH_LABEL, lambda speed: tuning_seconds(speed, layers, loop, tokens, available)
    )


def _estimate_curve(controls: ControlValues) -> Estimate:
    layers = controls.model().layers
    loop = controls.picked_loop()
    return Estimate(
        f"Draw the strength curve for {loop.source}→{loop.destination}",
        lambda speed: speed.sweep_seconds(layers, every_strength(loop), DEFAULT_SWEEP_TOKENS),
    )


SEARCH = Feature(
    kind="search",
    title="Search",
    plan=plan_search,
    result=Tuning,
    partial_result=Sweep,
    view=SEARCH_VIEW,
    details=SEARCH_DETAILS,
    view_values=presets_to_mark,
    # This section has the curve's button and panel too.
    sections=[Section("Lab", lay_out, subtab="Find a setting", position=20)],
    downloads=json_download("search"),
    traits=Traits(script="search.js"),
    large_controls=OWN_TEXT_INPUT.large_controls,
    slots=_about_search,
    updates=lambda controls: {"start_search": button_update(controls, _estimate_search)},
    calls=[map_of],
)
CURVE = Feature(
    kind="curve",
    title="Strength curve",
    plan=plan_curve,
    result=Sweep,
    view=CURVE_VIEW,
    downloads={"Points (CSV)": lambda curve: ("curve.csv", to_csv(cell_table(curve)))},
    large_controls=OWN_TEXT_INPUT.large_controls,
    updates=lambda controls: {"start_curve": button_update(controls, _estimate_curve)},
)
