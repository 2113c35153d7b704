"""The paper's Table 1: perplexity on each corpus with and without BOS, LongPPL, and the temperature control."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from recirc_core.data.texts import Corpus
from recirc_core.experiments.jobs import Job, Meter
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.losses import measure
from recirc_core.experiments.overlap import share_seen
from recirc_core.experiments.team import gathered, own_share, size
from recirc_core.experiments.temperature import temperature_control
from recirc_core.experiments.windows import DEFAULT_WINDOW, cut
from recirc_core.intervals import Losses, paired_change
from recirc_core.models.trained import TrainedMixer
from recirc_core.settings import Prefill, Recirculation
from recirc_core.studies.results import Corpora, CorpusRow

# A key token is one that long context makes this many nats less surprising, and leaves below as many.
KEY_NATS = 2
SHORT_CONTEXTS_IN_A_WINDOW = 16


def over_corpora(
    lab: Lab,
    corpora: Sequence[Corpus],
    setting: Recirculation | TrainedMixer,
    max_tokens: int,
    window: int = DEFAULT_WINDOW,
    prefill: Prefill = "auto",
) -> Job[Corpora]:
    lab.model.check(setting)
    short = max(4, window // SHORT_CONTEXTS_IN_A_WINDOW)
    meter, rows = Meter("", 3 * len(corpora) / size()), []

    def both_sides(ids: list[list[int]], detailed: bool) -> Job[tuple[Losses, Losses]]:
        parts = []
        for each in own_share(ids):
            parts.append((yield from meter.count(measure(lab, each, [None, setting], prefill, detailed), 1 / len(ids))))
        parts = gathered(parts)
        plain, after = (np.concatenate([part[side]["losses"].numpy() for part in parts], axis=1) for side in (0, 1))
        return plain, after

    for corpus in corpora:
        meter.label = f"Scoring {corpus.name}"
        usual, bare = (cut(lab.model, corpus, max_tokens, window, bos, spread=True) for bos in (True, False))
        (plain, after), documents = (yield from both_sides(usual.ids, True)), usual.token_documents()
        without_bos = None
        if lab.model.text.bos:
            bare_plain, bare_after = yield from both_sides(bare.ids, False)
            without_bos = paired_change(bare_plain[0], bare_after[0], bare.token_documents())
        near = yield from _with_short_context(lab, usual.ids, plain[0], short, meter)
        key = key_tokens(plain[0], near)
        row = CorpusRow(
            text=usual.use,
            with_bos=paired_change(plain[0], after[0], documents),
            without_bos=without_bos,
            long_ppl=paired_change(plain[0, key], after[0, key], documents[key]) if key.any() else None,
            temperature=temperature_control(plain, after, documents),
            overlap=share_seen(setting.seen, usual.ids) if isinstance(setting, TrainedMixer) else 0,
        )
        rows.append(row)
    return Corpora(provenance=lab.provenance(), setting=setting, short_context=short, rows=rows)


def key_tokens(long: Losses, short: Losses) -> NDArray[np.bool_]:
    return (short - long > KEY_NATS) & (long < KEY_NATS)


def _with_short_context(lab: Lab, windows: list[list[int]], long: Losses, short: int, meter: Meter) -> Job[Losses]:
    """The plain model's losses when each token has from `short` to twice as many before it, after BOS."""
    losses, bos, found = long.copy(), lab.model.text.bos, []
    offsets = accumulate((len(ids) - 1 for ids in windows), initial=0)
    for ids, offset in own_share(list(zip(windows, offsets, strict=False))):
        for start in range(2 * short, len(ids), short):
            piece = bos + ids[start - short : start + short]
            count = len(piece) - len(bos) - short
            (measured,) = yield from meter.count(measure(lab, piece, [None], "auto"), count / len(long))
            found.append((offset + start - 1, measured["losses"][0, -count:].numpy()))
    for place, part in gathered(found):
        losses[place : place + len(part)] = part
    return losses
