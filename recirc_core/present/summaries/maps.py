"""The summaries of maps of layer pairs: a sweep, a screen, and the looping control.

A sweep measures pairs. A screen estimates every pair's slope: how fast perplexity changes as the
strength leaves zero. Looping is the simpler method of running the layers between a pair twice.
"""

import statistics
from itertools import compress

import pandas as pd

from recirc_core.present import leads, sentences
from recirc_core.present.summary import PAPER, LayerMap, Summary
from recirc_core.results.maps import Cell, Looping, Screen, Slope, Sweep
from recirc_core.stats.discoveries import reliable_cells, reliable_slopes
from recirc_core.strings import count_of

_PAIRS_LISTED = 10
_USE_TUNE = "`recirc tune` does that."


def sweep_summary(sweep: Sweep) -> Summary:
    """List the best pairs, or the steepest if the sweep is a screen."""
    lines = _screen_lines(sweep.screen) if sweep.screen else _cell_lines(sweep)
    return Summary("\n".join(lines), warnings=sentences.sweep_warnings(sweep))


def sweep_json(sweep: Sweep) -> object:
    """Return the data that `--json` prints, which for a screen is the screen alone."""
    return (sweep.screen or sweep).model_dump()


def _cell_lines(sweep: Sweep) -> list[str]:
    cells = sweep.best_first
    pairs = f"{len(cells)} pairs at strength {sweep.alpha:g}"
    if sweep.can_be_judged:
        unreliable = reliable_cells(cells).count(False)
        lines = [f"{pairs}, of which {unreliable} can't be told from noise. The best:"]
    else:
        lines = [f"{sentences.too_short()} The lowest of {pairs}:"]
    lines += [_pair_line(cell, cell.change_percent) for cell in cells[:_PAIRS_LISTED]]
    lines.append(f"{sentences.text_used(sweep.text)} {sentences.BEST_CELL_WARNING} {_USE_TUNE}")
    return lines


def _screen_lines(screen: Screen) -> list[str]:
    reliable = list(compress(screen.cells, reliable_slopes(screen)))
    # Groups are the independent parts of the text. With too few there are no intervals.
    if screen.groups:
        down = sum(slope.slope_percent < 0 for slope in reliable)
        up = sum(slope.slope_percent > 0 for slope in reliable)
        finding = f"{down} slope down reliably and {up} up"
    else:
        finding = "there are too few windows to judge them"
    lines = [
        sentences.screen_check(screen.check),
        f"Screened {count_of(len(screen.cells), 'pair')}: {finding}. "
        "The steepest, in perplexity for a strength of 1:",
    ]

    steepest_first = sorted(screen.cells, key=lambda slope: slope.slope_percent)
    for slope in steepest_first[:_PAIRS_LISTED]:
        line = _pair_line(slope, slope.slope_percent)
        lines.append(f"{line}  reliable" if slope in reliable else line)

    if screen.groups and not screen.by_document:
        lines.append(sentences.FEW_DOCUMENTS)
    lines.append(f"{sentences.text_used(screen.text)} {sentences.SCREEN_WARNING} {_USE_TUNE}")
    return lines


def _pair_line(cell: Cell | Slope, percent: float) -> str:
    """Write a pair, its figure and its interval, padded so that such lines form columns."""
    pair = f"{cell.source:4}→{cell.destination:<3}"
    return f"{pair} {sentences.percent(percent):>8}  ({sentences.interval(cell)})"


def looping_summary(result: Looping) -> Summary:
    """Set recirculation beside looping, as a table and as two maps on one scale."""
    sweeps = {"Recirculation": result.recirculation, "Looping": result.looping}
    # The two sweeps share their pairs, their text and their model.
    sweep = result.recirculation
    if sweep.can_be_judged:
        headline = (
            f"Over {count_of(len(sweep.cells), 'pair')}, the median change in perplexity is "
            f"{_median_change(result.recirculation)} with recirculation "
            f"and {_median_change(result.looping)} with looping."
        )
        lead = (
            f"A typical loop makes the model predict this text {_typical(result.recirculation)}, "
            f"and merely running the same layers twice makes it {_typical(result.looping)}."
        )
        rows = [_method_row(method, sweeps[method]) for method in sweeps]
        tables = {"Help and harm count only beyond noise.": pd.DataFrame(rows)}
    else:
        headline = sentences.too_short()
        lead = leads.TOO_SHORT
        tables = {}
    conditions = (
        f"Strength {sweep.alpha:g}, {sentences.machine(sweep.provenance)}. "
        f"{sentences.text_used(sweep.text)} {sentences.BEST_CELL_WARNING}"
    )
    detail = "Change in perplexity, on one scale"
    return Summary(
        headline=headline,
        tables=tables,
        conditions=conditions,
        paper=PAPER["experiments"]["looping"],
        warnings=sentences.sweep_warnings(sweep),
        lead=lead,
        charts=[LayerMap(method, detail, sweeps[method]) for method in sweeps],
    )


def _typical(sweep: Sweep) -> str:
    return leads.size_of(statistics.median(cell.change_percent for cell in sweep.cells))


def _method_row(method: str, sweep: Sweep) -> dict[str, object]:
    reliable = list(compress(sweep.cells, reliable_cells(sweep.cells)))
    best = sweep.best_first[0]
    return {
        "Method": method,
        "Pairs that help": sum(cell.helps for cell in reliable),
        "Pairs that harm": sum(cell.harms for cell in reliable),
        "Median change": _median_change(sweep),
        "Best pair": f"{best.source}→{best.destination}: {sentences.effect(best)}",
    }


def _median_change(sweep: Sweep) -> str:
    return sentences.percent(statistics.median(cell.change_percent for cell in sweep.cells))
