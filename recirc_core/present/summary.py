"""The form in which an experiment tells its result, on the page and on the command line alike."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd

from recirc_core.paths import bundled
from recirc_core.present import sentences
from recirc_core.results.effects import Effect
from recirc_core.results.maps import Sweep
from recirc_core.results.measured import Measured
from recirc_core.results.mixers import MixerCard

# What the paper found, in a sentence or two for each experiment and task.
PAPER = tomllib.loads((bundled("assets") / "paper.toml").read_text(encoding="utf-8"))

Interval = tuple[float, float]


class Bars(NamedTuple):
    """A bar chart that a summary asks for, with a bar for each of some changes."""

    title: str
    # The title of the horizontal axis.
    axis: str
    # Each change with its interval, by the label of its bar.
    values: Mapping[str, tuple[float, Interval | None]]
    unit: Literal["percent", "nats"] = "percent"

    @classmethod
    def of(cls, title: str, axis: str, effects: Mapping[str, Effect]) -> "Bars":
        """Make a chart of these changes in perplexity."""
        values = {
            label: (effect.change_percent, effect.interval_percent)
            for label, effect in effects.items()
        }
        return cls(title, axis, values)


class LayerMap(NamedTuple):
    """A map of layer pairs that a summary asks for."""

    title: str
    # The smaller line under the title.
    detail: str
    sweep: Sweep
    # The change that gets full colour. By default, a summary's maps share one that suits them.
    limit: float | None = None


@dataclass(frozen=True)
class Summary:
    """A result in words, tables and charts. `str` gives it as text for a terminal."""

    headline: str
    # The tables, by their captions.
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    # The setting, the model and the text that were used.
    conditions: str = ""
    # What the paper found in the same experiment.
    paper: str | None = None
    warnings: Sequence[str] = ()

    # Only the page shows these three. It opens with the lead, in everyday words, if there is one.
    lead: str = ""
    charts: Sequence[Bars | LayerMap] = ()
    # A macro of assets/templates, such as "experiment.flipped", and its argument.
    panel: tuple[str, object] | None = None

    def __str__(self) -> str:
        paragraphs = [self.headline]
        for caption, table in self.tables.items():
            paragraphs.append(f"{caption}\n{table.to_string(index=False)}")
        paragraphs.append(self.conditions)
        if self.paper:
            paragraphs.append(f"The paper's result: {self.paper}")
        return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def conditions_of(result: Measured) -> str:
    """Name the setting, the model and the machine that gave a result."""
    return f"{result.setting}, {sentences.machine(result.provenance)}."


def after_mixer_caveat(result: Measured, headline: str) -> str:
    """Return the headline, preceded for a mixer by what it did beyond its no-feedback control.

    That control is the same second pass with nothing from the source. This is for a result with no
    control of its own, so it quotes the mixer's held-out scores.
    """
    if isinstance(result.setting, MixerCard):
        return f"{sentences.owed_to_feedback(result.setting)} {headline}"
    return headline


def warnings_of(
    result: Measured, longest: int, *others: str | None, effects: Sequence[Effect] = ()
) -> list[str]:
    """List the usual warnings for a result, and then any `others` that are not empty.

    `longest` is the most tokens that the model read at a stretch. `effects` are the result's
    changes in perplexity, if it has any, whose intervals already allow for rounding.
    """
    if effects:
        usual = sentences.effect_warnings(result.provenance, result.bos, effects)
    else:
        usual = sentences.warnings(result.provenance, result.bos)
    warnings = [result.setting.length_warning(longest), *usual, *others]
    return [warning for warning in warnings if warning]
