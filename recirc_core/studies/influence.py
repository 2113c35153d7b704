"""Which tokens matter: recirculate only some, and see what that does to the later ones."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from recirc_core.engine.batch import plain_outputs
from recirc_core.engine.mixing import SelectiveMixer
from recirc_core.engine.prefill import plain_pass, recirculate
from recirc_core.engine.steps import Steps
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Lab, Meter, stage
from recirc_core.experiments.losses import measure
from recirc_core.experiments.windows import Windows
from recirc_core.intervals import FEWEST_BLOCKS, Losses, half_width, paired_change
from recirc_core.models.model import Model, Setting
from recirc_core.settings import whole_number
from recirc_core.store import Tensors
from recirc_core.studies.results import Average, Influence, TokenStudy, WordClass
from recirc_core.studies.word_classes import WORD_CLASSES, token_classes

LAG_BORDERS = (1, 2, 3, 5, 9, 17, 33, 65, 129, 257)
POSITION_BORDERS = (1, 16, 64, 256, 1024, 2**31)
LONGEST_LAG = LAG_BORDERS[-1] - 1
# Positions are compared over the same lags. A late token has only near ones, and would look stronger.
COMMON_LAGS = 32
# Few enough that a long window's batch stays small.
_MASKS_AT_ONCE = 8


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
    by_word_class = yield from stage(_word_classes(lab, windows, setting), "Recirculating word classes", 0.4, 1)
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
        raise InputError(f"The text is too short: this needs windows of more than {COMMON_LAGS + 2} tokens.")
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


def _word_classes(lab: Lab, windows: Windows, setting: Setting) -> Job[dict[str, WordClass]]:
    draw, meter = random.Random(0), Meter("", 2 * len(WORD_CLASSES) * len(windows.ids))
    plain, rows, counts = [], [], np.zeros(len(WORD_CLASSES), int)
    for ids in windows.ids:
        plain.append((yield from meter.count(measure(lab, ids, [None], "auto"), 0))[0]["losses"][0])
        classes = token_classes(lab.model.text.pieces(ids))[:-1]
        # The first token is left out of both kinds of choice: as the attention sink it is like no other.
        words = [[at for at, its in enumerate(classes) if its == name and at] for name in WORD_CLASSES]
        choices = words + [sorted(draw.sample(range(1, len(classes)), len(chosen))) for chosen in words]
        counts += list(map(len, words))
        parts = []
        for start in range(0, len(choices), _MASKS_AT_ONCE):
            some = choices[start : start + _MASKS_AT_ONCE]
            compute = partial(losses_with_only, lab.model, ids, setting, some)
            key = lab.key(setting, "exact", "some tokens", some, ids)
            parts.append((yield from meter.count(lab.cached(key, compute), len(some)))["losses"])
        rows.append(np.concatenate(parts))
    before, documents = np.concatenate(plain), windows.token_documents()
    by_words, by_chance = np.split(np.concatenate(rows, axis=1), 2)
    return {
        name: WordClass(
            recirculated_tokens=count,
            words=paired_change(before, of_words, documents),
            random=paired_change(before, of_chance, documents),
            difference=paired_change(of_chance, of_words, documents),
        )
        for name, count, of_words, of_chance in zip(WORD_CLASSES, counts, by_words, by_chance, strict=True)
        if count
    }


@torch.inference_mode()
def losses_with_only(
    model: Model, ids: list[int], setting: Setting, choices: Sequence[Sequence[int]]
) -> Steps[Tensors]:
    """Losses [choices, tokens] with only each choice's positions recirculated."""
    stack, tokens, feedback = model.stack, model.tensor(ids), model.feedback(setting)
    assert feedback is not None
    chosen = torch.zeros((len(choices), len(ids)), dtype=torch.bool, device=stack.device)
    for row, positions in enumerate(choices):
        chosen[row, list(positions)] = True
    z_d = (yield from plain_outputs(stack, tokens[:, :-1], [setting.destination]))[setting.destination]
    selective = replace(feedback, mix=SelectiveMixer(feedback.mix, chosen))
    reading = yield from recirculate(stack, z_d.repeat(len(choices), 1, 1), selective, None, len(ids), None)
    predicted = yield from stack.readout.predict(reading.hidden.flatten(0, 1), tokens[0, 1:].repeat(len(choices)))
    return {"losses": predicted.losses.view(len(choices), -1)}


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
