"""The engine's state for a batch of texts, in the role of a transformers cache.

transformers pads a batch to one length, and says by a mask which columns are real. The engine reads
each text without its padding, and then decodes them all together.
"""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn, Self

import torch
from torch import Tensor

from recirc_core.engine import Intervention, KVCache, PrefillOutput, prefill, slots_needed
from recirc_core.engine.decoding import Decoder
from recirc_core.engine.prefill import Pending
from recirc_core.errors import InputError
from recirc_core.jobs import finish
from recirc_core.models.batching import FEWEST_TO_BATCH
from recirc_core.models.model import Model
from recirc_core.settings import Prefill


class BatchCache:
    """Reads the columns of a batch, first a prompt's and then any that follow.

    Args:
        expected_columns: How many columns there will be in the end, if that is known.
        graph_loans: Where a CUDA graph is kept while it decodes. With None, no graph is used, and
            the cache can grow, be reordered and outlive its `generate`.
    """

    # `generate` asks every cache for this.
    is_compileable = False

    def __init__(
        self,
        model: Model,
        intervention: Intervention | None,
        prefill: Prefill,
        expected_columns: int = 0,
        graph_loans: ExitStack | None = None,
    ) -> None:
        self.model = model
        self.intervention = intervention
        self._schedule = model.schedule(prefill)
        self._expected_columns = expected_columns
        self._graph_loans = graph_loans
        self._columns = 0
        self._ends_in_padding = False
        # Which of the first call's columns were real, if it had any padding.
        self._first_mask: Tensor | None = None
        # Each text's last state, pending tokens and cache, until a step of decoding needs them.
        self._prefilled: list[tuple[PrefillOutput, KVCache, int]] = []
        self._decoder: Decoder | None = None
        self._step: Callable[[Tensor], Tensor] | None = None

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._columns

    @torch.inference_mode()
    def read(self, ids: Tensor, is_real: Tensor | None, wanted: int) -> Tensor:
        """Read `ids` [batch, columns], and return the logits of the last `wanted` columns.

        `is_real` is false for padding, whose logits mean nothing. Only the first call may have any.
        """
        self.model.check_length(self._columns + ids.shape[1])
        if self._columns:
            self.check_can_go_on(is_real)
            logits = self._go_on(ids)[:, -wanted:]
        elif is_real is None:
            logits = self.model.stack.lm_head.logits(self._prefill(ids, wanted))
        else:
            logits = self._prefill_each(ids, is_real, wanted)
            self._ends_in_padding = not is_real[:, -1].all()
            self._first_mask = is_real
        self._columns += ids.shape[1]
        return logits

    def was_read_with(self, is_real: Tensor) -> bool:
        """Say whether this mask of all columns so far is the one that they were read with."""
        if self._first_mask is None:
            return bool(is_real.all())
        first, later = is_real.tensor_split([self._first_mask.shape[1]], dim=1)
        return torch.equal(first, self._first_mask) and bool(later.all())

    def crop(self, *_: object) -> NoReturn:
        raise InputError("A recirculated model's cache can't be cropped.")

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Copy what has been read, and share the model."""
        for shared in (self.model, self.model.stack, self.intervention):
            memo[id(shared)] = shared
        copied = copy.copy(self)
        with torch.inference_mode():
            vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied

    def check_can_go_on(self, is_real: Tensor | None = None) -> None:
        if self._ends_in_padding or is_real is not None:
            raise InputError(
                "A text can't go on after padding. Pad on the left, with padding_side='left'."
            )

    @torch.inference_mode()
    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Go on with these items of the batch, as beam search asks."""
        items = beam_idx.tolist()
        state = self._started_decoder().state
        state.cache.keep(items)
        if state.pending:
            state.pending = Pending(state.pending.z_d[items], state.pending.sources[:, items])
        if state.padding is not None:
            state.padding = state.padding[items]
        if self._first_mask is not None:
            self._first_mask = self._first_mask[items]

    def _prefill(self, ids: Tensor, wanted: int) -> Tensor:
        """Read texts of one length, and return the last states [batch, wanted, width]."""
        batch, tokens = ids.shape
        cache = KVCache(max(slots_needed(tokens), self._expected_columns))
        schedule = self._schedule if batch < FEWEST_TO_BATCH else None
        output = finish(prefill(self.model.stack, ids, self.intervention, schedule, wanted, cache))
        self._prefilled.append((output, cache, tokens))
        return output.hidden

    def _prefill_each(self, ids: Tensor, is_real: Tensor, wanted: int) -> Tensor:
        stack = self.model.stack
        shape = (len(ids), wanted, stack.state_width)
        hidden = torch.zeros(shape, dtype=stack.dtype, device=stack.device)
        for item, (text, its_columns) in enumerate(zip(ids, is_real, strict=True)):
            if not its_columns.any():
                raise InputError("A row of the attention_mask is all zeros, so it has no text.")
            is_wanted = its_columns[-wanted:]
            count = int(is_wanted.sum())
            hidden[item, is_wanted] = self._prefill(text[None, its_columns], count or 1)[0, :count]
        return stack.lm_head.logits(hidden)

    def _go_on(self, ids: Tensor) -> Tensor:
        decoder = self._started_decoder()
        if self._step is None:
            self._step = decoder
            if self._graph_loans:
                loan = self.model.graphs.fastest(decoder, self._expected_columns - decoder.tokens)
                self._step = self._graph_loans.enter_context(loan)
        needed = self._columns + ids.shape[1]
        state = decoder.state
        if self._step is decoder and needed > state.cache.capacity:
            state.cache = state.cache.fork(decoder.tokens, decoder.batch, capacity=2 * needed)
        # A graph writes every step's logits to the same tensor.
        return torch.stack([self._step(column).clone() for column in ids.split(1, dim=1)], dim=1)

    def _started_decoder(self) -> Decoder:
        if self._decoder is None:
            self._decoder = self._join_texts()
            self._prefilled = []
        return self._decoder

    def _join_texts(self) -> Decoder:
        """Make one decoder of what was read, in which all texts end at the last column."""
        stack = self.model.stack
        outputs, caches, lengths = zip(*self._prefilled, strict=True)
        if lengths == (self._columns,):
            return Decoder(stack, self.intervention, outputs[0], caches[0], self._columns)

        joined = KVCache(max(self._columns, self._expected_columns))
        paddings = [self._columns - tokens for tokens in lengths]
        for item, (cache, tokens) in enumerate(zip(caches, lengths, strict=True)):
            joined.copy_in_padded(cache, tokens, item, len(caches), paddings[item])
        last_states = torch.cat([output.hidden[:, -1:] for output in outputs])
        prefilled = PrefillOutput(last_states, self._joined_pending(outputs, min(lengths)))
        padding = torch.tensor(paddings, device=stack.device)[:, None]
        return Decoder(stack, self.intervention, prefilled, joined, self._columns, padding)

    def _joined_pending(self, outputs: tuple[PrefillOutput, ...], shortest: int) -> Pending | None:
        if self.intervention is None:
            return None
        if shortest < self.intervention.passes:
            raise InputError(
                "In a padded batch, each prompt needs as many tokens as there are extra passes."
            )
        parts = [output.pending for output in outputs if output.pending]
        z_d = torch.cat([part.z_d for part in parts])
        return Pending(z_d, sources=torch.cat([part.sources for part in parts], dim=1))
