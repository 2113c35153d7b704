"""An *explorable*: the first screen recorded whole, so that it needs no model and no server.

It holds every loop's answer to a few prompts, at a few strengths. docs/explorable.md has the rest.
"""

from typing import Literal

from pydantic import Field, HttpUrl, ValidationError

from recirc_core.errors import InputError
from recirc_core.results.answer_maps import AnswerCell, AnswerMap, StrengthPoint, StrengthRange
from recirc_core.results.inside import Tour
from recirc_core.results.provenance import Provenance
from recirc_core.results.record import Layer, Record
from recirc_core.results.runs import Run
from recirc_core.results.showcases import Showcase
from recirc_core.settings import Recirculation


class RecordedCell(AnswerCell):
    """A cell with all that the first screen shows once it is picked."""

    margin_change: float
    answer: str
    # The change in loss on each of the prompt's own tokens, in nats.
    token_changes: tuple[float, ...]
    # The change in perplexity on ordinary text. It is measured only where the answer changes.
    perplexity_percent: float | None = None


class ControlReading(Record):
    """What the no-feedback control gives. It has no source, so a destination's loops share it."""

    margin: float
    answer: str


class RecordedMap(AnswerMap):
    """Every loop at one strength."""

    alpha: float
    plain_answer: str
    cells: tuple[RecordedCell, ...] = Field(min_length=1)
    controls: dict[int, ControlReading]  # by destination

    def point_of(self, cell: RecordedCell) -> StrengthPoint:
        control = self.controls[cell.destination]
        return StrengthPoint(
            alpha=self.alpha,
            margin=self.margin_of(cell),
            answer=cell.answer,
            control_margin=control.margin,
            control_answer=control.answer,
            perplexity_percent=cell.perplexity_percent,
        )


class RecordedPrompt(Record):
    """One prompt's maps, from the lowest strength up. Their cells are all in the same order."""

    maps: tuple[RecordedMap, ...] = Field(min_length=1)
    # The loop that it opens on, and the comparison at that loop, which gives the timing.
    opening: Recirculation
    run: Run
    # Whether each answer ends with its first sentence, if that comes before the limit on length.
    one_sentence: bool
    # The check of the opening loop on new questions, if this prompt is a showcase's example.
    showcase: Showcase | None = None

    def strengths_of(self, number: int) -> StrengthRange:
        """Return the cell of this number at every strength. Zero is the plain model."""
        first = self.maps[0]
        plain = StrengthPoint(
            alpha=0,
            margin=first.plain_margin,
            answer=first.plain_answer,
            control_margin=first.plain_margin,
            control_answer=first.plain_answer,
        )
        points = [plain, *(found.point_of(found.cells[number]) for found in self.maps)]
        return StrengthRange(
            provenance=first.provenance,
            query=first.query,
            contrast=first.contrast,
            plain_margin=first.plain_margin,
            plain_answer=first.plain_answer,
            source=first.cells[number].source,
            destination=first.cells[number].destination,
            beta=first.beta,
            ramp=first.ramp,
            points=tuple(sorted(points, key=lambda point: point.alpha)),
        )


class Explorable(Record):
    """All that one explorable's file shows."""

    format: Literal["recirc-explorable"] = "recirc-explorable"
    version: Literal[1] = 1
    provenance: Provenance
    chats: bool
    prompts: tuple[RecordedPrompt, ...] = Field(min_length=1)
    tour: Tour | None = None
    # A running explorer, on which a reader can try their own question.
    live_address: HttpUrl | None = None


class ListedPrompt(Record):
    text: str
    system: str
    answer_start: str
    toward: str
    against: str
    # The strengths that the slider stops at, zero among them.
    alphas: tuple[float, ...]
    opening: Recirculation


class Contents(Record):
    """What an explorable's file says that it holds, for its script and for a deployment to list."""

    provenance: Provenance
    layers: Layer
    prompts: tuple[ListedPrompt, ...]
    tour_steps: int
    live_address: HttpUrl | None


def checked_address(typed: str) -> HttpUrl | None:
    """Read a live explorer's address, which may be empty."""
    if not typed.strip():
        return None
    try:
        address = HttpUrl(typed)
    except ValidationError:
        raise InputError(
            "The live explorer's address must be a web address, such as https://example.org."
        ) from None
    if address.username or address.password:
        raise InputError("The live explorer's address holds a login, which readers would see.")
    return address
