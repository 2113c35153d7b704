"""Effects that anyone can see, each checked on questions that did not choose it.

A task has two kinds of question. A setting is chosen to help on its *aim*. Its *mirror* reads alike
but has its right answer the other way, and so shows the cost. docs/formats.md describes the file.
"""

from typing import Literal

from pydantic import NonNegativeInt

from recirc_core.results.answer_maps import AnswerMap, Contrast, StrengthRange
from recirc_core.results.findings import Verdict
from recirc_core.results.provenance import Provenance
from recirc_core.results.record import Record
from recirc_core.results.requests import Query
from recirc_core.results.runs import Run
from recirc_core.settings import Recirculation

# About ten tasks are tried twice each, so the test is twenty times as strict as usual.
_LEVEL = 0.0025


class Recording(Record):
    """All that the page shows of one question, so that it can do so with no model."""

    run: Run
    answer_map: AnswerMap
    strengths: StrengthRange


class Showcase(Record):
    """The outcome of the search on one task, whether or not it holds."""

    task: str
    title: str
    # These describe the two kinds of question, after the words "Right answers".
    about_aim: str
    about_mirror: str
    # A balanced search chooses and judges on both kinds together, and has no `mirror`.
    balanced: bool = False
    setting: Recirculation
    chosen_on: NonNegativeInt
    aim: Verdict
    mirror: Verdict | None
    # The setting's change in perplexity on a little ordinary text.
    perplexity_percent: float
    # A held-out question that only the setting gets right, if there is one.
    example: Query | None
    contrast: Contrast | None
    # The example, as the page shows it. Only a showcase that holds is recorded.
    recording: Recording | None = None

    @property
    def holds(self) -> bool:
        """Whether it beats both the plain model and the control, beyond chance."""
        if not self.aim.is_owed_to_feedback or self.example is None:
            return False
        comparisons = (self.aim.against_plain, self.aim.against_control)
        return all(accuracies and accuracies.p_value < _LEVEL for accuracies in comparisons)


class Showcases(Record):
    """All that was found for one model."""

    format: Literal["recirc-showcases"] = "recirc-showcases"
    version: Literal[1] = 1
    provenance: Provenance
    tried: tuple[Showcase, ...] = ()

    @property
    def holding(self) -> list[Showcase]:
        return [showcase for showcase in self.tried if showcase.holds]

    @property
    def recorded(self) -> list[Showcase]:
        return [showcase for showcase in self.tried if showcase.recording]

    @property
    def opening(self) -> Showcase | None:
        """The one that the page opens on: the first that adds its source, as the paper does."""
        adding = [showcase for showcase in self.recorded if showcase.setting.alpha > 0]
        return next(iter(adding or self.recorded), None)
