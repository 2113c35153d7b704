"""Finding a setting for the list under Judge. judge.py lays out its button and its panel."""

from functools import partial

from recirc_core.experiments.finding.find import find_setting, usable_questions
from recirc_core.present.findings import setting_name
from recirc_core.present.summaries.answer_maps import item_table, mean_map_table
from recirc_core.present.tables import to_csv
from recirc_core.results.findings import Finding
from recirc_core.results.history import Entry, Label
from recirc_core.results.record import validated
from recirc_core.results.requests import Query
from recirc_core.ui.controls import ANSWER_OPTIONS, ControlValues
from recirc_core.ui.feature import Feature
from recirc_core.ui.features.prompt_lists import OWN_LIST, PROMPTS_INPUT, chosen_list
from recirc_core.ui.plan import JobRequest, Plan

TITLE = "A setting for your questions"

VIEW = """
{% import "finding.html" as finding %}
{{ finding.whole(result) }}
"""
DETAILS = """
<p>{{ findings.evidence(result) | join(" ") | explained }}</p>
"""


def plan(controls: ControlValues, _: JobRequest) -> Plan:
    chosen = chosen_list(controls)
    usable_questions(chosen.questions)  # Too short a list is refused before any model loads.
    # A bundled list gets no system prompt from the page, which hides that box for it.
    is_own = controls["list_source"] == OWN_LIST
    names = [name for name in ANSWER_OPTIONS if is_own or name != "system"]
    options = {name: controls[f"list_{name}"] for name in names}
    # Only the options of this query are used, so "any" is a dummy prompt.
    query = validated(Query, prompt="any", bos=bool(controls["bos"]), **options)

    spec = partial(find_setting, questions=chosen.questions, options=query, notes=chosen.notes)
    label = Label(title=TITLE, model=controls.model().name, text=chosen.name)
    return Plan(label, controls.run(spec), amend_entry=_named_after_its_setting)


def _named_after_its_setting(entry: Entry, finding: Finding) -> Entry:
    label = entry.label.model_copy(update={"setting": setting_name(finding.setting)})
    return entry.model_copy(update={"label": label})


FIND = Feature(
    kind="find",
    title=TITLE,
    plan=plan,
    result=Finding,
    view=VIEW,
    details=DETAILS,
    downloads={
        "Questions (CSV)": lambda finding: ("questions.csv", to_csv(item_table(finding))),
        "Mean map (CSV)": lambda finding: ("mean-map.csv", to_csv(mean_map_table(finding))),
    },
    large_controls=PROMPTS_INPUT.large_controls,
)
