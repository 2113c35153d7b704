"""The commands that compare answers, score a text, map the layers and search for a setting.

Each has a place of its own on the page, and so needs no `PageEntry`.
"""

from functools import partial, update_wrapper

from recirc_core.experiments.answer_maps.mapping import answer_map
from recirc_core.experiments.answers.compare import compare
from recirc_core.experiments.finding.showcases import showcases
from recirc_core.experiments.maps.sweep import sweep
from recirc_core.experiments.maps.tune import tune
from recirc_core.experiments.paper.harness.evaluation import SLOW_IMPORTS
from recirc_core.experiments.score import score
from recirc_core.present.summaries.answer_maps import (
    answer_map_json,
    answer_map_summary,
    answer_map_table,
    showcases_summary,
)
from recirc_core.present.summaries.maps import sweep_json, sweep_summary
from recirc_core.present.summaries.runs import run_summary
from recirc_core.present.summaries.scores import score_json, score_summary
from recirc_core.present.summaries.tuning import tuning_checks, tuning_summary, tuning_verdict
from recirc_core.present.tables import cell_table, token_table
from recirc_core.registry.experiment import declare
from recirc_core.results.tuning import Tuning


def _preset_origin(result: Tuning) -> str:
    """Say how a search judged its winner, in the words that `tune --save` stores with it."""
    checks = " ".join(tuning_checks(result))
    return f"{tuning_verdict(result)}\n{checks}"


# The wrapper keeps the signature and the docstring, which are the command's flags and its help.
_tune_with_words = update_wrapper(partial(tune, describe=_preset_origin), tune)

declare("compare", compare, run_summary)
declare("map", answer_map, answer_map_summary, table=answer_map_table, to_json=answer_map_json)
declare("showcases", showcases, showcases_summary)
declare("score", score, score_summary, table=token_table, to_json=score_json)
declare("sweep", sweep, sweep_summary, table=cell_table, to_json=sweep_json)
declare("tune", _tune_with_words, tuning_summary, imports=SLOW_IMPORTS)
