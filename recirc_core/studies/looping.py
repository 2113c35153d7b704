"""The looping control: the band runs a second time within each token, with nothing mixed and nothing fed back."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recirc_core.engine.batch import plain_outputs
from recirc_core.engine.prefill import plain_pass
from recirc_core.engine.steps import Steps
from recirc_core.experiments.jobs import Job, Meter, stage
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import measure
from recirc_core.experiments.sweep import sweep
from recirc_core.experiments.team import gathered, own_share
from recirc_core.experiments.windows import Windows
from recirc_core.intervals import paired_change
from recirc_core.models.model import Model
from recirc_core.records import Cell
from recirc_core.settings import Prefill, Recirculation
from recirc_core.store import Tensors
from recirc_core.studies.results import Looping


def looping_control(
    lab: Lab, windows: Windows, settings: Sequence[Recirculation], prefill: Prefill = "auto"
) -> Job[Looping]:
    recirculated = yield from stage(sweep(lab, windows, settings, prefill), "Recirculating", 0, 0.6)
    cells = yield from stage(_looped_cells(lab, windows, own_share(settings)), "Looping", 0.6, 1)
    return Looping(recirculation=recirculated, looping=recirculated.model_copy(update={"cells": gathered(cells)}))


def _looped_cells(lab: Lab, windows: Windows, pairs: Sequence[Recirculation]) -> Job[list[Cell]]:
    meter, plain = Meter("Looping", len(windows.ids) * len(pairs)), []
    looped: dict[Recirculation, list[Tensor]] = {pair: [] for pair in pairs}
    for ids in windows.ids:
        plain.append((yield from meter.count(measure(lab, ids, [None], "auto"), 0))[0]["losses"][0])
        outputs: dict[int, Tensor] = {}
        for pair in pairs:
            key = lab.key(None, "auto", "looping", pair.source, pair.destination, ids)
            compute = partial(looped_losses, lab.model, ids, pair, outputs)
            looped[pair].append((yield from meter.count(lab.cached(key, compute)))["losses"])
    return [
        Cell.model_validate(
            dict(paired_change(np.concatenate(plain), np.concatenate(losses), windows.token_documents()))
            | {"source": pair.source, "destination": pair.destination, "alpha": 0}
        )
        for pair, losses in looped.items()
    ]


@torch.inference_mode()
def looped_losses(model: Model, ids: list[int], pair: Recirculation, outputs: dict[int, Tensor]) -> Steps[Tensors]:
    """`outputs` keeps the plain pass from one pair to the next."""
    stack, tokens = model.stack, model.tensor(ids)
    if not outputs:
        outputs |= yield from plain_outputs(stack, tokens[:, :-1], range(stack.depth))
    hidden = yield from plain_pass(stack, range(pair.destination + 1, stack.depth), outputs[pair.source])
    return {"losses": (yield from stack.readout.predict(hidden[0], tokens[0, 1:])).losses[0]}
