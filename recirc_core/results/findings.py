"""A setting that was chosen on some questions and judged on others.

An item's *margin* is the log-probability of its right answer less that of its likeliest *rival*, in
nats. The *control* is the same second pass with nothing from the source. An item is *held out* if
it had no part in the choice.
"""

from typing import Literal

from pydantic import NonNegativeInt

from recirc_core.results.answer_maps import AnswerCell
from recirc_core.results.provenance import Provenance
from recirc_core.results.record import Layer, Record
from recirc_core.results.tasks import Accuracies
from recirc_core.settings import Recirculation


class Outcome(Record):
    """How one side did on one item."""

    margin: float
    # These two are given for held-out items. `right` is None where a person would have to decide.
    answer: str = ""
    right: bool | None = None


class ItemResult(Record):
    """One question, under the plain model and the chosen setting."""

    # Which of the list's questions it is, counted from zero.
    number: NonNegativeInt
    prompt: str
    expected: str
    # The wrong answer that the plain model finds likeliest.
    rival: str
    plain: Outcome
    recirculated: Outcome
    # Only a held-out item has this.
    control: Outcome | None = None

    @property
    def margin_change(self) -> float:
        return self.recirculated.margin - self.plain.margin


class MeanChange(Record):
    """The mean change in some items' margins, with its 95% interval."""

    items: NonNegativeInt
    mean: float
    interval: tuple[float, float]


class Verdict(Record):
    """What a setting did on held-out items. Each comparison is None if no mark was clear."""

    against_plain: Accuracies | None
    # Here the control stands in the plain model's place.
    against_control: Accuracies | None
    margin: MeanChange
    control_margin: MeanChange

    @property
    def gains(self) -> bool:
        """Whether more answers are right than the plain model's, beyond chance."""
        return _is_a_gain(self.against_plain)

    @property
    def is_owed_to_feedback(self) -> bool:
        """Whether it gains, and also has more right than the control, beyond chance."""
        return self.gains and _is_a_gain(self.against_control)


def _is_a_gain(accuracies: Accuracies | None) -> bool:
    return accuracies is not None and accuracies.beyond_noise and accuracies.difference > 0


class Bias(Record):
    """A kind of answer that a setting favours whether it is right or wrong.

    It is one particular `answer`, whatever stands in the prompt, or whatever does not.
    """

    toward: Literal["answer", "prompt", "memory"]
    answer: str = ""
    where_right: MeanChange
    # This is None if the list has too few such items to tell.
    where_wrong: MeanChange | None


class Finding(Record):
    """The setting that did best on one part of a list, and how it did on the rest."""

    provenance: Provenance
    setting: Recirculation
    layers: Layer
    # The mean slope of the margin over the items that chose, for every pair of layers.
    cells: tuple[AnswerCell, ...]
    items: tuple[ItemResult, ...]
    verdict: Verdict
    biases: tuple[Bias, ...]
    # The setting's change in perplexity on a little ordinary text.
    perplexity_percent: float
    # Notes on the questions that were not used.
    notes: tuple[str, ...] = ()

    @property
    def held_out(self) -> list[ItemResult]:
        return [item for item in self.items if item.control]
