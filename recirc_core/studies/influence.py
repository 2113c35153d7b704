"""Which tokens matter: recirculate only some, and see what that does to the later ones."""

import random
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recirc_core.engine.batch import plain_outputs
from recirc_core.engine.prefill import plain_pass
from recirc_core.engine.steps import Steps
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Meter, stage
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import measure
from recirc_core.experiments.windows import Windows
from recirc_core.intervals import FEWEST_BLOCKS, Losses, half_width
from recirc_core.models.model import Model, Setting
from recirc_core.settings import whole_number
from recirc_core.store import Tensors
from recirc_core.studies.results import Average, Influence, TokenStudy
from recirc_core.studies.selective import word_class_effects

LAG_BORDERS = (1, 2, 3, 5, 9, 17, 33, 65, 129, 257)
POSITION_BORDERS = (1, 16, 64, 256, 1024, 2**31)
LONGEST_LAG = LAG_BORDERS[-1] - 1
# Positions are compared over the same lags. A late token has only near ones, and would look stronger.
COMMON_LAGS = 32


def one_token(lab: Lab, windows: Windows, setting: Setting, position: int | None) -> Job[Influence]:
    """In the first window. With no position it only lists the tokens, to pick one from."""
    lab.model.check(setting)
    ids, meter = windows.ids[0], Meter("Recirculating one token", 2)
    deltas = [0.0] * len(ids)
    if position is not None:
        whole_number("token's position", position, 0, len(ids) - 2)
        deltas[position + 2 :] = (yield from _later_deltas(lab, ids, setting, position, len(ids), meter, {})).tolist()
    return Influence.model_validate(
        {"provenance": lab.provenance(), "setting": setting, "position": position, "bos": windows.use.bos}
        | {"pieces": lab.model.text.pieces(ids), "deltas": deltas}
    )


def token_study(lab: Lab, windows: Windows, setting: Setting, samples: int) -> Job[TokenStudy]:
    """`samples` single tokens in all, for the averages by lag and by position."""
    lab.model.check(setting)
    whole_number("number of samples", samples, 1)
    singles = yield from stage(_singles(lab, windows, setting, samples), "Recirculating single tokens", 0, 0.4)
    by_word_class = yield from stage(word_class_effects(lab, windows, setting), "Recirculating word classes", 0.4, 1)
    by_lag = {
        _span(first, beyond - 1): [deltas[first - 1 : beyond - 1] for _, deltas in singles]
        for first, beyond in pairwise(LAG_BORDERS)
    }
    by_position = {
        _span(first, min(beyond, windows.use.window - 1 - COMMON_LAGS) - 1): [
            deltas[:COMMON_LAGS] for at, deltas in singles if first <= at < beyond
        ]
        for first, beyond in pairwise(POSITION_BORDERS)
    }
    return TokenStudy.model_validate(
        {
            "provenance": lab.provenance(),
            "setting": setting,
            "text": windows.use,
            "bos": windows.use.bos,
            "by_word_class": by_word_class,
        }
        | {"by_lag": _averages(by_lag), "by_position": _averages(by_position)}
    )


def _singles(lab: Lab, windows: Windows, setting: Setting, samples: int) -> Job[list[tuple[int, Losses]]]:
    """Positions are drawn from each stretch in turn, since early ones would otherwise be rare."""
    draw, picks = random.Random(0), set()
    for sample in range(samples):
        window = draw.randrange(len(windows.ids))
        stretches = [
            range(a, min(b, len(windows.ids[window]) - 1 - COMMON_LAGS)) for a, b in pairwise(POSITION_BORDERS)
        ]
        if stretches := [stretch for stretch in stretches if stretch]:
            picks.add((window, draw.choice(stretches[sample % len(stretches)])))
    if not picks:
        read_whole = windows.use.share == 1 and len(windows.ids) == len(set(windows.documents))
        cause = "The text is too short" if read_whole else "--max-tokens or --window is too small"
        raise InputError(f"{cause}: this needs windows of more than {COMMON_LAGS + 2} tokens.")
    meter, singles = Meter("", len(picks)), []
    for window, ids in enumerate(windows.ids):
        outputs: dict[int, Tensor] = {}
        for position in sorted(position for number, position in picks if number == window):
            singles.append(
                (position, (yield from _later_deltas(lab, ids, setting, position, LONGEST_LAG, meter, outputs)))
            )
    return singles


def _later_deltas(
    lab: Lab, ids: list[int], setting: Setting, position: int, lags: int, meter: Meter, outputs: dict[int, Tensor]
) -> Job[Losses]:
    """Changes in the losses of the predictions that are made 1 to `lags` tokens after the recirculated one."""
    (plain,) = yield from meter.count(measure(lab, ids, [None], "auto"), 0)
    key = lab.key(setting, "auto", "one token", position, lags, ids)
    compute = partial(_losses_after, lab.model, ids, setting, position, lags, outputs)
    losses = (yield from meter.count(lab.cached(key, compute)))["losses"]
    return (losses - plain["losses"][0, position + 1 :][: len(losses)]).numpy()


@torch.inference_mode()
def _losses_after(
    model: Model, ids: list[int], setting: Setting, position: int, lags: int, outputs: dict[int, Tensor]
) -> Steps[Tensors]:
    """One token is no recurrence: a plain pass above the destination, with that token's z' in place, is exact."""
    stack, tokens, feedback = model.stack, model.tensor(ids), model.feedback(setting)
    assert feedback is not None
    if not outputs:
        outputs |= yield from plain_outputs(stack, tokens[:, :-1], (setting.destination, setting.source))
    z_d, here = outputs[setting.destination][:, : position + 1 + lags].clone(), slice(position, position + 1)
    z_d[:, here] = feedback.mix(z_d[:, here], outputs[setting.source][:, here], tokens.new_tensor([position]))
    later = (yield from plain_pass(stack, range(setting.destination + 1, stack.depth), z_d))[0, position + 1 :]
    if not len(later):
        return {"losses": torch.empty(0)}
    return {"losses": (yield from stack.readout.predict(later, tokens[0, position + 2 :][: len(later)])).losses[0]}


def _averages(groups: dict[str, list[Losses]]) -> dict[str, Average]:
    """Each recirculated token is resampled whole."""
    averages = {}
    for name, parts in groups.items():
        if parts := [part for part in parts if len(part)]:
            deltas = np.concatenate(parts).astype(np.float64)
            mean, reach = deltas.mean(), half_width(deltas, np.repeat(range(len(parts)), list(map(len, parts))))
            interval = (mean - reach, mean + reach) if len(parts) >= FEWEST_BLOCKS else None
            averages[name] = Average(samples=len(parts), mean=mean, interval=interval)
    return averages


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"
