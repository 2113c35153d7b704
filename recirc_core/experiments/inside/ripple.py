"""The ripple: recirculate one token alone, and see how much likelier each later one becomes."""

import math

from recirc_core.engine import Intervention
from recirc_core.experiments import Context, Measured
from recirc_core.experiments.inside.passage import Passage
from recirc_core.experiments.inside.words import bundled_words, find_word
from recirc_core.experiments.tokens.single import later_deltas
from recirc_core.jobs import Job, Meter

REACH = 256  # later tokens


class Ripple(Measured):
    text: str
    pieces: list[str]
    position: int  # among the pieces
    deltas: list[float]  # in nats, from the second piece after it: the first is predicted before its second pass

    @property
    def percents(self) -> dict[int, float]:
        """How much likelier each piece became, by its position."""
        return {at: 100 * math.expm1(-delta) for at, delta in enumerate(self.deltas, self.position + 2)}


def ripple(context: Context, text: str, intervention: Intervention, near: int | None = None) -> Job[Ripple]:
    """Of the token at a character. By default that ends a word with two meanings, or is a third of the way in."""
    passage = Passage(context.model, text)
    if near is None:
        found = find_word(passage.text, None, bundled_words())
        near = found[1] - 1 if found else len(passage.text) // 3
    position, deltas = passage.token_at(near), []
    if position + 2 < len(passage.pieces):
        among_ids = passage.opening + position
        later = later_deltas(context, passage.ids[: among_ids + 2 + REACH], intervention, among_ids, REACH, {})
        deltas = (yield from Meter("Recirculating one token", 1).count(later)).tolist()
    about = {"provenance": context.provenance(), "setting": intervention.setting}
    return Ripple(**about, text=passage.text, pieces=passage.pieces, position=position, deltas=deltas)
