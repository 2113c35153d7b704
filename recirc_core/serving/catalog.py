"""The models and mixers that the owner offers, and what is known about each before it loads.

The *owner* is whoever runs the server. A *mixer* is a small network, trained for one model, that
picks the strength of recirculation.
"""

import logging
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from recirc_core.errors import InputError, ModelUnavailable
from recirc_core.models.checkpoints import (
    Checkpoint,
    fetch,
    has_chat_template,
    on_disk,
    read_config,
)
from recirc_core.models.families import residual_width
from recirc_core.models.weight_files import READ_ERRORS
from recirc_core.paths import bundled, home
from recirc_core.results.inside import Tour
from recirc_core.results.mixers import MixerCard
from recirc_core.results.provenance import Provenance
from recirc_core.results.stored_settings import NamedSetting
from recirc_core.serving.config import server_config
from recirc_core.settings import Loops
from recirc_core.storage.mixers import CARD, TrainedMixer, load_mixer
from recirc_core.storage.presets import preset_for
from recirc_core.storage.showcases import stored_showcases
from recirc_core.storage.tours import stored_tour

# This one needs no token, so it can step in for Gemma, which is gated.
FALLBACK = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MODELS = (
    "google/gemma-3-1b-pt",
    "google/gemma-3-1b-it",
    FALLBACK,
    "HuggingFaceTB/SmolLM2-360M-Instruct",
)

# The mixer that ships is left out of the menus: it gains no more than a second pass with no
# feedback does, and nothing at all after 128 tokens. It stays because links and runs name it. It is
# known by its digest, since a deployment moves it in among the owner's own.
_UNLISTED_MIXER = "4606c5249be4748ca2ef487892bc54908f709ca3f333ed4e45d2e46d0d948abc"
_LONGEST_QUOTED_NAME = 100

_log = logging.getLogger(__name__)


class ModelInfo:
    """A model's sizes, its mixers, and what its first screen shows. None of it needs the weights.

    The *first screen* is what the page opens with: `settings` to offer, `showcases`, a `heatmap` of
    layer pairs, and the figures for a guided `tour`. They are read from disk. Those that are
    missing are measured while the server is idle, and written here by the scheduler's worker.
    Only a preset that the owner has saved has an `example`, which is a comparison at its setting.
    `heatmap` may hold a partial map while `lacks_heatmap` is still set.
    """

    def __init__(self, name: str) -> None:
        config = read_config(name).get_text_config()
        self.name = name
        self.layers = int(config.num_hidden_layers)
        self.width = residual_width(config)
        self.chats = has_chat_template(name)
        self.mixers: list[TrainedMixer] = []
        self.read_preset()

    @property
    def listed_mixers(self) -> list[TrainedMixer]:
        """The mixers that the menu and the endpoints offer. Any of `mixers` can be named."""
        return [mixer for mixer in self.mixers if mixer.digest != _UNLISTED_MIXER]

    def read_preset(self, running: Provenance | None = None) -> None:
        """Read the first screen from disk.

        `running` describes the model once it has loaded. What was prepared for it under other
        conditions, such as another dtype, is then passed over.
        """
        preset = preset_for(self.name, self.layers, running)
        self.example = preset.example
        self.heatmap = preset.heatmap
        self.lacks_heatmap = preset.heatmap is None
        self.showcases = stored_showcases(self.name, running)
        self.use_settings(preset.settings, running)

    def use_settings(self, settings: list[NamedSetting], running: Provenance | None) -> None:
        """Offer these settings, and read the tour that is stored for them."""
        self.settings = settings
        # The tour explains the paper's method, which has one loop.
        with_one_loop = [named for named in settings if not isinstance(named.setting, Loops)]
        self.tour_setting = (with_one_loop or settings)[0].setting
        tour = stored_tour(self.name, self.tour_setting, running)
        self.tour = tour if tour and not _may_be_rounding(tour) else None


def _may_be_rounding(tour: Tour) -> bool:
    """Whether the tour's effect was measured in bfloat16 with no allowance for rounding."""
    return tour.provenance.dtype == "bfloat16" and tour.change.rounding_percent is None


class Catalog:
    """The offered models: those named, or else those in RECIRC_MODELS, or else the defaults.

    `notice` is empty, unless it has to say why the fallback is the default model.
    """

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names = list(dict.fromkeys(names or server_config().models or DEFAULT_MODELS))
        self.default, self.notice = default_model(names)
        self._mixers = configured_mixers()
        self._infos: dict[str, ModelInfo] = {}
        self._add(self.default)

    def info(self, name: Any) -> ModelInfo:
        """Return what is known of an offered model. The name may be anything a visitor sent."""
        if name not in self.names:
            shown = str(name)[:_LONGEST_QUOTED_NAME]
            raise InputError(
                f"The model {shown!r} is not offered here. Choose from {', '.join(self.names)}."
            )
        if name not in self._infos:
            self._add(ModelInfo(name))
        return self._infos[name]

    def check_offered(self, name: str) -> None:
        """Raise an `InputError` unless the model is offered and its configuration can be read."""
        self.info(name)

    def mixer(self, model: str, digest: str) -> TrainedMixer:
        """Return the owner's mixer for this model that has this digest."""
        for mixer in self.info(model).mixers:
            if mixer.digest == digest:
                return mixer
        raise InputError(
            "A link can name only a mixer that the owner offers. Pass on your own as its zip file."
        )

    def _add(self, info: ModelInfo) -> None:
        info.mixers = [mixer for mixer in self._mixers if fits_model(mixer, info.name)]
        # If two threads have read the same model at once, both go on with the first one's.
        self._infos.setdefault(info.name, info)


def default_model(names: Sequence[str]) -> tuple[ModelInfo, str]:
    """Return the first of these models or of RECIRC_MODELS, and a notice that is usually empty.

    Only if no model is named can the fallback step in, and the notice then says why.
    """
    names = names or server_config().models
    if names:
        return ModelInfo(names[0]), ""
    try:
        return ModelInfo(DEFAULT_MODELS[0]), ""
    except ModelUnavailable as error:
        return ModelInfo(FALLBACK), f"Running {FALLBACK} in place of Gemma. {error}"


def configured_mixers() -> list[TrainedMixer]:
    """Load the mixers in RECIRC_MIXERS, those saved under RECIRC_HOME, and those that ship."""
    names = list(server_config().mixers)
    for folder in (home() / "mixers", bundled("presets") / "mixers"):
        names += [str(card.parent) for card in sorted(folder.glob(f"*/{CARD}"))]
    mixers = []
    for name in names:
        try:
            mixers.append(load_mixer(name))
        except InputError as error:
            _log.warning("Leaving out the mixer %s: %s", name, error)
    return mixers


def fits_model(mixer: MixerCard, model: str) -> bool:
    """Whether the mixer was trained on this model.

    Until the model is downloaded, only its name can tell. Its weights are checked again when the
    mixer runs.
    """
    if on_disk(model):
        return mixer.base_digest in _digests(fetch(model))
    return mixer.base.model.lower() == model.lower()


@lru_cache(32)
def _digests(checkpoint: Checkpoint) -> Sequence[str]:
    try:
        return checkpoint.digests
    except READ_ERRORS:
        return ()  # Loading the model will say what is wrong with it.
