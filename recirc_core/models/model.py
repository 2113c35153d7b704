"""A loaded model, which checks a request and hands it to the engine."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from recirc_core.checks import whole_number
from recirc_core.engine import (
    Intervention,
    Mixer,
    Schedule,
    Stack,
    States,
    as_intervention,
    prefill,
    read_states,
)
from recirc_core.engine.graphs import GraphPool
from recirc_core.engine.joint_decoding import allows_joint_steps
from recirc_core.engine.prefill import default_schedule
from recirc_core.errors import InputError
from recirc_core.jobs import Steps, finish
from recirc_core.models import hardware
from recirc_core.models.batching import GenerationRequest, PrefixCache
from recirc_core.models.checkpoints import Checkpoint
from recirc_core.models.families import context_length
from recirc_core.models.generation import Chosen, Events, generate_batch
from recirc_core.models.tokenizer import Tokenizer
from recirc_core.sampling import GREEDY, Sampling
from recirc_core.settings import Prefill, Setting, check_layers

# Idle CUDA graphs may take this share of the free memory. A server sets their room from its own
# budget instead.
_SHARE_FOR_GRAPHS = 0.25


class Model:
    """A checkpoint that is ready to run. It holds no state of any request.

    A *setting* says how to recirculate, and an *intervention* is a setting in the engine's form.
    For either, None means the plain model. Users of the package reach this class through
    `LoadedModel`.
    """

    def __init__(
        self, checkpoint: Checkpoint, stack: Stack, config: Any, generation_config: Any
    ) -> None:
        self.checkpoint = checkpoint
        self.stack = stack
        self.config = config.get_text_config()
        self.generation_config = generation_config
        self.max_length = context_length(self.config)
        self.graphs = GraphPool.for_stack(
            stack, lambda: int(_SHARE_FOR_GRAPHS * hardware.free_memory(stack.device))
        )
        self._mixers_on_device: WeakKeyDictionary[Mixer, Mixer] = WeakKeyDictionary()
        self._configs_with_stop_ids = (generation_config, config, self.config)

    @torch.no_grad()
    def token_losses(
        self, ids: Sequence[int], setting: Setting | None, prefill: Prefill = "auto"
    ) -> Tensor:
        """Return the loss of each token after the first, in nats, on the CPU."""
        tokens = self.tensor(ids)
        schedule = self.schedule(prefill)
        intervention = self._prepare_setting(setting)
        length = tokens.shape[1]
        _warn_of_length(setting, length)
        if length == 1:
            return torch.empty(0)
        with self.graphs.cleared_if_memory_runs_out():
            losses = finish(token_losses(self.stack, tokens, intervention, schedule))
            # The copy is an ordinary tensor, which the caller may change outside inference mode.
            return losses.to("cpu", copy=True)

    def generate(
        self,
        ids: Sequence[int],
        setting: Setting | None,
        max_new_tokens: int = 64,
        sampling: Sampling = GREEDY,
        prefill: Prefill = "auto",
    ) -> list[int]:
        """Return the new ids of one answer, without a stop token."""
        prompt = tuple(self.tensor(ids)[0].tolist())
        max_new_tokens = whole_number("answer length", max_new_tokens, 0)
        request = GenerationRequest(prompt, max_new_tokens, sampling.checked())
        intervention = None if setting is None else as_intervention(setting)

        answer = []
        for event in self.stream([request], self.prefix_cache(intervention, prefill)):
            if isinstance(event, Chosen) and event.token not in self.stop_ids:
                answer.append(event.token)
        _warn_of_length(setting, len(prompt) + len(answer))
        return answer

    def states(self, ids: Sequence[int], setting: Setting | None) -> States:
        """Return each block's output on both passes: [layer, token, width], float32, on the CPU."""
        tokens = self.tensor(ids)
        intervention = self._prepare_setting(setting)
        length = tokens.shape[1]
        _warn_of_length(setting, length)
        with self.graphs.cleared_if_memory_runs_out():
            first, second = finish(read_states(self.stack, tokens, intervention, wanted=length))
        return States(first[0], second[0])

    def stream(
        self, requests: Sequence[GenerationRequest], prefixes: PrefixCache, shared: int = 0
    ) -> Events:
        """Write a batch of answers, to prompts whose first `shared` tokens are the same.

        The events are the prefill's steps, and then each token as it is chosen, stop tokens too.
        """
        for request in requests:
            self.check_length(len(request.prompt), request.max_new_tokens)
        return generate_batch(prefixes, self.graphs, requests, shared, self._answer_stops)

    def _answer_stops(self, request: GenerationRequest, answer: list[int]) -> bool:
        """Tell whether the answer has come to a stop token, or to a text in `request.until`."""
        if answer[-1] in self.stop_ids and not request.ignore_stop_tokens:
            return True
        if not request.until:
            return False
        text = self.tokenizer.decode(answer)
        return any(stop in text for stop in request.until)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.checkpoint)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The ids that end an answer, according to the tokenizer or any of the model's configs."""
        ids = self.tokenizer.stop_ids() if self.checkpoint.has_tokenizer() else set()
        for config in self._configs_with_stop_ids:
            declared = getattr(config, "eos_token_id", None)
            if isinstance(declared, int):
                ids.add(declared)
            elif declared:
                ids.update(declared)
        return frozenset(ids)

    @property
    def shares_steps(self) -> bool:
        """Whether several jobs' answers can be written in one step. A CUDA graph serves one."""
        return allows_joint_steps(self.stack) and self.graphs.capture is None

    @property
    def dtype_name(self) -> str:
        return hardware.dtype_name(self.stack.dtype)

    def tensor(self, ids: Iterable[int]) -> Tensor:
        """Check the ids of one text, and return them as [1, tokens] on the model's device."""
        largest_id = self.config.vocab_size - 1
        checked = [whole_number("token id", token, 0, largest_id) for token in _as_flat_list(ids)]
        if not checked:
            raise InputError("The list of token ids is empty.")
        self.check_length(len(checked))
        return torch.tensor([checked], device=self.stack.device)

    def check_length(self, tokens: int, new_tokens: int = 0) -> None:
        """Refuse a text that, with its answer, would not fit the model's context."""
        if tokens + new_tokens <= self.max_length:
            return
        answer = f" and an answer of {new_tokens:,}" if new_tokens else ""
        raise InputError(
            f"{tokens:,} tokens{answer} are too long for the model's context of "
            f"{self.max_length:,}."
        )

    def check(self, intervention: Intervention) -> None:
        """Refuse a mixer that was trained for other weights, or a layer that the model lacks."""
        if intervention.base_digest and intervention.base_digest not in self.checkpoint.digests:
            base = intervention.setting.base
            raise InputError(
                f"This mixer was trained for {base.model} (revision {base.revision[:12]}), and "
                f"{self.checkpoint.name} has other weights. Use that model, or train a mixer for "
                "this one."
            )
        check_layers(intervention.source, self.stack.depth)

    def prepare(self, intervention: Intervention) -> Intervention:
        """Check an intervention, and return it with its mixers on the model's device."""
        self.check(intervention)
        if self.stack.device.type == "cpu":
            return intervention
        mixers = tuple(self._copy_on_device(mixer) for mixer in intervention.mixers)
        return replace(intervention, mixers=mixers)

    def _prepare_setting(self, setting: Setting | None) -> Intervention | None:
        return None if setting is None else self.prepare(as_intervention(setting))

    def _copy_on_device(self, mixer: Mixer) -> Mixer:
        if mixer not in self._mixers_on_device:
            self._mixers_on_device[mixer] = copy.deepcopy(mixer).to(self.stack.device)
        return self._mixers_on_device[mixer]

    def schedule(self, prefill: Prefill) -> Schedule | None:
        """Return the parallel prefill's schedule for "auto", or None for "exact".

        A mixture of experts is always read exactly, since no tolerance bounds its error.
        """
        if prefill not in get_args(Prefill):
            raise InputError(f'The prefill must be "auto" or "exact", not {prefill!r}.')
        if prefill == "exact" or self.stack.has_experts:
            return None
        return default_schedule(self.stack)

    def prefix_cache(
        self, intervention: Intervention | None, prefill: Prefill = "auto"
    ) -> PrefixCache:
        """Return an empty `PrefixCache`, which reads texts under this intervention."""
        prepared = None if intervention is None else self.prepare(intervention)
        return PrefixCache(self.stack, prepared, self.schedule(prefill))


