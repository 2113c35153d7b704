"""Measuring perplexity: a score, the map, the strength curve and the search."""

from functools import partial

from recirc_core.engine import as_intervention
from recirc_core.experiments.score import score
from recirc_core.experiments.sweep import strength_curve, sweep
from recirc_core.experiments.tune import tune
from recirc_core.ui.actions.choices import Choices
from recirc_core.ui.actions.plan import JobRequest, Plan, planned
from recirc_core.ui.actions.texts import chosen_dataset, own_dataset

SCORE_BUDGETS = [512, 2048, 8192, 16384]


def score_text(choices: Choices, _: JobRequest) -> Plan:
    setting, dataset = choices.setting(), own_dataset(choices)
    options = {"dataset": dataset, "max_tokens": choices["score_budget"]} | choices.reading()
    job = choices.service.run(
        choices["model"], partial(score, intervention=as_intervention(setting), **options), "medium"
    )
    return planned(choices, "Score", setting, dataset, job, long=False)


def measure_map(choices: Choices, _: JobRequest) -> Plan:
    strength, dataset = choices.strength(), chosen_dataset(choices, "map_text")
    options = {"dataset": dataset, "strength": strength, "max_tokens": choices["map_budget"]} | choices.reading()
    job = choices.service.run(choices["model"], partial(sweep, spread=True, **options))
    return planned(choices, "Map", f"strength {strength}", dataset, job)


def search(choices: Choices, _: JobRequest) -> Plan:
    strength, dataset = choices.strength(), chosen_dataset(choices, "search_text")
    options = {"dataset": dataset, "strength": strength, "max_tokens": choices["search_budget"]} | choices.reading()
    job = choices.service.run(choices["model"], partial(tune, **options))
    return planned(choices, "Search", f"from strength {strength}", dataset, job)


def draw_curve(choices: Choices, _: JobRequest) -> Plan:
    setting, dataset = choices.fixed(), chosen_dataset(choices, "search_text")
    del choices.used["alpha"]  # It only adds a point, and a click on the curve changes it.
    spec = partial(strength_curve, dataset=dataset, setting=setting, **choices.reading())
    loop = f"{setting.source}→{setting.destination} at each strength"
    return planned(choices, "Strength curve", loop, dataset, choices.service.run(choices["model"], spec))
