"""Telling a model whose answer has changed from one that has broken down."""

import math
from collections.abc import Sequence

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.data.windows import Cutter
from recirc_core.engine import as_intervention
from recirc_core.experiments.context import Context
from recirc_core.experiments.evaluator import measure
from recirc_core.jobs import Steps, uncounted
from recirc_core.settings import Recirculation

# This is too little text for a small change, but a breakdown shows in any sentence.
SAMPLE_TOKENS = 80
# A ruined model's perplexity must still be a number.
_LARGEST_NATS = 100


def perplexity_changes(context: Context, loops: Sequence[Recirculation]) -> Steps[list[float]]:
    """Return each loop's change in perplexity, in percent, on the start of a bundled passage."""
    window = Cutter(context.model, HELD_OUT_PASSAGES, SAMPLE_TOKENS).from_start(SAMPLE_TOKENS)[0]
    sides = [None, *map(as_intervention, loops)]
    measured = yield from uncounted(measure(context, list(window.ids), sides, "exact"))
    plain, *recirculated = (float(side["losses"][0].mean()) for side in measured)
    return [100 * math.expm1(min(loss - plain, _LARGEST_NATS)) for loss in recirculated]
