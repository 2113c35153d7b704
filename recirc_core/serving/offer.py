"""The models that the owner offers, and what is known about each before it loads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from recirc_core.errors import InputError, ModelUnavailable
from recirc_core.models.checkpoints import has_chat_template, read_config
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import NamedSetting, Run, Sweep
from recirc_core.serving import owner
from recirc_core.serving.mixers import owners_mixers, suits
from recirc_core.serving.presets import preset_for

FALLBACK = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MODELS = ("google/gemma-3-1b-pt", "google/gemma-3-1b-it", FALLBACK, "HuggingFaceTB/SmolLM2-360M-Instruct")


@dataclass
class Card:
    name: str
    layers: int
    width: int
    chats: bool
    settings: list[NamedSetting]
    # Where the preset has none, idle time fills these in.
    example: Run | None
    heatmap: Sweep | None
    lacks_heatmap: bool
    mixers: list[TrainedMixer] = field(default_factory=list)


def card_for(name: str) -> Card:
    config = read_config(name).get_text_config()
    preset = preset_for(name, config.num_hidden_layers)
    return Card(
        name=name,
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        chats=has_chat_template(name),
        settings=preset.settings,
        example=preset.example,
        heatmap=preset.heatmap,
        lacks_heatmap=preset.heatmap is None,
    )


def opening_card(names: Sequence[str]) -> tuple[Card, str]:
    """The first of these models, or of RECIRC_MODELS. Only if none is named can the fallback step in, and say so."""
    if names := names or owner.names("RECIRC_MODELS"):
        return card_for(names[0]), ""
    try:
        return card_for(DEFAULT_MODELS[0]), ""
    except ModelUnavailable as error:
        return card_for(FALLBACK), f"Running {FALLBACK} in place of Gemma. {error}"


class Offer:
    def __init__(self, names: Sequence[str], default: Card, notice: str = "") -> None:
        self.names, self.default, self.notice = list(dict.fromkeys(names)), default, notice
        self._mixers = owners_mixers()
        self._cards = {default.name: self._with_mixers(default)}

    @classmethod
    def from_owner(cls, names: Sequence[str]) -> "Offer":
        return cls(names or owner.names("RECIRC_MODELS") or DEFAULT_MODELS, *opening_card(names))

    def card(self, name: object) -> Card:
        if name not in self.names:
            raise InputError(f"The model {str(name)[:100]!r} is not offered here. Choose from {', '.join(self.names)}.")
        assert isinstance(name, str)
        return self._cards.get(name) or self._cards.setdefault(name, self._with_mixers(card_for(name)))

    def mixer(self, model: str, digest: str) -> TrainedMixer:
        for mixer in self.card(model).mixers:
            if mixer.digest == digest:
                return mixer
        raise InputError("A link can name only a mixer that the owner offers. Pass on your own as its zip file.")

    def _with_mixers(self, card: Card) -> Card:
        card.mixers = [mixer for mixer in self._mixers if suits(mixer, card.name)]
        return card
