"""How many tokens gain, and how many lose."""

import pandas as pd

from recirc_core.data.dataset import HELD_OUT_PASSAGES, Dataset
from recirc_core.data.windows import Cutter
from recirc_core.engine import Intervention
from recirc_core.experiments import Context, MaxTokens, Measured, PageEntry, Summary, evaluate, experiment
from recirc_core.jobs import Job


class Winners(Measured):
    better: int
    tokens: int


def summary(result: Winners) -> Summary:
    table = pd.DataFrame([{"Better": result.better, "Worse or the same": result.tokens - result.better}])
    headline = f"{result.better} of {result.tokens} tokens became less surprising."
    return Summary(headline, {"Tokens": table}, result.conditions)


PAGE = PageEntry("Winners and losers", "Counts them on 200 tokens.", "recirc winners FILE...", {"max_tokens": 200})


@experiment("winners", summary, pages=[PAGE])
def winners(
    context: Context, dataset: Dataset = HELD_OUT_PASSAGES, *, intervention: Intervention, max_tokens: MaxTokens = 2048
) -> Job[Winners]:
    """Count the tokens that recirculation makes less surprising."""
    paired = yield from evaluate(context, Cutter(context.model, dataset).from_start(max_tokens), intervention)
    better = paired.recirculated[0] < paired.plain[0]
    return Winners(
        provenance=context.provenance(), setting=intervention.setting, better=better.sum(), tokens=len(better)
    )
