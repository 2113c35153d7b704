"""The map for a question, against stock transformers. It needs all of the app's packages."""

from functools import partial

import torch

from recirc_core.bench.testbed import Figures, Testbed
from recirc_core.experiments.answer_maps.mapping import TELLING_STRENGTH, map_loops
from recirc_core.experiments.answer_maps.posing import Asking
from recirc_core.experiments.answers.answering import checked_prompt
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, finish
from recirc_core.results.answer_maps import AnswerMap, Contrast
from recirc_core.results.requests import Query
from recirc_core.settings import Strength
from recirc_core.storage.cache import DiskCache

PROMPT_TOKENS = 30


def quick_map(testbed: Testbed) -> Figures:
    """Time every loop's slope and the first measured cells, beside one pass of stock's."""
    query = _query(testbed)

    def until_first_cell() -> object:
        reports = _map(testbed, query, measures=True)
        return next(report for report in reports if report.so_far and report.so_far.measured_cells)

    return testbed.median_seconds(
        {
            "stock": partial(_stock_prefill, testbed, query, copies=1),
            "slopes": lambda: finish(_map(testbed, query, measures=False)),
            "first cell": until_first_cell,
        }
    )


def measured_map(testbed: Testbed) -> Figures:
    """Time a whole map, slopes included, beside stock's prefill of a copy for each loop."""
    query = _query(testbed)
    loops = len(testbed.pairs(None))
    return testbed.median_seconds(
        {
            "stock": partial(_stock_prefill, testbed, query, copies=loops),
            "every margin": lambda: finish(_map(testbed, query, measures=True)),
        }
    )


def _query(testbed: Testbed) -> Query:
    """Return a prompt that has `PROMPT_TOKENS` tokens with any template, if it can be so short."""
    model = testbed.model
    ids = testbed.workload.ids(model, PROMPT_TOKENS + 1)[1:]  # The first id is BOS.
    # A short system prompt takes the place of a template's own, which may fill the prompt alone.
    system = "Be brief." if model.tokenizer.chats else ""
    for length in range(len(ids), 0, -1):
        query = Query(prompt=model.tokenizer.decode(ids[:length]), system=system, max_new_tokens=1)
        if len(checked_prompt(model, query).ids) <= PROMPT_TOKENS:
            break
    return query


def _map(testbed: Testbed, query: Query, measures: bool) -> Job[AnswerMap]:
    asking = Asking(query, Contrast(toward="3", against="4"), writes_answers=False)
    context = Context(testbed.model, DiskCache(None))
    return _outside_inference_mode(
        map_loops(context, asking, Strength(TELLING_STRENGTH), measures=measures)
    )


@torch.inference_mode(False)
def _outside_inference_mode(job: Job[AnswerMap]) -> Job[AnswerMap]:
    """The testbed times in inference mode, where the slopes' backward pass can't run."""
    return (yield from job)


def _stock_prefill(testbed: Testbed, query: Query, copies: int) -> object:
    ids = testbed.model.tensor(checked_prompt(testbed.model, query).ids).to(testbed.stock.device)
    return testbed.stock(ids.expand(copies, -1), use_cache=False, logits_to_keep=1)