@torch.inference_mode()
def token_losses(
    stack: Stack, tokens: Tensor, intervention: Intervention | None, schedule: Schedule | None
) -> Steps[Tensor]:
    """Return the losses [n - 1] of `tokens` [1, n] after the first. Nothing is checked."""
    inputs = tokens[:, :-1]
    targets = tokens[0, 1:]
    output = yield from prefill(
        stack, inputs, intervention, schedule, wanted=len(targets), cache=None
    )
    predictions = yield from stack.lm_head.predict(output.hidden[0], targets)
    return predictions.losses[0]


def _as_flat_list(ids: Any) -> list[Any]:
    """Turn a list, an array or a tensor of the shape [n] or [1, n] into a list of n items."""
    shape = list(getattr(ids, "shape", ()))
    if shape[:-1] not in ([], [1]):
        raise InputError(f"The ids must be of one text, with the shape [n] or [1, n], not {shape}.")
    if hasattr(ids, "tolist"):
        ids = ids.tolist()  # With no dimension this gives a number, which is refused below.
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InputError(f"The ids must be a list of token ids, not {type(ids).__name__}.")
    items = list(ids)
    if len(items) == 1 and isinstance(items[0], list):
        return items[0]
    return items


def _warn_of_length(setting: Setting | None, tokens: int) -> None:
    """Pass on the setting's warning about a text of this length, if it has one."""
    warning = setting.length_warning(tokens) if setting else None
    if warning:
        warnings.warn(warning, stacklevel=3)
