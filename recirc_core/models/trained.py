"""A trained mixer with its weights. It goes wherever a fixed setting does, and is stored in records as its card."""

from pydantic import ConfigDict, Field

from recirc_core.engine.mixing import Mixer
from recirc_core.errors import InputError
from recirc_core.models.checkpoints import Checkpoint
from recirc_core.records import LossCurve, MixerCard
from recirc_core.settings import Recirculation


class TrainedMixer(MixerCard):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    network: Mixer = Field(exclude=True, repr=False)  # frozen, on the CPU
    curve: LossCurve = Field(exclude=True, repr=False)
    seen: frozenset[int] = Field(exclude=True, repr=False)  # a sketch of the training text, to tell overlap by

    def network_for(self, checkpoint: Checkpoint) -> Mixer:
        if checkpoint.digest != self.base_digest:
            raise InputError(
                f"This mixer was trained for {self.base.model} (revision {self.base.revision[:12]}), and "
                f"{checkpoint.name} has other weights. Use that model, or train a mixer for this one."
            )
        return self.network


def runnable(setting: Recirculation | MixerCard) -> Recirculation | TrainedMixer:
    if isinstance(setting, Recirculation | TrainedMixer):
        return setting
    raise InputError(f"This needs the weights of its mixer ({setting}).")
