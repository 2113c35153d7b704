"""Finding a setting on some text, and judging it on text that had no part in the choice."""

from dataclasses import dataclass, replace

from recirc_core.data.texts import Corpus
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, stage
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.pace import Pace
from recirc_core.experiments.score import score
from recirc_core.experiments.sweep import DEFAULT_SWEEP_TOKENS, STRENGTHS, every_strength, sweep
from recirc_core.experiments.windows import DEFAULT_WINDOW, cut
from recirc_core.intervals import SHORTEST_TO_JUDGE
from recirc_core.models.many import every_pair
from recirc_core.records import Cell, Sweep, Tuning
from recirc_core.settings import Prefill, Recirculation

SHORTLIST = 12
# The later stages have few settings, so each can have this many times the heatmap's text.
MORE_TEXT = 4
HELD_OUT_TEXT = 16


@dataclass(frozen=True)
class Plan:
    like: Recirculation  # the heatmap's strength, and the beta and ramp throughout
    tokens: int = DEFAULT_SWEEP_TOKENS  # for each cell of the heatmap
    window: int = DEFAULT_WINDOW
    stride: int = 1
    prefill: Prefill = "auto"
    bos: bool = True

    def seconds(self, pace: Pace, depth: int) -> float:
        """An estimate, in which the later stages' unknown settings cost what `like` does."""
        later = (SHORTLIST + len(STRENGTHS)) * MORE_TEXT + 3 * HELD_OUT_TEXT
        return pace.seconds(depth, every_pair(depth, self.like, self.stride) + [self.like] * later, self.tokens)


def split(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Alternate documents for tuning and for judging, each only once. A single one is cut in the middle."""
    documents = list(dict.fromkeys(corpus.documents))
    if len(documents) == 1:
        text = documents[0]
        space = text.rfind(" ", len(text) * 2 // 5, len(text) // 2 + 1)
        middle = space if space > 0 else len(text) // 2
        documents = [text[:middle], text[middle:]]
    return Corpus(f"{corpus.name}, tuning part", documents[::2]), Corpus(
        f"{corpus.name}, held-out part", documents[1::2]
    )


def tune(lab: Lab, tuning: Corpus, held_out: Corpus, plan: Plan) -> Job[Tuning]:
    if set(tuning.documents) & set(held_out.documents):
        raise InputError("The held-out text repeats the tuning text, so it could not judge the winner fairly.")
    first, more, unseen = (
        cut(lab.model, corpus, plan.tokens * times, plan.window, plan.bos, spread=True)
        for corpus, times in ((tuning, 1), (tuning, MORE_TEXT), (held_out, HELD_OUT_TEXT))
    )
    for part, windows in (("tuning", more), ("held-out", unseen)):
        if (count := len(windows.token_documents())) < SHORTEST_TO_JUDGE:
            need = f"judging a winner takes {SHORTEST_TO_JUDGE}"
            if windows.use.share == 1:
                raise InputError(f"The {part} text gives {count} tokens, and {need}.")
            raise InputError(
                f"A budget of {plan.tokens} tokens is too small: it scores {count} of the {part} text, and {need}. "
                "Raise --max-tokens."
            )

    def at(cell: Cell) -> Recirculation:
        return replace(plan.like, source=cell.source, destination=cell.destination, alpha=cell.alpha)

    pairs = every_pair(lab.model.stack.depth, plan.like, plan.stride)
    heatmap = yield from stage(sweep(lab, first, pairs, plan.prefill), "1 of 4: the heatmap", 0, 0.75, show=True)
    promising = [at(cell) for cell in _best_first(heatmap)[:SHORTLIST]]
    shortlist = yield from stage(sweep(lab, more, promising, plan.prefill), "2 of 4: the best pairs", 0.75, 0.85)
    strengths = every_strength(at(_best_first(shortlist)[0]))
    curve = yield from stage(sweep(lab, more, strengths, plan.prefill), "3 of 4: the strength", 0.85, 0.92)
    winner = at(_best_first(curve)[0])
    judged = yield from stage(score(lab, unseen, winner, plan.prefill), "4 of 4: held-out text", 0.92, 1)
    assert judged.change is not None
    return Tuning(
        heatmap=heatmap,
        shortlist=shortlist,
        curve=curve,
        setting=winner,
        held_out_text=unseen.use,
        held_out=judged.change,
        temperature=judged.temperature,
    )


def _best_first(measured: Sweep) -> list[Cell]:
    return sorted(measured.cells, key=lambda cell: (cell.change_percent, cell.source, cell.destination))
