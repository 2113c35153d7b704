"""A loaded model: it checks a request and hands it to the engine."""

import copy
import warnings
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, get_args, runtime_checkable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from recirc_core.engine.attention import Cache
from recirc_core.engine.band import Schedule
from recirc_core.engine.decoding import Decoder, Sampler
from recirc_core.engine.graphs import GraphPool
from recirc_core.engine.mixing import Feedback, FixedMixer, Mixer
from recirc_core.engine.prefill import STRONGEST_PARALLEL, default_schedule, read, slots_needed
from recirc_core.engine.stack import Stack
from recirc_core.engine.steps import Steps, finish
from recirc_core.errors import InputError
from recirc_core.models import hardware
from recirc_core.models.checkpoints import Checkpoint
from recirc_core.models.text import TextCodec
from recirc_core.settings import MAX_SEED, Prefill, Recirculation, check_layers, real_number, whole_number


@dataclass(frozen=True)
class Prefilled:
    rounds: tuple[int, ...]


@dataclass(frozen=True)
class Chosen:
    token: int


@dataclass(frozen=True)
class DecoderReady:
    """What came since the first token was set-up, such as capturing a graph, and is no part of decoding speed."""


Event = int | Prefilled | Chosen | DecoderReady


@runtime_checkable
class Trained(Protocol):
    """A trained mixer, as far as a model needs to know it. Its class needs pydantic, which `load` does not."""

    @property
    def source(self) -> int: ...
    @property
    def destination(self) -> int: ...
    def network_for(self, checkpoint: Checkpoint) -> Mixer: ...
    def length_warning(self, tokens: int) -> str | None: ...


Setting = Recirculation | Trained


