"""Recording the question on Compare as an explorable: one file that needs no server."""

from functools import partial

import gradio as gr

from recirc_core.experiments.answer_maps.recording import (
    PromptToRecord,
    RecordingPlan,
    record_explorable,
)
from recirc_core.present.control_values import ADAPTIVE
from recirc_core.present.explorable import explorable_html
from recirc_core.present.labels import about_query
from recirc_core.results.explorables import Explorable
from recirc_core.results.history import Label
from recirc_core.settings import Strength
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import html, panel
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section
from recirc_core.ui.features.answer_map import asking_of
from recirc_core.ui.plan import JobRequest, Plan

KIND = "explorable"
TITLE = "Recording to share"

VIEW = """
{% set maps = result.prompts[0].maps %}
{% set loops = count_of(maps[0].cells | length, "loop") %}
{{ lead("The recording is ready, with %s at %s." % (loops, count_of(maps | length, "strength"))) }}
<p class="actions">
  <button class="small strong" data-download="Recording (HTML)">Save the file</button>
  <span class="hint">It opens in any browser, with no network. It holds your question.</span>
</p>
"""


def lay_out(form: Form) -> None:
    with form.fold(KIND, "Take this with you, as one file"):
        html("explorable.about")
        label = "Add the tour from Look inside, for a lecture (2 MB more)"
        form.add("explorable_tour", gr.Checkbox(False, label=label))
        label = "A live explorer that readers can go on to (optional)"
        box = gr.Textbox("", label=label, placeholder="https://", max_lines=1)
        form.add("explorable_live", box, called="live explorer")
        form.start_button(KIND, "Record this question", variant="secondary", size="md")
        panel(KIND)


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    model = controls.model()
    prompt, strength = _prompt_and_strength(controls)
    recording = RecordingPlan(
        layers=model.layers,
        prompts=[prompt],
        beta=strength.beta,
        ramp=strength.ramp,
        tour=(model.tour or model.tour_setting) if controls["explorable_tour"] else None,
        live_address=controls.text("explorable_live"),
    )
    label = Label(title=TITLE, model=model.name, text=about_query(prompt.asking.query))
    return Plan(label, controls.run(partial(record_explorable, plan=recording)))


def _prompt_and_strength(controls: ControlValues) -> tuple[PromptToRecord, Strength]:
    """Open on the picked loop. The file holds every other, so a later pick does not outdate it."""
    asking = asking_of(controls)
    if controls.peek("method") == ADAPTIVE:
        return PromptToRecord(asking), Strength()
    picked = controls.picked_loop()
    controls.ignore("method", "source", "destination", "alpha")
    pair = (picked.source, picked.destination)
    return PromptToRecord(asking, pair, picked.alpha or None), picked.strength


EXPLORABLE = Feature(
    kind=KIND,
    title=TITLE,
    plan=plan,
    result=Explorable,
    view=VIEW,
    sections=[Section("Compare: prompt", lay_out, position=90)],
    downloads={"Recording (HTML)": lambda found: ("explorable.html", explorable_html(found))},
)
