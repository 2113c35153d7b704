"""What a model's first screen needs, for a model whose preset lacks it: an example, then a heatmap."""

import logging

from recirc_core.data.texts import passages
from recirc_core.engine.steps import relay
from recirc_core.errors import InputError
from recirc_core.examples import opening_request
from recirc_core.experiments.compare import compare
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.sweep import sweep
from recirc_core.experiments.windows import cut
from recirc_core.models.many import every_pair
from recirc_core.records import Preset, Sweep
from recirc_core.serving.offer import Card
from recirc_core.serving.presets import PREPARED, save_preset

QUICK_MAP_TOKENS = 256
_log = logging.getLogger(__name__)


def prepare(lab: Lab, card: Card) -> Job[None]:
    setting = card.settings[0].setting

    def show(progress: Progress) -> Progress:
        if isinstance(progress.so_far, Sweep):
            card.heatmap = progress.so_far
        return progress

    if card.example is None:
        card.example = yield from compare(lab, opening_request(card.chats, setting))
        _keep(card)
    if card.lacks_heatmap:
        windows = cut(lab.model, passages("tuning"), QUICK_MAP_TOKENS, spread=True)
        card.heatmap = yield from relay(sweep(lab, windows, every_pair(card.layers, setting)), show)
        card.lacks_heatmap = False
        _keep(card)


def _keep(card: Card) -> None:
    heatmap = None if card.lacks_heatmap else card.heatmap
    try:
        save_preset(Preset(model=card.name, heatmap=heatmap, example=card.example), PREPARED)
    except InputError as error:
        _log.warning("%s", error)
