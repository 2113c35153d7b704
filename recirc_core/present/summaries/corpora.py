"""The summary of one setting's effect on several corpora."""

import pandas as pd

from recirc_core.present import leads, sentences
from recirc_core.present.summary import (
    PAPER,
    Summary,
    after_mixer_caveat,
    conditions_of,
    warnings_of,
)
from recirc_core.results.corpora import Corpora, CorpusRow
from recirc_core.strings import count_of

_CAPTION = "Change in perplexity, with 95% intervals. Below zero is better."


def corpora_summary(result: Corpora) -> Summary:
    """Count the corpora that were helped and harmed, above a table with a row for each."""
    longest = max(row.text.window for row in result.rows)
    conditions = (
        f"{conditions_of(result)} Windows have up to {longest:,} tokens. LongPPL counts only the "
        "tokens that the plain model predicts far better from a whole window than from the last "
        f"{result.short_context} or so."
    )
    return Summary(
        headline=_headline(result),
        tables={_CAPTION: _table(result.rows)},
        conditions=conditions,
        paper=PAPER["experiments"]["corpora"],
        warnings=_warnings(result, longest),
        lead=_lead(result),
    )


def _lead(result: Corpora) -> str:
    """Word the result on one text, which is all that the page measures."""
    row, *others = result.rows
    if others:
        return ""
    return leads.prediction(row.with_bos, row.temperature, row.control)


def _headline(result: Corpora) -> str:
    too_short = [
        sentences.too_short(row.text.name)
        for row in result.rows
        if row.with_bos.interval_percent is None
    ]
    if len(too_short) == len(result.rows):
        return " ".join(too_short)
    return " ".join([_finding(result), *too_short])


def _finding(result: Corpora) -> str:
    """Count the gains and harms among the corpora that are long enough to judge."""
    changes = [row.with_bos for row in result.rows if row.with_bos.interval_percent]
    texts = count_of(len(changes), "text")
    helped = sum(change.helps for change in changes)
    harmed = sum(change.harms for change in changes)
    finding = (
        f"With BOS, recirculation helped beyond noise on {helped} of {texts} "
        f"and did harm on {harmed}."
    )
    controls = [row.control for row in result.rows if row.control]
    if not controls:
        return after_mixer_caveat(result, finding)
    credited = sum(control.credits_feedback for control in controls)
    return f"Beyond its no-feedback control, this mixer gained on {credited} of {texts}. {finding}"


def _table(rows: list[CorpusRow]) -> pd.DataFrame:
    table = pd.DataFrame(_table_row(row) for row in rows)
    if not any(row.control for row in rows):
        table = table.drop(columns="Beyond its control")
    return table


def _table_row(row: CorpusRow) -> dict[str, str]:
    cells = {
        "Corpus": row.text.name,
        "Tokens": f"{row.with_bos.tokens:,}",
        "Beyond its control": sentences.effect(row.control.remaining) if row.control else "",
        "With BOS": sentences.effect(row.with_bos),
    }

    if row.without_bos:
        cells["Without BOS"] = sentences.effect(row.without_bos)
    else:
        cells["Without BOS"] = "the model has none"

    if row.long_ppl:
        key_tokens = count_of(row.long_ppl.tokens, "key token")
        cells["LongPPL"] = f"{sentences.effect(row.long_ppl)}, {key_tokens}"
    else:
        cells["LongPPL"] = "no key token"

    temperature = row.temperature
    cells["Temperature alone"] = sentences.percent(temperature.alone_percent) if temperature else ""
    cells["Left after it"] = sentences.effect(temperature.remaining) if temperature else ""
    return cells


def _warnings(result: Corpora, longest: int) -> list[str]:
    about_rows = [sentences.overlap(row.overlap, row.text.name) for row in result.rows]
    if any(row.temperature and row.temperature.at_limit for row in result.rows):
        about_rows.append(sentences.TEMPERATURE_LIMIT_WARNING)
    changes = [row.with_bos for row in result.rows]
    return warnings_of(result, longest, *about_rows, effects=changes)
