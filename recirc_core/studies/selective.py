"""Recirculating only the words of one class, against as many random tokens."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from recirc_core.engine.batch import plain_outputs
from recirc_core.engine.mixing import SelectiveMixer
from recirc_core.engine.prefill import recirculate
from recirc_core.engine.steps import Steps
from recirc_core.experiments.jobs import Job, Meter
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import measure
from recirc_core.experiments.windows import Windows
from recirc_core.intervals import paired_change
from recirc_core.models.model import Model, Setting
from recirc_core.store import Tensors
from recirc_core.studies.results import WordClass
from recirc_core.studies.word_classes import WORD_CLASSES, token_classes

# Few enough that a long window's batch stays small.
_MASKS_AT_ONCE = 8


def word_class_effects(lab: Lab, windows: Windows, setting: Setting) -> Job[dict[str, WordClass]]:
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
