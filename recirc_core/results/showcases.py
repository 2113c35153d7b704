"""Effects that anyone can see, each checked on questions that did not choose it.

A task has two kinds of question. A setting is chosen to help on its *aim*. Its *mirror* reads alike
but has its right answer the other way, and so shows the cost. docs/formats.md describes the file.
"""

from typing import Literal

from pydantic import NonNegativeInt

from recirc_core.results.answer_maps import AnswerMap, Contrast
from recirc_core.results.findings import Verdict
from recirc_core.results.provenance import Provenance
from recirc_core.results.record import Record
from recirc_core.results.requests import Query
from recirc_core.settings import Recirculation

# About ten tasks are tried, so each must pass a test that is ten times as strict as usual.
_LEVEL = 0.005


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

    @property
    def holds(self) -> bool:
        """Whether it beats both the plain model and the control, beyond chance."""
        if not self.aim.is_owed_to_feedback or self.example is None:
            return False
        comparisons = (self.aim.against_plain, self.aim.against_control)
        return all(accuracies and accuracies.p_value < _LEVEL for accuracies in comparisons)


class Showcases(Record):
    """All that was found for one model, and the map for the question that its page opens on."""

    format: Literal["recirc-showcases"] = "recirc-showcases"
    version: Literal[1] = 1
    provenance: Provenance
    tried: tuple[Showcase, ...] = ()
    opening_map: AnswerMap | None = None

    @property
    def holding(self) -> list[Showcase]:
        return [showcase for showcase in self.tried if showcase.holds]
