"""Many settings on one text: the heatmap over layer pairs, and the curve over strengths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from recirc_core.experiments.jobs import Job, Meter
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import Measured, measure
from recirc_core.experiments.team import gathered, own_share
from recirc_core.experiments.windows import Windows
from recirc_core.intervals import Losses, paired_change
from recirc_core.models.many import batches, work
from recirc_core.models.model import Setting
from recirc_core.records import Cell, Sweep
from recirc_core.settings import Prefill, Recirculation, check_layers

DEFAULT_SWEEP_TOKENS = 1024
STRENGTHS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3)
CLEARLY_HARMFUL_PERCENT = 5


def every_strength(like: Recirculation) -> list[Recirculation]:
    return [replace(like, alpha=alpha) for alpha in sorted({*STRENGTHS, like.alpha} - {0})]


def sweep(
    lab: Lab, windows: Windows, settings: Sequence[Recirculation], prefill: Prefill = "auto", stop_early: bool = True
) -> Job[Sweep]:
    """Measure settings that share beta and ramp. Run again, it resumes from the cache."""
    depth, count = lab.model.stack.depth, len(windows.token_documents())
    for setting in settings:
        check_layers(setting, depth)
    result = Sweep(
        provenance=lab.provenance(), text=windows.use, beta=settings[0].beta, ramp=settings[0].ramp, cells=[]
    )
    settings = own_share(settings)
    meter = Meter("Reading the text with the plain model", count * work(depth, [None, *settings]))
    plain: list[Losses] = []
    for ids in windows.ids:
        (measured,) = yield from meter.track(measure(lab, ids, [None], prefill))
        plain.append(measured["losses"][0].numpy())

    def record(unfinished: dict[Recirculation, list[Losses]], setting: Setting | None, measured: Measured) -> None:
        nonlocal result
        assert isinstance(setting, Recirculation)
        unfinished[setting].append(measured["losses"][0].numpy())
        read = len(unfinished[setting])
        change = paired_change(
            np.concatenate(plain[:read]), np.concatenate(unfinished[setting]), windows.token_documents(read)
        )
        harmful = change.interval_percent is not None and change.interval_percent[0] > CLEARLY_HARMFUL_PERCENT
        if read == len(plain) or (harmful and stop_early):
            del unfinished[setting]
            place = {"source": setting.source, "destination": setting.destination, "alpha": setting.alpha}
            cell = Cell.model_validate({**dict(change), **place, "approximate": read < len(plain)})
            meter.so_far = result = result.model_copy(update={"cells": [*result.cells, cell]})
            meter.label = f"Measured {len(result.cells)} of {len(settings)}"
            meter.advance((count - change.tokens) * work(depth, [setting]))

    meter.label = f"Measured 0 of {len(settings)}"
    for batch in batches(lab.model, settings, max(map(len, windows.ids))):
        unfinished: dict[Recirculation, list[Losses]] = {setting: [] for setting in batch}
        for ids in windows.ids:
            yield from meter.track(measure(lab, ids, list(unfinished), prefill, on_each=partial(record, unfinished)))
    cells = {(cell.source, cell.destination, cell.alpha): cell for cell in result.cells}
    in_order = [cells[setting.source, setting.destination, setting.alpha] for setting in settings]
    return result.model_copy(update={"cells": gathered(in_order)})
