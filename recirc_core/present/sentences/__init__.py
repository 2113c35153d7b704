"""Results in plain words, the same on the page, in reports and on the command line.

No sentence may overstate an effect. Callers import this package whole, and write, for example,
`sentences.verdict(change)`.
"""

from recirc_core.present.sentences.answers import (
    HOW_ODDS_ARE_COUNTED,
    coverage,
    odds,
    parting,
    sampling,
    sharing,
    speed,
)
from recirc_core.present.sentences.caveats import (
    NO_BOS_WARNING,
    TEMPERATURE_LIMIT_WARNING,
    TRAILING_SPACE_WARNING,
    effect_warnings,
    held_out_warnings,
    mixer_caveats,
    overlap,
    run_warnings,
    score_warnings,
    sweep_warnings,
    warnings,
)
from recirc_core.present.sentences.conditions import (
    machine,
    prefill_method,
    scoring_method,
    text_used,
)
from recirc_core.present.sentences.maps import (
    BEST_CELL_WARNING,
    FEW_DOCUMENTS,
    SCREEN_WARNING,
    screen_check,
)
from recirc_core.present.sentences.mixers import (
    NO_CONTROL,
    at_each_length,
    held_out,
    owed_to_feedback,
    training,
)
from recirc_core.present.sentences.numbers import chance, duration, with_minus_signs
from recirc_core.present.sentences.perplexity import (
    feedback,
    figures,
    rounding,
    temperature,
    too_short,
    verdict,
)
from recirc_core.present.sentences.scores import mixer_lead, score
from recirc_core.results.formatting import effect, interval, percent

__all__ = [
    "BEST_CELL_WARNING",
    "FEW_DOCUMENTS",
    "HOW_ODDS_ARE_COUNTED",
    "NO_BOS_WARNING",
    "NO_CONTROL",
    "SCREEN_WARNING",
    "TEMPERATURE_LIMIT_WARNING",
    "TRAILING_SPACE_WARNING",
    "at_each_length",
    "chance",
    "coverage",
    "duration",
    "effect",
    "effect_warnings",
    "feedback",
    "figures",
    "held_out",
    "held_out_warnings",
    "interval",
    "machine",
    "mixer_caveats",
    "mixer_lead",
    "odds",
    "overlap",
    "owed_to_feedback",
    "parting",
    "percent",
    "prefill_method",
    "rounding",
    "run_warnings",
    "sampling",
    "score",
    "score_warnings",
    "scoring_method",
    "screen_check",
    "speed",
    "sweep_warnings",
    "temperature",
    "text_used",
    "too_short",
    "training",
    "verdict",
    "warnings",
    "with_minus_signs",
]
