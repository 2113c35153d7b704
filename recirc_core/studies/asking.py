"""Putting many items to the model. Each batch is cached, so a stopped run resumes, and processes share them out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from functools import partial
from typing import TypeVar

import torch

from recirc_core.engine.steps import Steps
from recirc_core.experiments.jobs import Job, Meter
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import check_finite
from recirc_core.experiments.team import gathered, own_share
from recirc_core.models.items import Order, Query, Reader, answers, likelihoods, order_batches, query_batches
from recirc_core.models.model import Setting
from recirc_core.settings import Prefill
from recirc_core.store import Tensors

Item = TypeVar("Item", Query, Order)


def ask_likelihoods(
    lab: Lab, queries: Sequence[Query], setting: Setting | None, prefill: Prefill
) -> Job[dict[Query, tuple[float, bool]]]:
    reader = Reader(lab.model, setting, prefill)

    def compute(batch: list[Query]) -> Steps[Tensors]:
        return {"rows": check_finite((yield from likelihoods(reader, batch)), setting)}

    key = partial(lab.key, setting, prefill, "likelihoods")
    return {
        query: (chance, bool(greedy))
        for batch, found in (yield from _ask(lab, query_batches(lab.model, queries), key, compute, "Answering"))
        for query, (chance, greedy) in zip(batch, found["rows"].tolist(), strict=True)
    }


def ask_answers(
    lab: Lab, orders: Sequence[Order], setting: Setting | None, prefill: Prefill
) -> Job[dict[Order, list[int]]]:
    reader = Reader(lab.model, setting, prefill)

    def compute(batch: list[Order]) -> Steps[Tensors]:
        written = yield from answers(reader, batch)
        return {str(row): torch.tensor(ids, dtype=torch.int32) for row, ids in enumerate(written)}

    key = partial(lab.key, setting, prefill, "answers")
    return {
        order: found[str(row)].tolist()
        for batch, found in (yield from _ask(lab, order_batches(lab.model, orders), key, compute, "Writing"))
        for row, order in enumerate(batch)
    }


def _ask(
    lab: Lab,
    batches: Iterable[list[Item]],
    key: Callable[[object], object],
    compute: Callable[[list[Item]], Steps[Tensors]],
    label: str,
) -> Job[list[tuple[list[Item], Tensors]]]:
    own = own_share(list(batches))
    meter, results = Meter(label, sum(map(len, own))), []
    for batch in own:
        cached = lab.cached(key(list(map(astuple, batch))), partial(compute, batch))
        results.append((batch, (yield from meter.count(cached, len(batch)))))
    return gathered(results)
