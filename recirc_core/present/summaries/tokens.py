"""The summaries of recirculating only some tokens: a single one, or averages over many.

A lag is the distance from the recirculated token to a later one. A word class is a part of speech.
"""

from collections.abc import Mapping
from itertools import compress

import pandas as pd

from recirc_core.present import sentences
from recirc_core.present.summary import (
    PAPER,
    Bars,
    Summary,
    after_mixer_caveat,
    conditions_of,
    warnings_of,
)
from recirc_core.results.effects import Effect
from recirc_core.results.tokens import COMMON_LAGS, Average, Influence, TokenAverages, WordClass
from recirc_core.stats.discoveries import reliable_cells
from recirc_core.strings import count_of

_CHANGES_LISTED = 8
_UNIT = "in thousandths of a nat for each later token"
_LAG_CAPTION = f"One recirculated token's effect by lag, {_UNIT}. Below zero is better."
_POSITION_CAPTION = f"By its position, {_UNIT}, over the next {COMMON_LAGS} tokens."
_CLASS_CAPTION = (
    "Change in perplexity with one class of words recirculated, against as many random tokens."
)


def influence_summary(result: Influence) -> Summary:
    """Give the whole effect of one recirculated token, and the later tokens that changed most."""
    # The very next token is predicted before the second pass, so it can't change.
    later = range(result.position + 2, len(result.deltas))
    largest_first = sorted(later, key=lambda position: -abs(result.deltas[position]))
    rows = [
        {
            "Position": position,
            "Token": repr(result.pieces[position]),
            "Change (nats)": f"{result.deltas[position]:+.4f}",
        }
        for position in largest_first[:_CHANGES_LISTED]
    ]
    total_change = sum(result.deltas[position] for position in later)
    headline = (
        f"Recirculating only {result.pieces[result.position]!r} changed the surprise at the "
        f"{count_of(len(later), 'later token')} by {total_change:+.4f} nats in all. "
        "One token is an anecdote."
    )
    return Summary(
        headline=headline,
        tables={"The largest changes. Below zero is better.": pd.DataFrame(rows)} if rows else {},
        conditions=conditions_of(result),
        paper=PAPER["experiments"]["one_token"],
        warnings=warnings_of(result, len(result.pieces)),
    )


def token_averages_summary(result: TokenAverages) -> Summary:
    """Name the word classes that beat random tokens, above tables by lag, position and class."""
    differences = {name: row.difference for name, row in result.by_word_class.items()}
    intervals = [difference.interval_percent for difference in differences.values()]
    if any(interval is not None for interval in intervals):
        headline = after_mixer_caveat(result, _word_class_finding(differences))
    else:
        headline = sentences.too_short()
    conditions = (
        f"{conditions_of(result)} {sentences.text_used(result.text)} "
        "With this many rows, one may look real by chance."
    )
    by_lag = {lag: (average.mean, average.interval) for lag, average in result.by_lag.items()}
    return Summary(
        headline=headline,
        tables={
            _LAG_CAPTION: _table_of_averages("Lag", result.by_lag),
            _POSITION_CAPTION: _table_of_averages("Position", result.by_position),
            _CLASS_CAPTION: _table_of_word_classes(result.by_word_class),
        },
        conditions=conditions,
        paper=PAPER["experiments"]["tokens"],
        warnings=warnings_of(result, result.text.window),
        charts=[
            Bars(title="How long it lasts", axis="Tokens later", values=by_lag, unit="nats"),
            Bars.of(title="Against random tokens", axis="Class", effects=differences),
        ],
    )


def _word_class_finding(differences: Mapping[str, Effect]) -> str:
    """Name the classes that differ from random tokens, allowing for how many were tried."""
    is_reliable = reliable_cells(list(differences.values()))
    reliable = list(compress(differences, is_reliable))
    better = ", ".join(name for name in reliable if differences[name].helps)
    worse = ", ".join(name for name in reliable if differences[name].harms)
    return (
        f"Kinds of word that gain more from a second pass than random words do, beyond chance: "
        f"{better or 'none'}. "
        f"Kinds that gain less: {worse or 'none'}."
    )


def _table_of_averages(heading: str, averages: Mapping[str, Average]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            heading: label,
            "Tokens recirculated": average.samples,
            "Change": _thousandths(average.mean),
            "95% interval": _interval_in_thousandths(average),
        }
        for label, average in averages.items()
    )


def _interval_in_thousandths(average: Average) -> str:
    if average.interval is None:
        return "too few to judge"
    low, high = average.interval
    return f"{_thousandths(low)} to {_thousandths(high)}"


def _thousandths(nats: float) -> str:
    return f"{1000 * nats:+.3f}"


def _table_of_word_classes(word_classes: Mapping[str, WordClass]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Class": name,
            "Tokens recirculated": word_class.recirculated_tokens,
            "These words": sentences.effect(word_class.words),
            "Random tokens": sentences.effect(word_class.random),
            "Difference": sentences.effect(word_class.difference),
        }
        for name, word_class in word_classes.items()
    )
