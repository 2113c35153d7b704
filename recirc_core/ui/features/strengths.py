"""The strength slider: the picked loop's answer at every strength, measured ahead of the drag.

The same panel shows the outcome of a search for the gentlest setting that changes the answer.
"""

from functools import partial

from recirc_core.experiments.answer_maps.strengths import gentlest_change, strength_range
from recirc_core.present.control_values import values_of_setting
from recirc_core.present.labels import about_query
from recirc_core.present.summaries.answer_maps import strength_table
from recirc_core.present.tables import to_csv
from recirc_core.results.answer_maps import StrengthRange
from recirc_core.results.history import Entry, Label
from recirc_core.ui.components.form import Form
from recirc_core.ui.components.widgets import panel
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.feature import Feature, Section, Traits
from recirc_core.ui.features.alternatives import QUESTION_TAB
from recirc_core.ui.features.answer_map import asking_of, values_of_recorded
from recirc_core.ui.opening import recording_on_show
from recirc_core.ui.plan import JobRequest, Plan
from recirc_core.ui.results.entries import content_id

KIND = "strengths"
TITLE = "Strengths"

VIEW = """
{% import "strengths.html" as strengths %}
{{ strengths.whole(result) }}
"""
DETAILS = """
{% import "strengths.html" as strengths %}
{{ strengths.details(result) }}
"""


def lay_out(form: Form) -> None:
    form.started_by_script(KIND)
    panel(KIND)


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    asking = asking_of(controls)
    label = Label(title=TITLE, model=controls.model().name, text=about_query(asking.query))
    if controls.peek("gentlest"):
        job = controls.run(partial(gentlest_change, asking=asking), "medium")
        return Plan(label, job, amend_entry=_named_after_its_loop)
    loop = controls.picked_loop()
    # The present strength only adds a point. The slider sets it, and must not outdate the range.
    controls.ignore("alpha")
    job = controls.run(partial(strength_range, asking=asking, loop=loop), "medium")
    return Plan(label, job, amend_entry=_named_after_its_loop)


def _named_after_its_loop(entry: Entry, measured: StrengthRange) -> Entry:
    label = entry.label.model_copy(update={"setting": f"{measured.source}→{measured.destination}"})
    return entry.model_copy(update={"label": label})


def _stored_range(controls: ControlValues) -> Entry | None:
    recording = recording_on_show(controls)
    if recording is None:
        return None
    measured = recording.strengths
    values = values_of_recorded(measured) | values_of_setting(measured.setting_at(0))
    for name in ("alpha", "other_loops", "passes"):
        del values[name]
    result = measured.model_dump_json()
    label = Label(title=TITLE, model=measured.provenance.model, text=about_query(measured.query))
    entry = Entry(id=content_id(result), kind=KIND, label=label, controls=values, result=result)
    return _named_after_its_loop(entry, measured)


STRENGTHS = Feature(
    kind=KIND,
    title=TITLE,
    plan=plan,
    result=StrengthRange,
    view=VIEW,
    details=DETAILS,
    sections=[Section("Compare: map", lay_out, subtab=QUESTION_TAB, position=2)],
    downloads={
        "Points (CSV)": lambda measured: ("strengths.csv", to_csv(strength_table(measured)))
    },
    traits=Traits(replaces_running=True, stored_name="Recorded", script="strengths.js"),
    stored=_stored_range,
)
