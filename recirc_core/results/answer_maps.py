"""What each loop does to the answer to one prompt.

A *contrast* is two ways in which the answer could go on. Its *margin* is the log-probability of the
one less that of the other, in nats, so it is above zero where `toward` is the likelier.
"""

from pydantic import NonNegativeFloat, NonNegativeInt

from recirc_core.results.provenance import Provenance
from recirc_core.results.record import Layer, Record
from recirc_core.results.requests import Query
from recirc_core.settings import Beta, Recirculation, Strength

# A setting that raises perplexity on ordinary text by this many percent has broken the model down.
BROKEN_PERCENT = 50


class Contrast(Record):
    """Two ways to go on. In a request, whatever is left empty is chosen from the plain answer."""

    toward: str = ""
    against: str = ""
    # Both come after these first words of the answer.
    lead: str = ""


class AnswerCell(Record):
    """One pair of layers, with as much as is known of it."""

    source: Layer
    destination: Layer
    # The margin's derivative in alpha at zero. It is an estimate, and a long prompt has none.
    slope: float | None = None
    # The measured margin less the plain model's.
    margin_change: float | None = None
    answer: str | None = None

    @property
    def measured(self) -> bool:
        return self.margin_change is not None


class AboutAnswer(Record):
    """The question that a result is of, and what the plain model makes of it."""

    provenance: Provenance
    query: Query
    contrast: Contrast
    plain_margin: float
    # This is None if no answers were written.
    plain_answer: str | None

    def tips(self, margin: float) -> bool:
        """Say whether this margin favours the other side of the contrast than the plain one."""
        return (margin > 0) != (self.plain_margin > 0)


class AnswerMap(AboutAnswer):
    """Every pair of layers at one strength. With no `alpha`, the cells have only slopes."""

    layers: Layer
    alpha: float | None
    beta: Beta = 1.0
    ramp: NonNegativeInt = 0
    cells: tuple[AnswerCell, ...]
    # About how long the cells that were left out for a long prompt would take.
    seconds_for_the_rest: NonNegativeFloat | None = None

    @property
    def strength(self) -> Strength:
        return Strength(self.alpha or 0, self.beta, self.ramp)

    @property
    def measured_cells(self) -> list[AnswerCell]:
        return [cell for cell in self.cells if cell.measured]

    def margin_of(self, cell: AnswerCell) -> float:
        return self.plain_margin + (cell.margin_change or 0)

    def changes_answer(self, cell: AnswerCell) -> bool:
        return cell.answer is not None and cell.answer != self.plain_answer

    def setting_of(self, cell: AnswerCell) -> Recirculation:
        return Recirculation(cell.source, cell.destination, self.alpha or 0, self.beta, self.ramp)


class StrengthPoint(Record):
    """One loop at one strength, beside its no-feedback control."""

    alpha: float
    margin: float
    answer: str
    control_margin: float
    control_answer: str
    # The change in perplexity on ordinary text, which is measured last.
    perplexity_percent: float | None = None

    @property
    def is_broken(self) -> bool:
        return self.perplexity_percent is not None and self.perplexity_percent >= BROKEN_PERCENT


class GentlestSearch(Record):
    """The outcome of a search for the weakest strength that changes an answer."""

    loops_tried: NonNegativeInt
    # This is None if none of them changed it without breaking the model down.
    alpha: float | None


class StrengthRange(AboutAnswer):
    """One loop at strengths on both sides of zero, from the lowest up."""

    source: Layer
    destination: Layer
    # The strength that it was asked for at, or that a search found.
    alpha: float = 0
    beta: Beta = 1.0
    ramp: NonNegativeInt = 0
    points: tuple[StrengthPoint, ...]
    # This is given if a search chose the loop.
    search: GentlestSearch | None = None

    def setting_at(self, alpha: float) -> Recirculation:
        return Recirculation(self.source, self.destination, alpha, self.beta, self.ramp)
