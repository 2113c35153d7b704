"""Held-out figures. They come from the converged engine, as any score does, and never from training's few rounds."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from recirc_core.adaptive.lessons import Exam
from recirc_core.experiments.jobs import Job, Meter
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import measure
from recirc_core.experiments.temperature import temperature_control
from recirc_core.intervals import paired_change
from recirc_core.models.many import work
from recirc_core.models.model import Setting
from recirc_core.records import Assessment, Stretch

# A mixer can gain by merely learning how windows begin. The effect by position tells that from a lasting gain.
_BORDERS = (1, 16, 128, 512, 1024, 4096, 2**31)


def assess(
    lab: Lab, setting: Setting, exams: Sequence[Exam], fine_tuned: Lab | None = None
) -> Job[tuple[Assessment, ...]]:
    """The setting against the plain model. A `fine_tuned` model takes the recirculated side."""
    tokens = sum(exam.windows.use.tokens for exam in exams)
    meter = Meter("Judging on held-out text", tokens * work(lab.model.stack.depth, [None, setting]))
    assessments = []
    for exam in exams:
        sides = []
        for ids, given in zip(exam.windows.ids, exam.given, strict=True):
            measured = []
            for where, how in ((lab, None), (fine_tuned or lab, setting)):
                measured += yield from meter.track(measure(where, ids, [how], "auto", detailed=True))
            sides.append(np.stack([side["losses"][:, given - 1 :].numpy() for side in measured]))
        assessments.append(_summary(lab, exam, *np.concatenate(sides, axis=-1)))
    return tuple(assessments)


def _summary(lab: Lab, exam: Exam, plain: np.ndarray, recirculated: np.ndarray) -> Assessment:
    """From each side's losses [temperatures, scored tokens]."""
    spans = [np.arange(given, len(ids)) for ids, given in zip(exam.windows.ids, exam.given, strict=True)]
    positions, documents = np.concatenate(spans), np.repeat(exam.windows.documents, list(map(len, spans)))
    stretches = []
    for first, beyond in pairwise(_BORDERS):
        if (inside := (positions >= first) & (positions < beyond)).any():
            change = paired_change(plain[0, inside], recirculated[0, inside], documents[inside])
            place = {"first": int(positions[inside].min()), "last": int(positions[inside].max())}
            stretches.append(Stretch.model_validate(dict(change) | place))
    return Assessment(
        provenance=lab.provenance(),
        text=exam.windows.use,
        change=paired_change(plain[0], recirculated[0], documents),
        temperature=temperature_control(plain, recirculated, documents),
        by_position=tuple(stretches),
        overlap=exam.overlap,
    )