class Model:
    """Made by `load`. Its public interface is `token_losses` and `generate`; the rest serves this package."""

    def __init__(self, checkpoint: Checkpoint, stack: Stack, config: Any, generation_config: Any) -> None:
        self.checkpoint, self.stack = checkpoint, stack
        self.config = config.get_text_config()
        self.context: int = self.config.max_position_embeddings
        self.graphs = GraphPool.for_stack(stack)
        self._on_device: WeakKeyDictionary[Mixer, Mixer] = WeakKeyDictionary()
        self._declared_stops = [
            getattr(each, "eos_token_id", None) for each in (generation_config, config, self.config)
        ]

    @torch.no_grad()
    def token_losses(self, ids: Sequence[int], setting: Setting | None, prefill: Prefill = "auto") -> Tensor:
        """The loss of each token after the first, in nats. `setting=None` is the plain model."""
        tokens, feedback, schedule = self.tensor(ids), self.feedback(setting), self.schedule(prefill)
        _warn_of_length(setting, tokens.shape[1])
        if tokens.shape[1] == 1:
            return torch.empty(0)
        return finish(self.scoring(tokens, feedback, schedule)).to("cpu", copy=True)

    def generate(
        self,
        ids: Sequence[int],
        setting: Setting | None,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        seed: int = 0,
        prefill: Prefill = "auto",
    ) -> list[int]:
        """The new ids, without a stop token. One seed draws the same random numbers under every setting."""
        ids = self.tensor(ids)[0].tolist()
        events = self.stream(ids, setting, max_new_tokens, temperature, seed, prefill, self.stop_ids)
        new = [event.token for event in events if isinstance(event, Chosen) and event.token not in self.stop_ids]
        _warn_of_length(setting, len(ids) + len(new))
        return new

    @torch.inference_mode()
    def scoring(self, tokens: Tensor, feedback: Feedback | None, schedule: Schedule | None) -> Steps[Tensor]:
        reading = yield from read(self.stack, tokens[:, :-1], feedback, schedule, tokens.shape[1] - 1, None)
        return (yield from self.stack.readout.predict(reading.hidden[0], tokens[0, 1:])).losses[0]

    @torch.inference_mode()
    def stream(
        self,
        ids: Sequence[int],
        setting: Setting | None,
        max_new_tokens: int,
        temperature: float,
        seed: int,
        prefill: Prefill,
        stop_ids: frozenset[int],
    ) -> Generator[Event, None, None]:
        """The prefill's steps, then each token as it is chosen, a stop token included."""
        limit = whole_number("answer length", max_new_tokens, 0)
        tokens, feedback, schedule = self.tensor(ids, room=limit), self.feedback(setting), self.schedule(prefill)
        stack, count = self.stack, tokens.shape[1]
        sample = Sampler(
            real_number("temperature", temperature, 0), whole_number("seed", seed, 0, MAX_SEED), stack.device
        )
        if limit == 0:
            return

        cache = Cache(max(slots_needed(count), count + limit))
        reading = yield from read(stack, tokens, feedback, schedule, 1, cache)
        yield Prefilled(reading.rounds)
        token = sample(stack.readout.logits(reading.hidden[:, -1]))
        yield (chosen := Chosen(int(token)))
        if limit == 1 or chosen.token in stop_ids:
            return
        with self.graphs.fastest(Decoder(stack, feedback, reading, cache, count), limit) as decode:
            yield DecoderReady()
            for _ in range(limit - 1):
                token = sample(decode(token))
                yield (chosen := Chosen(int(token)))
                if chosen.token in stop_ids:
                    return

    @cached_property
    def text(self) -> TextCodec:
        return TextCodec(self.checkpoint)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        declared = [[stop] if isinstance(stop, int) else stop or [] for stop in self._declared_stops]
        from_tokenizer = self.text.stop_ids() if TextCodec.present_in(self.checkpoint) else set()
        return frozenset(from_tokenizer.union(*declared))

    @property
    def dtype_name(self) -> str:
        return hardware.dtype_name(self.stack.dtype)

    def tensor(self, ids: Iterable[int], room: int = 0) -> Tensor:
        """Checked ids as [1, tokens], leaving `room` tokens of the context free."""
        listed = ids.tolist() if hasattr(ids, "tolist") else ids  # A tensor or array with no dimension gives a number.
        if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
            raise InputError(f"The ids must be a list of token ids, not {type(listed).__name__}.")
        checked = [whole_number("token id", each, 0, self.config.vocab_size - 1) for each in listed]
        if not checked:
            raise InputError("The list of token ids is empty.")
        if len(checked) + room > self.context:
            answer = f" and an answer of {room:,}" if room else ""
            raise InputError(
                f"{len(checked):,} tokens{answer} are too long for the model's context of {self.context:,}."
            )
        return torch.tensor([checked], device=self.stack.device)

    def check(self, setting: Setting) -> None:
        if isinstance(setting, Trained):
            setting.network_for(self.checkpoint)
        elif not isinstance(setting, Recirculation):
            raise InputError(f"The setting must be a Recirculation, a mixer or None, not {type(setting).__name__}.")
        check_layers(setting, self.stack.depth)

    def feedback(self, setting: Setting | None) -> Feedback | None:
        if setting is None:
            return None
        self.check(setting)
        if isinstance(setting, Trained):
            network = self.placed(setting.network_for(self.checkpoint))
            # Its strength differs from token to token, so rounds stop by the strictest rule that they have.
            return Feedback(setting.source, setting.destination, network, STRONGEST_PARALLEL)
        total = 1 if setting.beta == "convex" else min(setting.alpha + setting.beta, 1)
        strength = setting.alpha / total if total else 1
        return Feedback(setting.source, setting.destination, self.mixer([setting]), strength)

    def mixer(self, settings: Sequence[Recirculation]) -> FixedMixer:
        return FixedMixer([(each.alpha, each.beta, each.ramp) for each in settings]).to(self.stack.device)

    def schedule(self, prefill: Prefill) -> Schedule | None:
        if prefill not in get_args(Prefill):
            raise InputError(f'The prefill must be "auto" or "exact", not {prefill!r}.')
        return default_schedule(self.stack) if prefill == "auto" else None

    def placed(self, network: Mixer) -> Mixer:
        if self.stack.device.type == "cpu":
            return network
        if network not in self._on_device:
            self._on_device[network] = copy.deepcopy(network).to(self.stack.device)
        return self._on_device[network]


def _warn_of_length(setting: Setting | None, tokens: int) -> None:
    if isinstance(setting, Trained) and (warning := setting.length_warning(tokens)):
        warnings.warn(warning, stacklevel=3)
