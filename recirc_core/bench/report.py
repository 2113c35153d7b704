"""The benchmark's output: its conditions, each part's figures, and their ratios to baselines."""

import json
from typing import Any

from recirc_core.bench.testbed import Figures

# Every figure is also given as a multiple of these candidates' figures in the same part.
_BASELINES = (
    "stock",
    "llama.cpp F32",
    "llama.cpp Q8_0",
    "plain",
    "one loop",
    "our own loop",
    "short text",
    "turn 1",
    "the model's own work",
    "one visitor",
)
# All other parts are in seconds.
_UNITS = {
    "memory": "GiB",
    "screen-memory": "GiB",
    "agreement": "rank correlation",
    "explorable-size": "MB",
    "visitors": "tokens/s",
    "visitors-overall": "tokens/s",
}

# Each part's `Figures`, by the part's name. The tradeoff alone has a list of them, as its rows.
Results = dict[str, Any]


def as_json(conditions: dict[str, object], results: Results) -> str:
    ratios = {part: _ratios(figures) for part, figures in results.items() if part != "tradeoff"}
    return json.dumps(conditions | results | {"ratios": ratios})


def as_text(conditions: dict[str, object], results: Results) -> str:
    lines = [f"{name}: {value}" for name, value in conditions.items()]
    for part, figures in results.items():
        lines += ["", part]
        if part == "tradeoff":
            lines += [_tradeoff_line(row) for row in figures]
        else:
            lines += _figure_lines(figures, unit=_UNITS.get(part, "s"))
    return "\n".join(lines)


def _ratios(figures: Figures) -> dict[str, Figures]:
    """Return, for each candidate, its figure divided by that of each baseline but itself."""
    baselines = [baseline for baseline in _BASELINES if baseline in figures]
    ratios = {}
    for name, value in figures.items():
        others = [baseline for baseline in baselines if baseline != name]
        ratios[name] = {baseline: value / figures[baseline] for baseline in others}
    return ratios


def _figure_lines(figures: Figures, unit: str) -> list[str]:
    lines = []
    for name, ratios in _ratios(figures).items():
        multiples = "".join(f"{ratio:8.2f}x {baseline}" for baseline, ratio in ratios.items())
        lines.append(f"  {name:20}{figures[name]:9.4f} {unit}{multiples}")
    return lines


def _tradeoff_line(row: Figures) -> str:
    return (
        f"  chunk {row['chunk']:4}, {row['rounds']} rounds: {row['seconds']:7.3f} s, "
        f"largest error {row['error']:.1e} nats"
    )
