"""Both sides' surprise at the same tokens."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np

from recirc_core.experiments.jobs import Job, Meter
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import Measured, measure
from recirc_core.experiments.overlap import share_seen
from recirc_core.experiments.temperature import temperature_control
from recirc_core.experiments.windows import Windows
from recirc_core.intervals import paired_change
from recirc_core.models.many import work
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Score, Token
from recirc_core.settings import Prefill, Recirculation

DEFAULT_SCORE_TOKENS = 8192
Role = Literal["own", "template", "answer"]


def score(
    lab: Lab,
    windows: Windows,
    setting: Recirculation | TrainedMixer,
    prefill: Prefill = "auto",
    roles: Sequence[Role] | None = None,
) -> Job[Score]:
    """`roles` says whose each scored token is. Only the user's own count, and by default all are theirs."""
    depth, codec = lab.model.stack.depth, lab.model.text
    lab.model.check(setting)  # The cache must not answer for a setting that this model would refuse.
    documents = windows.token_documents()
    roles = roles or ["own"] * len(documents)
    meter = Meter("Scoring both sides", len(documents) * work(depth, [None, setting]))

    @cache
    def name(token: int) -> str:
        return codec.piece(token)

    def likeliest(side: Measured) -> list[list[tuple[str, float]]]:
        rows = zip(side["likeliest"].tolist(), side["probabilities"].tolist(), strict=True)
        return [[(name(token), round(chance, 5)) for token, chance in zip(*row, strict=True)] for row in rows]

    tokens: list[Token] = []
    measured = []
    for ids in windows.ids:
        plain, recirculated = yield from meter.track(measure(lab, ids, [None, setting], prefill, detailed=True))
        measured.append((plain, recirculated))
        losses = zip(plain["losses"][0].tolist(), recirculated["losses"][0].tolist(), strict=True)
        rivals = zip(likeliest(plain), likeliest(recirculated), strict=True)
        opening, *pieces = codec.pieces(ids)
        before = ["" if ids[:1] == codec.bos else opening] + [""] * (len(pieces) - 1)
        # The last token is only predicted, so it is never mixed.
        strengths = (
            [*recirculated["strengths"][1:].tolist(), None] if "strengths" in recirculated else [None] * len(pieces)
        )
        for text, unscored, loss, rival, strength in zip(pieces, before, losses, rivals, strengths, strict=True):
            tokens.append(
                Token(
                    text=text,
                    before=unscored,
                    role=roles[len(tokens)],
                    plain=loss[0],
                    recirculated=loss[1],
                    plain_likeliest=rival[0],
                    recirculated_likeliest=rival[1],
                    strength=strength,
                )
            )

    own = np.array(roles) == "own"
    plain_losses, losses_after = (
        np.concatenate([window["losses"].numpy() for window in side], axis=1)[:, own]
        for side in zip(*measured, strict=True)
    )
    return Score(
        provenance=lab.provenance(),
        setting=setting,
        text=windows.use,
        change=paired_change(plain_losses[0], losses_after[0], documents[own]) if own.any() else None,
        temperature=temperature_control(plain_losses, losses_after, documents[own]),
        rounds=[recirculated["rounds"].tolist() for _, recirculated in measured],
        tokens=tokens,
        overlap=share_seen(setting.seen, windows.ids) if isinstance(setting, TrainedMixer) else 0,
    )
