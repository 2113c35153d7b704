"""A study's result in words and tables, the same on the page and on the command line."""

from dataclasses import dataclass, field, replace

import pandas as pd

from recirc_core import wording
from recirc_core.records import Effect, MixerCard, Sweep
from recirc_core.studies import paper
from recirc_core.studies.influence import COMMON_LAGS
from recirc_core.studies.results import (
    Accuracies,
    Average,
    Corpora,
    Influence,
    Looping,
    Measured,
    TaskMap,
    TaskResult,
    TokenStudy,
)

UPPER_BOUND = "Upper bound: this setting was chosen on the very items that it is scored on, so expect less on others."


@dataclass(frozen=True)
class Findings:
    headline: str
    tables: dict[str, pd.DataFrame]
    conditions: str
    paper: str | None = None
    warnings: list[str] = field(default_factory=list)


def of_corpora(result: Corpora) -> Findings:
    gains, harms = (sum(_moved(row.with_bos, sign) for row in result.rows) for sign in (-1, 1))
    table = pd.DataFrame(
        {
            "Corpus": row.text.name,
            "Tokens": f"{row.with_bos.tokens:,}",
            "With BOS": wording.effect(row.with_bos),
            "Without BOS": wording.effect(row.without_bos) if row.without_bos else "the model has none",
            "LongPPL": f"{wording.effect(key)}, {wording.count(key.tokens, 'key token')}"
            if (key := row.long_ppl)
            else "no key token",
            "Temperature alone": wording.percent(row.temperature.alone_percent) if row.temperature else "",
            "Left after it": wording.effect(row.temperature.remaining) if row.temperature else "",
        }
        for row in result.rows
    )
    longest = max(row.text.window for row in result.rows)
    overlaps = [wording.overlap(row.overlap, row.text.name) for row in result.rows]
    return Findings(
        f"With BOS, recirculation helped beyond noise on {gains} of {wording.count(len(result.rows), 'text')} "
        f"and did harm on {harms}.",
        {"Change in perplexity, with 95% intervals. Below zero is better.": table},
        f"{_conditions(result)} Windows have up to {longest:,} tokens. LongPPL counts only the tokens that the plain "
        f"model predicts far better from a whole window than from the last {result.short_context} or so.",
        paper.CORPORA,
        _warnings(result, longest) + list(filter(None, overlaps)),
    )


def of_looping(result: Looping) -> Findings:
    def summary(name: str, measured: Sweep) -> dict[str, object]:
        cells, best = measured.cells, min(measured.cells, key=lambda cell: cell.change_percent)
        return {
            "Method": name,
            "Pairs that help": sum(_moved(cell, -1) for cell in cells),
            "Pairs that harm": sum(_moved(cell, 1) for cell in cells),
            "Median change": wording.percent(pd.Series([cell.change_percent for cell in cells]).median()),
            "Best pair": f"{best.source}→{best.destination}: {wording.effect(best)}",
        }

    ours, theirs, first = (
        summary("Recirculation", result.recirculation),
        summary("Looping", result.looping),
        result.recirculation,
    )
    return Findings(
        f"Over {wording.count(len(first.cells), 'pair')}, the median change in perplexity is {ours['Median change']} "
        f"with recirculation and {theirs['Median change']} with looping.",
        {"Help and harm count only beyond noise.": pd.DataFrame([ours, theirs])},
        f"Strength {first.cells[0].alpha:g}, {wording.machine(first.provenance)}. {wording.text_used(first.text)} "
        f"{wording.BEST_CELL_WARNING}",
        paper.LOOPING,
        wording.warnings(first.provenance, first.text.bos),
    )


def of_influence(result: Influence) -> Findings:
    later = list(enumerate(result.deltas))[(result.position or 0) + 2 :]
    table = pd.DataFrame(
        {"Position": at, "Token": repr(result.pieces[at]), "Change (nats)": f"{delta:+.4f}"}
        for at, delta in sorted(later, key=lambda each: -abs(each[1]))[:8]
    )
    return Findings(
        f"Recirculating only {result.pieces[result.position or 0]!r} changed the surprise at the "
        f"{wording.count(len(later), 'later token')} by {sum(result.deltas):+.4f} nats in all. "
        "One token is an anecdote.",
        {"The largest changes. Below zero is better.": table} if later else {},
        _conditions(result),
        warnings=_warnings(result, len(result.pieces)),
    )


