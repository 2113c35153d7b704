"""Putting many items to the model. Each batch is cached, so a stopped run resumes, and processes share them out."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import partial

import torch

from recirc_core.engine.steps import Steps
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Lab, Meter
from recirc_core.experiments.team import gathered, own_share
from recirc_core.models.items import Order, Query, Reader, answers, likelihoods, order_batches, query_batches
from recirc_core.models.model import Setting
from recirc_core.settings import Prefill
from recirc_core.store import Tensors


def ask_likelihoods(
    lab: Lab, queries: Sequence[Query], setting: Setting | None, prefill: Prefill
) -> Job[dict[Query, tuple[float, bool]]]:
    reader = Reader(lab.model, setting, prefill)

    def compute(batch: list[Query]) -> Steps[Tensors]:
        rows = yield from likelihoods(reader, batch)
        if not rows.isfinite().all():
            raise InputError(f"The model's numbers overflowed with {setting or 'no recirculation'}.")
        return {"rows": rows}

    batches = own_share(list(query_batches(lab.model, queries)))
    meter, found = Meter("Answering", sum(map(len, batches))), []
    for batch in batches:
        key = lab.key(setting, prefill, "likelihoods", list(map(astuple, batch)))
        rows = (yield from meter.count(lab.cached(key, partial(compute, batch)), len(batch)))["rows"].tolist()
        found += [(query, (chance, bool(greedy))) for query, (chance, greedy) in zip(batch, rows, strict=True)]
    return dict(gathered(found))


def ask_answers(
    lab: Lab, orders: Sequence[Order], setting: Setting | None, prefill: Prefill
) -> Job[dict[Order, list[int]]]:
    reader = Reader(lab.model, setting, prefill)

    def compute(batch: list[Order]) -> Steps[Tensors]:
        written = yield from answers(reader, batch)
        return {str(row): torch.tensor(ids, dtype=torch.int32) for row, ids in enumerate(written)}

    batches = own_share(list(order_batches(lab.model, orders)))
    meter, found = Meter("Writing", sum(map(len, batches))), []
    for batch in batches:
        key = lab.key(setting, prefill, "answers", list(map(astuple, batch)))
        rows = yield from meter.count(lab.cached(key, partial(compute, batch)), len(batch))
        found += [(order, rows[str(row)].tolist()) for row, order in enumerate(batch)]
    return dict(gathered(found))
