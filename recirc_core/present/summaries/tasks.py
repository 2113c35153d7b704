"""The summaries of a task's accuracy, at one setting or over a map of layer pairs."""

import re
from dataclasses import replace

import pandas as pd

from recirc_core.present import sentences
from recirc_core.present.findings import counts
from recirc_core.present.summary import (
    PAPER,
    LayerMap,
    Summary,
    after_mixer_caveat,
    conditions_of,
    warnings_of,
)
from recirc_core.results.tasks import Accuracies, TaskMap, TaskResult
from recirc_core.strings import count_of

UPPER_BOUND = (
    "Upper bound: this setting was chosen on the very items that it is scored on, "
    "so expect less on others."
)
_CAPTION = "The difference has a 95% interval. p is the chance of one so large by luck alone."
_TITLES = {"instruction": "the instruction game", "context": "contextualization"}
_MODEL_WRITTEN_TASKS = (
    "instruction",
    "context",
    "bundled questions (acc)",
    "bundled sums (exact_match)",
)
# On a task's map, a change in the error rate of this many points gets full colour.
_FULL_COLOUR_POINTS = 20


def task_title(result: TaskResult) -> str:
    """Name the task in everyday words, without lm-evaluation-harness's name for its metric."""
    title = _TITLES.get(result.task, result.task)
    title = re.sub(r" \((acc|exact_match|pass@1)\)$", "", title)
    title = title.replace("(acc_norm)", "(allowing for length)")
    return re.sub(r"\(pass@(\d+)\)$", r"(best of \1 tries)", title)


def task_summary(result: TaskResult) -> Summary:
    """Give both accuracies, a table by group of items, and on the page the answers that flipped."""
    noise = "beyond" if result.beyond_noise else "within"
    headline = (
        f"On {count_of(result.items, 'item')} of {task_title(result)}, accuracy went from "
        f"{result.plain_accuracy:.1%} to {result.recirculated_accuracy:.1%}: "
        f"{result.gained} gained and {result.lost} lost, which is {noise} noise."
    )
    return Summary(
        headline=after_mixer_caveat(result, headline),
        tables={_CAPTION: _table(result)},
        conditions=_conditions(result),
        paper=_result_in_paper(result.task),
        warnings=_warnings(result),
        lead=_lead(result),
        panel=("experiment.flipped", result),
    )


def _lead(result: TaskResult) -> str:
    plain, recirculated = counts(result)
    scores = (
        f"With the loop, the model got {recirculated:,} of {result.items:,} right, "
        f"and without it {plain:,}"
    )
    if result.at_chance:
        return f"{scores}, but it does no better than guessing here, so that says little."
    if result.beyond_noise:
        return f"{scores}, a difference that is more than chance explains."
    return f"{scores}, so there is no difference that chance would not explain."


def task_map_summary(result: TaskMap) -> Summary:
    """Summarise the best pair, on held-out items if there are any, above a map of all pairs."""
    best = result.best
    cells = result.heatmap.cells
    if best.difference > 0:
        choice = f"The best of {count_of(len(cells), 'pair')} is {best.setting}."
    else:
        choice = (
            f"No pair improved on the plain model, of the {len(cells)} tried. With {best.setting}:"
        )
    summary = task_summary(result.held_out or best)
    headline = f"{choice} {summary.headline}"
    if result.held_out:
        headline += " These items had no part in choosing it."
    chart = LayerMap(
        title="Change in the error rate, in points",
        detail=f"{best.items} items of {task_title(best)} at strength {result.heatmap.alpha:g}",
        sweep=result.heatmap,
        limit=_FULL_COLOUR_POINTS,
    )
    on_which = "on new questions" if result.held_out else "on the questions that chose it"
    lead = f"The best of {count_of(len(cells), 'loop')} was tried {on_which}. {summary.lead}"
    return replace(summary, headline=headline, lead=lead, charts=[chart])


def _table(result: TaskResult) -> pd.DataFrame:
    rows = [_table_row("all", result)]
    for name, accuracies in result.groups.items():
        # A name with a comma is the intersection of two groups, which is small, so only the JSON
        # has it.
        is_crossed = ", " in name
        if not is_crossed:
            rows.append(_table_row(name, accuracies))
    return pd.DataFrame(rows)


def _table_row(name: str, accuracies: Accuracies) -> dict[str, object]:
    low, high = accuracies.interval
    difference = f"{_points(accuracies.difference)} ({_points(low)} to {_points(high)})"
    row: dict[str, object] = {
        "Items": f"{name} ({accuracies.items:,})",
        "Plain": f"{accuracies.plain_accuracy:.1%}",
        "Recirculated": f"{accuracies.recirculated_accuracy:.1%}",
        "Difference in points": difference,
        "Gained": accuracies.gained,
        "Lost": accuracies.lost,
        "p": f"{accuracies.p_value:.2g}",
    }
    if accuracies.chance:
        row["Chance"] = f"{accuracies.chance:.0%}"
    return row


def _points(share: float) -> str:
    """Write a difference between two shares in percentage points."""
    return sentences.with_minus_signs(f"{100 * share:+.1f}")


def _conditions(result: TaskResult) -> str:
    text = conditions_of(result)
    if result.margin_change is not None:
        text += f" The right answer's log-odds moved by {result.margin_change:+.3f}."
    if result.task in _MODEL_WRITTEN_TASKS:
        text += " The items are model-written, and are not the paper's."
    return text


def _result_in_paper(task: str) -> str | None:
    findings: dict[str, str] = PAPER["tasks"]
    for name, finding in findings.items():
        if task.lower().startswith(name):
            return finding
    return None


def _warnings(result: TaskResult) -> list[str]:
    about_task: list[str | None] = []
    if result.upper_bound:
        about_task.append(UPPER_BOUND)
    if result.at_chance:
        about_task.append(_at_chance_warning(result.chance))
    about_task.append(sentences.overlap(result.overlap, "these items"))
    return warnings_of(result, result.longest, *about_task)


def _at_chance_warning(chance: float) -> str:
    if chance == 0:
        return "The plain model got none right, so a change here says little."
    return (
        f"The plain model does no better than chance ({chance:.0%}), so a change here says little."
    )
