"""Fitting a training step into the free memory.

A step is cut into forward and backward passes. A *pass* in this file is one of those, and not a
token's first or second pass.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine import Intervention, Stack
from recirc_core.models import hardware
from recirc_core.models.sizing import logit_bytes
from recirc_core.training.config import MemoryOptions
from recirc_core.training.gradients import for_whole_windows, is_fine_tuning

# More tokens than these in one pass are no faster.
CPU_TOKENS_AT_ONCE = 512
ACCELERATOR_TOKENS_AT_ONCE = 4096
# The rest is left for the mixer, for the allocator's gaps, and for the jobs that take turns with a
# training.
_SHARE_OF_FREE_MEMORY = 0.7


class Pass(NamedTuple):
    """How many windows a pass takes, and whether its backward half recomputes the activations."""

    windows: int
    recompute: bool


class PassPlanner:
    """Chooses each pass from the memory that is free at that moment.

    `longest` is the number of tokens in the training's longest window.
    """

    def __init__(
        self,
        stack: Stack,
        intervention: Intervention,
        rounds: int,
        longest: int,
        options: MemoryOptions,
    ) -> None:
        self._device = stack.device
        self._most_windows = options.micro_batch
        self._always_recompute = options.recompute
        self._last = Pass(windows=1, recompute=True)

        blocks = _blocks_with_gradient(stack, intervention, rounds)
        activation_bytes, state_bytes = _bytes_for_a_token(stack, longest)
        # A pass keeps every block's activations, or only the states between blocks if it
        # recomputes. The backward pass adds one block's activations to that.
        self._token_bytes = blocks * (activation_bytes + state_bytes) + activation_bytes
        self._recomputing_token_bytes = blocks * state_bytes + 2 * activation_bytes

        vocabulary = stack.lm_head.logits(_blank_states(stack, 1)).shape[-1]
        self._head_bytes = logit_bytes(vocabulary)

    def plan(self, tokens: int, waiting: int) -> Pass:
        """Return the next pass, when `waiting` windows are left and the longest has `tokens`."""
        on_cpu = self._device.type == "cpu"
        tokens_at_once = CPU_TOKENS_AT_ONCE if on_cpu else ACCELERATOR_TOKENS_AT_ONCE
        most_windows = self._most_windows or tokens_at_once // tokens

        room = _SHARE_OF_FREE_MEMORY * hardware.free_memory(self._device) - self._head_bytes
        # Taking fewer windows costs less time than recomputing. So a pass recomputes only if even
        # one window would not fit.
        recompute = self._always_recompute or tokens * self._token_bytes > room
        token_bytes = self._recomputing_token_bytes if recompute else self._token_bytes
        windows_that_fit = int(room // (tokens * token_bytes))

        windows = max(1, min(most_windows, waiting, windows_that_fit))
        self._last = Pass(windows, recompute)
        return self._last

    def shrink(self) -> bool:
        """Make later passes smaller than the last, which ran out of memory.

        Return False if the last was already the smallest: one window, with recomputation.
        """
        if self._last.windows > 1:
            self._most_windows = self._last.windows // 2
            return True
        self._most_windows = 1
        self._always_recompute = True
        return not self._last.recompute


def _blocks_with_gradient(stack: Stack, intervention: Intervention, rounds: int) -> int:
    """Count the calls of a block that `backpropagate` differentiates."""
    below = intervention.destination + 1 if is_fine_tuning(stack) else 0
    in_band = len(intervention.band) * (rounds if intervention.feeds_back else 1)
    above = stack.depth - 1 - intervention.source
    return below + in_band + above


def _blank_states(stack: Stack, rows: int) -> Tensor:
    """Return states of [1, rows, width], whose values do not matter."""
    return torch.ones((1, rows, stack.state_width), dtype=stack.dtype, device=stack.device)


@torch.enable_grad()
def _bytes_for_a_token(stack: Stack, tokens: int) -> tuple[float, float]:
    """Return the bytes of one block's activations, and of its output, for a token's two rows.

    The rows are the token's first and second pass. The activations are what autograd saves for the
    backward pass. They are measured, on a window of `tokens` tokens, since they depend on the
    model's family and on the attention kernel.
    """
    stack = for_whole_windows(stack)
    top = stack.depth - 1
    saved: dict[int, Tensor] = {}

    def note_saved(tensor: Tensor) -> None:
        # Holding the tensor keeps its address from being used again.
        saved[_address(tensor)] = tensor.detach()

    states = _blank_states(stack, 2 * tokens).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(note_saved, lambda nothing: nothing):
        stack.block(top, states, stack.rows(0, tokens, paired=tokens), cache=None)

    for weight in stack.blocks[top].parameters():
        saved.pop(_address(weight), None)
    activation_bytes = sum(tensor.untyped_storage().nbytes() for tensor in saved.values())
    return activation_bytes / tokens, states.nbytes / tokens


def _address(tensor: Tensor) -> int:
    """Return where a tensor's storage lies. All views of it have the same address."""
    return tensor.untyped_storage().data_ptr()
