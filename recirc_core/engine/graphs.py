"""The decoding step as a CUDA graph, which takes one launch for a token instead of a thousand."""

import copy
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from recirc_core.engine.attention import KVCache
from recirc_core.engine.decoding import Decoder, DecodeState, step
from recirc_core.engine.intervention import Intervention
from recirc_core.engine.stack import Stack

# Runs one decoding step on tensors that it holds, and returns the logits.
RunStep = Callable[[], Tensor]
# Turns a step into a replay of the same operations on the same tensors. It may run the step.
Capture = Callable[[RunStep], RunStep]

GRAPHS_KEPT = 4
SMALLEST_CAPACITY = 512
# A replay's logits must be this close to the eager step's, relative to their norm.
_FLOAT32_TOLERANCE = 1e-4
_16_BIT_TOLERANCE = 2e-2


def capture_cuda(run: RunStep) -> RunStep:
    """Record a step as a CUDA graph, and return the function that replays it."""
    # Libraries set themselves up on their first call in a stream, which must not be recorded.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    torch.cuda.current_stream().wait_stream(stream)

    graph = torch.cuda.CUDAGraph()
    # If a capture fails, `torch.cuda.graph` does not put the caller's stream back. The outer
    # context does.
    with (
        torch.cuda.stream(stream),
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        logits = run()

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay


class CapturedStep:
    """A recorded decoding step, which is called as a `Decoder` is.

    A graph is bound to the tensors that it was recorded on. So this has its own cache, mixers and
    token, and `load` copies a decoder into them. Any decoder with the same `_graph_key` fits.
    """

    def __init__(self, decoder: Decoder, capacity: int, capture: Capture) -> None:
        stack = decoder.stack
        intervention = decoder.intervention
        if intervention is not None:
            intervention = replace(intervention, mixers=copy.deepcopy(intervention.mixers))
        state = DecodeState(
            cache=KVCache(capacity),
            position=decoder.state.position.clone(),
            pending=copy.deepcopy(decoder.state.pending),
            padding=copy.deepcopy(decoder.state.padding),
        )
        token = torch.zeros((decoder.batch, 1), dtype=torch.long, device=stack.device)

        # This must not refer to `self`, or a dropped graph would wait for the garbage collector.
        def eager() -> Tensor:
            return step(stack, intervention, state, token, earliest=None, slot_limit=capacity)

        self.intervention = intervention
        self.state = state
        self.token = token
        self.load(decoder)
        self.replay = capture(eager)
        self._check_replay(decoder, eager)

    def __call__(self, token: Tensor) -> Tensor:
        self.token.copy_(token)
        return self.replay()

    def load(self, decoder: Decoder) -> None:
        """Copy a decoder's cache, position, pending tokens and mixers into the graph's tensors.

        The pending tokens are those whose second pass is still to come.
        """
        tokens = decoder.tokens
        slots = torch.arange(tokens, device=self.token.device)
        for block, (keys, values) in decoder.state.cache.blocks.items():
            self.state.cache.write(block, slots, keys[:, :, :tokens], values[:, :, :tokens])
        self.state.position.copy_(decoder.state.position)
        if self.state.pending and decoder.state.pending:
            self.state.pending.z_d.copy_(decoder.state.pending.z_d)
            self.state.pending.sources.copy_(decoder.state.pending.sources)
        if self.state.padding is not None and decoder.state.padding is not None:
            self.state.padding.copy_(decoder.state.padding)
        if self.intervention and decoder.intervention:
            mixers = zip(self.intervention.mixers, decoder.intervention.mixers, strict=True)
            for captured_mixer, mixer in mixers:
                captured_mixer.load_state_dict(mixer.state_dict())

    def _check_replay(self, decoder: Decoder, eager: RunStep) -> None:
        """Raise a `RuntimeError` unless the replay gives the logits of the eager step."""
        expected = self._logits_of_second_step(decoder, eager)
        actual = self._logits_of_second_step(decoder, self.replay)
        is_float32 = decoder.stack.dtype == torch.float32
        tolerance = _FLOAT32_TOLERANCE if is_float32 else _16_BIT_TOLERANCE
        if not (actual - expected).norm() <= tolerance * expected.norm():
            raise RuntimeError("its logits differ from the eager step's")

    def _logits_of_second_step(self, decoder: Decoder, run: RunStep) -> Tensor:
        # A graph that froze the position or the pending tokens still gets the first step right.
        self.load(decoder)
        run()
        return run().clone()


def _graph_key(decoder: Decoder, capacity: int) -> object:
    """Return what decoders must agree in to share a graph. Their mixers' weights may differ."""
    layout = None if decoder.intervention is None else _layout(decoder.intervention)
    return layout, decoder.batch, capacity, decoder.state.padding is None


def _layout(intervention: Intervention) -> object:
    mixer_layouts = []
    for mixer in intervention.mixers:
        shapes = [weight.shape for weight in mixer.state_dict().values()]
        mixer_layouts.append((type(mixer), shapes))
    return intervention.loops, intervention.passes, mixer_layouts


def _capacity_for(tokens: int) -> int:
    """Return a cache size with room for so many tokens, and for `_check_replay`'s two steps.

    It is a power of two, so that few sizes are ever captured.
    """
    power_of_two = 1 << (tokens + 1).bit_length()
    return max(SMALLEST_CAPACITY, power_of_two)


class _IdleStep(NamedTuple):
    key: object
    step: CapturedStep


class GraphPool:
    """Keeps the most recently used captured steps, and lends each to one answer at a time.

    With no `capture` it makes no graphs. `room` returns how many bytes the idle steps' caches may
    take at present.
    """

    def __init__(
        self, capture: Capture | None, room: Callable[[], int] = lambda: sys.maxsize
    ) -> None:
        self.capture = capture
        self.room = room
        # The least recently used comes first. A step that is lent out is not on this list.
        self.idle: list[_IdleStep] = []
        self._lock = threading.Lock()

    @classmethod
    def for_stack(cls, stack: Stack, room: Callable[[], int]) -> "GraphPool":
        """Return a pool that makes graphs if the model lies on a single CUDA device.

        A mixture of experts gets none, since the host must learn which experts each step needs.
        """
        if stack.device.type != "cuda" or stack.spread or stack.has_experts:
            return cls(None, room)

        def capture(run: RunStep) -> RunStep:
            with torch.cuda.device(stack.device):
                return capture_cuda(run)

        return cls(capture, room)

    @property
    def nbytes(self) -> int:
        """The size of the idle steps' caches."""
        return sum(idle.step.state.cache.nbytes for idle in self.idle)

    @contextmanager
    def fastest(self, decoder: Decoder, new_tokens: int) -> Iterator[Callable[[Tensor], Tensor]]:
        """Lend a captured step that goes on from the decoder, or else give the decoder itself.

        Lending a captured step empties the decoder's cache, so the decoder can't be used again.
        """
        capacity = _capacity_for(decoder.tokens + new_tokens)
        key = _graph_key(decoder, capacity)
        captured = None
        # Until the text has as many tokens as extra passes, each step has more rows than the last.
        has_fixed_shape = decoder.tokens >= decoder.passes
        if has_fixed_shape:
            captured = self._take_idle(key) or self._try_to_capture(decoder, capacity)
        if captured is None:
            yield decoder
            return
        try:
            captured.load(decoder)
            decoder.state.cache.blocks.clear()  # The step has its own copy.
            yield captured
        finally:
            with self._lock:
                self.idle = [*self.idle, _IdleStep(key, captured)]
            self.trim()

    def trim(self, needed: int = 0) -> None:
        """Drop the least recently used idle steps, until `needed` bytes fit beside the rest."""
        with self._lock:
            while self.idle and self._is_too_full(needed):
                self.idle = self.idle[1:]

    def clear(self) -> None:
        """Drop all idle steps."""
        with self._lock:
            self.idle = []

    @contextmanager
    def cleared_if_memory_runs_out(self) -> Iterator[None]:
        """Drop the idle steps if memory runs out, since a second try needs what they hold."""
        try:
            yield
        except torch.OutOfMemoryError:
            self.clear()
            raise

    def _is_too_full(self, needed: int) -> bool:
        return len(self.idle) > GRAPHS_KEPT or needed + self.nbytes > self.room()

    def _take_idle(self, key: object) -> CapturedStep | None:
        with self._lock:
            for index, idle in enumerate(self.idle):
                if idle.key == key:
                    return self.idle.pop(index).step
        return None

    def _try_to_capture(self, decoder: Decoder, capacity: int) -> CapturedStep | None:
        """Capture a new step. If graphs turn out not to work, warn once and make no more."""
        if self.capture is None:
            return None
        try:
            return CapturedStep(decoder, capacity, self.capture)
        except torch.OutOfMemoryError:
            # A graph needs a second copy of the cache. A shorter prompt's may still fit.
            self.clear()
            return None
        except RuntimeError as error:
            warnings.warn(
                f"Decoding without CUDA graphs, which is slower. The graph failed: {error}",
                stacklevel=2,
            )
            self.capture = None
            return None
