"""The map for a question, a found setting and showcases, as the commands print and export them."""

from typing import Any

import pandas as pd

from recirc_core.present import answer_maps, findings, sentences
from recirc_core.present.summary import Summary
from recirc_core.results.answer_maps import AnswerMap, StrengthRange
from recirc_core.results.findings import Finding
from recirc_core.results.showcases import Showcases

_LOOPS_LISTED = 10
_ANSWERS_LISTED = 8
_ONLY_SLOPES = (
    "A slope is how the margin starts to move as the strength leaves zero. It is an estimate, and "
    "no result: give an alpha to measure the loops."
)


def answer_map_summary(found: AnswerMap) -> Summary:
    outcome = answer_maps.headline(found) if found.measured_cells else _ONLY_SLOPES
    tables = {}
    groups = answer_maps.groups_of(found)[:_ANSWERS_LISTED]
    if groups:
        rows = [(len(group.cells), answer_maps.quote(group.answer)) for group in groups]
        tables["The commonest answers"] = pd.DataFrame(rows, columns=["Loops", "Answer"])

    cells = answer_map_table(found).drop(columns=["answer", "measured"], errors="ignore")
    by = "slope" if found.alpha is None else "margin_change"
    # A margin that favours `toward` already is moved against that by the lowest figures.
    hardest = cells.sort_values(by, ascending=found.plain_margin > 0).head(_LOOPS_LISTED)
    tables["The loops that push hardest against the plain model's choice"] = hardest.round(2)
    return Summary(
        headline=f"{answer_maps.contrast(found)} {outcome}",
        tables=tables,
        conditions=f"{sentences.machine(found.provenance)}.",
        warnings=sentences.warnings(found.provenance, found.query.bos),
    )


def _cell_columns(found: AnswerMap) -> list[str]:
    columns = ["source", "destination", "slope"]
    if found.alpha is not None:
        columns += ["margin_change", "measured"]
    if found.plain_answer is not None:
        columns.append("answer")
    return columns


def _cell_rows(found: AnswerMap) -> list[dict[str, Any]]:
    columns = _cell_columns(found)
    return [{name: getattr(cell, name) for name in columns} for cell in found.cells]


def answer_map_table(found: AnswerMap) -> pd.DataFrame:
    """Tabulate the cells, with only the columns that were asked for."""
    return pd.DataFrame(_cell_rows(found))


def answer_map_json(found: AnswerMap) -> dict[str, Any]:
    return found.model_dump(exclude={"seconds_for_the_rest"}) | {"cells": _cell_rows(found)}


def strength_table(measured: StrengthRange) -> pd.DataFrame:
    return pd.DataFrame(point.model_dump() for point in measured.points)


def finding_summary(finding: Finding) -> Summary:
    biases = [findings.bias_warning(bias) for bias in finding.biases]
    tables = {}
    for caption, gained in (("Gained", True), ("Lost", False)):
        rows = [
            {
                "Question": item.number + 1,
                "Expected": item.expected,
                "Plain": answer_maps.quote(item.plain.answer),
                "Recirculated": answer_maps.quote(item.recirculated.answer),
            }
            for item in findings.flipped(finding, gained)
        ]
        if rows:
            tables[caption] = pd.DataFrame(rows)
    paragraphs = [findings.headline(finding), *biases, " ".join(findings.evidence(finding))]
    return Summary(
        headline="\n\n".join(paragraphs),
        tables=tables,
        conditions=f"{sentences.machine(finding.provenance)}.",
        warnings=[*finding.notes, *sentences.warnings(finding.provenance, bos=True)],
    )


def item_table(finding: Finding) -> pd.DataFrame:
    """Tabulate each item's margins and, where it was held out, its answers and their marks."""
    rows = []
    for item in finding.items:
        row: dict[str, object] = {
            "number": item.number + 1,
            "prompt": item.prompt,
            "expected": item.expected,
            "rival": item.rival,
            "held_out": item.control is not None,
        }
        sides = {"plain": item.plain, "recirculated": item.recirculated, "control": item.control}
        for side, outcome in sides.items():
            row[f"{side}_margin"] = outcome.margin if outcome else None
            row[f"{side}_answer"] = outcome.answer if outcome and item.control else None
            row[f"{side}_mark"] = outcome.right if outcome else None
        rows.append(row)
    return pd.DataFrame(rows)


def mean_map_table(finding: Finding) -> pd.DataFrame:
    columns = {"source", "destination", "slope"}
    return pd.DataFrame(cell.model_dump(include=columns) for cell in finding.cells)


def finding_json(finding: Finding) -> dict[str, Any]:
    """Return the fields that docs/commands.md lists for `questions --find --json`."""
    fields = finding.model_dump(mode="json", exclude={"items", "cells", "verdict"})
    return fields | {
        "verdict": findings.headline(finding),
        "held_out": finding.verdict.model_dump(mode="json"),
        "rows": [item.model_dump(mode="json") for item in finding.items],
        "cells": mean_map_table(finding).to_dict("records"),
    }


def showcases_summary(showcases: Showcases) -> Summary:
    paragraphs = [f"{len(showcases.holding)} of {len(showcases.tried)} tasks gave a showcase."]
    for showcase in showcases.tried:
        outcome = "holds" if showcase.holds else "does not hold"
        sentences_of_it = [
            f"{showcase.task}: {findings.setting_name(showcase.setting)} {outcome}.",
            findings.showcase_benefit(showcase),
            findings.showcase_cost(showcase),
            *findings.showcase_checks(showcase),
        ]
        paragraphs.append(" ".join(sentences_of_it))
    return Summary(
        "\n\n".join(paragraphs), conditions=f"{sentences.machine(showcases.provenance)}."
    )