def of_tokens(result: TokenStudy) -> Findings:
    def averages(name: str, groups: dict[str, Average]) -> pd.DataFrame:
        return pd.DataFrame(
            {name: label, "Tokens recirculated": each.samples, "Change": f"{1000 * each.mean:+.3f}"}
            | {"95% interval": " to ".join(f"{1000 * end:+.3f}" for end in each.interval or ()) or "too few to judge"}
            for label, each in groups.items()
        )

    classes = pd.DataFrame(
        {"Class": name, "Tokens recirculated": each.recirculated_tokens, "These words": wording.effect(each.words)}
        | {"Random tokens": wording.effect(each.random), "Difference": wording.effect(each.difference)}
        for name, each in result.by_word_class.items()
    )
    better, worse = (
        ", ".join(name for name, each in result.by_word_class.items() if _moved(each.difference, sign)) or "none"
        for sign in (-1, 1)
    )
    unit = "in thousandths of a nat for each later token"
    return Findings(
        f"Word classes that did better than random tokens, beyond noise: {better}. Worse: {worse}.",
        {
            f"One recirculated token's effect by lag, {unit}. Below zero is better.": averages("Lag", result.by_lag),
            f"By its position, {unit} up to {COMMON_LAGS}.": averages("Position", result.by_position),
            "Change in perplexity with one class of words recirculated, against as many random tokens.": classes,
        },
        f"{_conditions(result)} {wording.text_used(result.text)} With this many rows, one may look real by chance.",
        paper.TOKENS,
        _warnings(result, result.text.window),
    )


def of_task(result: TaskResult) -> Findings:
    def row(name: str, each: Accuracies) -> dict[str, object]:
        return {
            "Items": f"{name} ({each.items:,})",
            "Plain": f"{each.plain_accuracy:.1%}",
            "Recirculated": f"{each.recirculated_accuracy:.1%}",
            "Difference in points": _points(each),
            "Gained": each.gained,
            "Lost": each.lost,
            "p": f"{each.p_value:.2g}",
            "Chance": f"{each.chance:.0%}",
        }

    noise = "beyond" if result.p_value < 0.05 else "within"
    headline = (
        f"On {wording.count(result.items, 'item')} of {result.task}, accuracy went from {result.plain_accuracy:.1%} to "
        f"{result.recirculated_accuracy:.1%}: {result.gained} gained and {result.lost} lost, which is {noise} noise."
    )
    chance = f"The plain model does no better than chance ({result.chance:.0%}), so a change here says little."
    margin = (
        "" if result.margin_change is None else f" The right answer's log-odds moved by {result.margin_change:+.3f}."
    )
    seen = wording.overlap(result.overlap, "these items")
    # Crossed groups are small, and are left to the JSON.
    rows = [row("all", result), *(row(name, each) for name, each in result.groups.items() if ", " not in name)]
    return Findings(
        headline,
        {"The difference has a 95% interval. p is the chance of one so large by luck alone.": pd.DataFrame(rows)},
        _conditions(result)
        + margin
        + " The items are model-written, and are not the paper's." * (result.task in paper.OWN_ITEMS),
        paper.for_task(result.task),
        [UPPER_BOUND] * result.upper_bound
        + [chance] * result.at_chance
        + _warnings(result, result.longest)
        + list(filter(None, [seen])),
    )


def of_task_map(result: TaskMap) -> Findings:
    best = of_task(result.best)
    headline = (
        f"The best of {wording.count(len(result.heatmap.cells), 'pair')} is {result.best.setting}. {best.headline}"
    )
    return replace(best, headline=headline)


def _points(each: Accuracies) -> str:
    low, high = (100 * end for end in each.interval)
    return f"{100 * each.difference:+.1f} ({low:+.1f} to {high:+.1f})".replace("-", "−")


def _moved(effect: Effect, sign: int) -> bool:
    return effect.beyond_noise and sign * effect.change_percent > 0


def _conditions(result: Measured) -> str:
    return f"{result.setting}, {wording.machine(result.provenance)}."


def _warnings(result: Measured, tokens: int) -> list[str]:
    too_long = result.setting.length_warning(tokens) if isinstance(result.setting, MixerCard) else None
    return [*filter(None, [too_long]), *wording.warnings(result.provenance, result.bos)]
