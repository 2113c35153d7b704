"""The engine in the shape of a transformers causal model, as `as_transformers` returns it."""

import copy
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    GenerationConfig,
    GenerationMixin,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.generation.configuration_utils import GenerationMode
from transformers.modeling_outputs import CausalLMOutputWithPast

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.models.as_transformers.cache import BatchCache
from recirc_core.models.model import Model
from recirc_core.models.sizing import skeleton_of
from recirc_core.settings import Prefill, Setting

_MODES = (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE)
_BEAM_MODES = (GenerationMode.BEAM_SEARCH, GenerationMode.BEAM_SAMPLE)
_NO_LABEL = -100
_INNER_OUTPUTS = ("output_attentions", "output_hidden_states")
# The CUDA graph that the running call of `generate` has borrowed, if any, is in here.
_graph_loans: ContextVar[ExitStack | None] = ContextVar("graph_loans", default=None)


class RecirculatedForCausalLM(PreTrainedModel, GenerationMixin):
    """A frozen model under one setting, for `generate`, `pipeline` and evaluation harnesses."""

    def __init__(self, model: Model, setting: Setting | None, prefill: Prefill) -> None:
        config = copy.deepcopy(model.config)
        config._attn_implementation = "eager"
        config._experts_implementation = "eager"
        config.name_or_path = model.checkpoint.name
        config.max_position_embeddings = model.max_length
        super().__init__(config)
        model.schedule(prefill)  # This checks the name.
        self._model = model
        self._prefill_mode = prefill
        self._setting = setting
        self._intervention = None if setting is None else model.prepare(as_intervention(setting))
        self.generation_config = copy.deepcopy(model.generation_config)
        self.generation_config.cache_implementation = None
        # The other weights may be packed. This one lets `parameters()` show where the model is.
        self.embed_tokens = model.stack.embed
        self.eval()

    @property
    def device(self) -> torch.device:
        return self._model.stack.device

    @property
    def dtype(self) -> torch.dtype:
        return self._model.stack.dtype

    def get_input_embeddings(self) -> nn.Module:
        return self.embed_tokens

    def num_parameters(self, only_trainable: bool = False, exclude_embeddings: bool = False) -> int:
        if only_trainable:
            return 0
        return int(skeleton_of(self._model.config).num_parameters(False, exclude_embeddings))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """The weights are frozen, so a copy shares them."""
        twin = type(self)(self._model, self._setting, self._prefill_mode)
        twin.generation_config = copy.deepcopy(self.generation_config)
        return twin

    def extra_repr(self) -> str:
        return f"{self.name_or_path}, {self._setting or 'plain'}"

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: BatchCache | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        return_dict: bool | None = None,
        past_key_values: BatchCache | None = None,
        **others: Any,
    ) -> Any:
        """Return the first passes' logits, with the loss if there are `labels`.

        The cache is returned too, unless `use_cache` is False. Give it back to go on.
        """
        others.pop("tokenizer", None)  # `generate` takes this for `stop_strings`, and hands it on.
        in_config = {name: getattr(self.config, name) for name in _INNER_OUTPUTS}
        for name, value in (in_config | others).items():
            if value is not None and value is not False:
                _refuse(name)
        cache = self._checked_cache(past_key_values if cache is None else cache)
        ids = self._checked_ids(input_ids)
        is_real = _real_columns(ids, attention_mask, position_ids, cache)
        if not isinstance(logits_to_keep, int):
            _refuse("a tensor as logits_to_keep")
        wanted = min(logits_to_keep or ids.shape[1], ids.shape[1])

        # The caller's autocast would round by as much as recirculation changes.
        with torch.autocast(self.device.type, enabled=False):
            # The copy is an ordinary tensor, which a logits processor may change.
            logits = cache.read(ids, is_real, wanted).clone()
        loss = None if labels is None else _loss(logits, labels, is_real)
        returned_cache: Any = None if use_cache is False else cache
        output = CausalLMOutputWithPast(loss=loss, logits=logits, cache=returned_cache)
        return output.to_tuple() if return_dict is False else output

    def _checked_ids(self, ids: Tensor | None) -> Tensor:
        if not isinstance(ids, Tensor) or ids.ndim != 2 or ids.numel() == 0:
            raise InputError("The input_ids must be a tensor of [batch, tokens], and not empty.")
        largest = self.config.vocab_size - 1
        if ids.is_floating_point() or ((ids < 0) | (ids > largest)).any():
            raise InputError(f"The input_ids must be whole numbers from 0 to {largest:,}.")
        return ids.to(self.device)

    def _checked_cache(self, cache: object) -> BatchCache:
        if cache is None:
            return BatchCache(self._model, self._intervention, self._prefill_mode)
        if not isinstance(cache, BatchCache):
            _refuse(f"a {type(cache).__name__}, since the engine has a cache of its own")
        if cache.model is not self._model or cache.intervention != self._intervention:
            _refuse("a cache that was filled under another model or setting")
        cache.check_can_go_on()
        return cache

    def generate(self, *arguments: Any, **options: Any) -> Any:
        """Do what `generate` does for any model of transformers'."""
        if options.get("cache_implementation"):
            _refuse("cache_implementation")
        with ExitStack() as loans:
            loans.callback(_graph_loans.reset, _graph_loans.set(loans))
            return super().generate(*arguments, **options)

    def _prepare_cache_for_generation(  # type: ignore[override]
        self,
        generation_config: GenerationConfig,
        model_kwargs: dict[str, Any],
        generation_mode: GenerationMode,
        batch_size: int,
        max_cache_length: int,
    ) -> None:
        """Put our own cache in. `generate` calls this once it has settled all its options."""
        if generation_mode not in _MODES + _BEAM_MODES or generation_config.is_assistant:
            _refuse("assisted decoding, prompt lookup or any other mode that winds a cache back")
        if generation_config.cache_implementation:
            _refuse("cache_implementation")
        if model_kwargs.get("cache") is not None or generation_config.use_cache is False:
            return
        is_private = generation_mode in _MODES and not generation_config.return_dict_in_generate
        model_kwargs["cache"] = BatchCache(
            self._model,
            self._intervention,
            self._prefill_mode,
            expected_columns=min(max_cache_length, self._model.max_length),
            graph_loans=_graph_loans.get() if is_private else None,
        )

    def train(self, mode: bool = True) -> Self:
        if mode:
            _refuse("training. Train your own model, and give that to `load`")
        super().train(False)
        return self

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Accept only where the model is already."""
        present = torch.empty(0, dtype=self.dtype, device=self.device)
        moved = present.to(*arguments, **options)
        if (moved.device, moved.dtype) != (present.device, present.dtype):
            _refuse("a move to another device or dtype. Give those to `load`")
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """torch sends `cuda`, `half` and their like here."""
        return self.to(fn(torch.empty(0, dtype=self.dtype, device=self.device)))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return self.train(requires_grad)

    def state_dict(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("state_dict, since its weights may be packed")

    def get_memory_footprint(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("get_memory_footprint")

    def save_pretrained(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("save_pretrained, since no checkpoint can hold a loop")

    def push_to_hub(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("push_to_hub, since no checkpoint can hold a loop")

    def resize_token_embeddings(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("resize_token_embeddings")


class _PlaceholderConfig(PreTrainedConfig):
    """No checkpoint has this. A model can be registered only under a config of its own."""


# A pipeline logs an error for any model that is not registered.
MODEL_FOR_CAUSAL_LM_MAPPING.register(_PlaceholderConfig, RecirculatedForCausalLM)  # type: ignore[arg-type]


def _refuse(what: str) -> NoReturn:
    raise InputError(f"A recirculated model does not support {what}.")


def _real_columns(
    ids: Tensor, mask: Tensor | None, position_ids: Tensor | None, cache: BatchCache
) -> Tensor | None:
    """Return which of these columns are not padding, or None if none is.

    Any `position_ids` must count each text's tokens from zero, as the engine does.
    """
    batch, columns = ids.shape
    shape = (batch, cache.get_seq_length() + columns)
    if mask is not None and mask.shape != shape:
        _refuse(f"an attention_mask of the shape {list(mask.shape)}. It must be {list(shape)}")
    is_real = ids.new_ones(shape, dtype=torch.bool) if mask is None else mask.to(ids.device).bool()
    if not cache.was_read_with(is_real[:, :-columns]):
        _refuse("an attention_mask other than the one with which its cache was filled")
    counted = (is_real.cumsum(1) - 1)[:, -columns:]
    is_real = is_real[:, -columns:]
    if position_ids is not None and (is_real & (position_ids.to(ids.device) != counted)).any():
        _refuse("position_ids that do not count each text's tokens from zero")
    return None if is_real.all() else is_real


def _loss(logits: Tensor, labels: Tensor, is_real: Tensor | None) -> Any:
    """Return the mean loss, without the labels of -100 and those that padding would predict."""
    if labels.shape != logits.shape[:2]:
        raise InputError("The labels must have one for each of the logits' tokens.")
    following = labels[:, 1:].to(logits.device)
    if is_real is not None:
        following = following.masked_fill(~is_real[:, :-1], _NO_LABEL)
    return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), following.flatten())
