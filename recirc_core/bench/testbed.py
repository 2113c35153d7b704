"""What all the timed parts share: the loaded models, the text and the clock."""

import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import torch

from recirc_core.bench.baselines import stock_losses
from recirc_core.bench.workload import Workload
from recirc_core.engine import as_intervention
from recirc_core.models import GenerationRequest, hardware
from recirc_core.models.generation import Events, Prefilled
from recirc_core.models.multi_setting import every_pair
from recirc_core.settings import FixedSetting, Prefill, Recirculation, loops_of

if TYPE_CHECKING:
    from recirc_core.bench.llama_cpp import LlamaCpp

# A part's measurements, by the name of the candidate.
Figures = dict[str, float]
# A candidate is a function whose call is timed.
Candidate = Callable[[], object]

_LAPS_PER_REPEAT_FOR_FASTEST = 4


def medians(laps: Sequence[Figures]) -> Figures:
    """Return each figure's median over the repeats."""
    return {name: statistics.median(lap[name] for lap in laps) for name in laps[0]}


class Testbed:
    """Stock transformers and our engine, loaded and warmed up on one text.

    Attributes:
        ids: The text, which serves both as the prompt and for scoring.
        first_loop: The setting's first loop, for the parts that take only one.
        serial: Whether the token-by-token baseline is timed too.
        rounds: The rounds that each chunk of the text takes in the "auto" prefill.
    """

    def __init__(self, workload: Workload, tokens: int, repeats: int, serial: bool) -> None:
        self.workload = workload
        self.setting = workload.setting
        self.repeats = repeats
        self.first_loop: Recirculation = loops_of(self.setting)[0]
        # The token-by-token baseline knows only the paper's method: one loop, one second pass.
        self.serial = serial and self.first_loop == self.setting
        self.stock, self.model = workload.load_both()
        self.ids = workload.ids(self.model, tokens)

        # These runs also warm both models up.
        self.seconds(partial(stock_losses, self.stock, self.ids))
        events = self.stream(self.setting, new_tokens=1)
        self.rounds = next(event.rounds for event in events if isinstance(event, Prefilled))

    @cached_property
    def llama_cpp(self) -> "LlamaCpp | None":
        """llama.cpp with this model's weights, if it is on the path and knows the architecture."""
        if not shutil.which("llama-bench"):
            return None
        # The import waits until here, so that the benchmark otherwise runs without gguf.
        from recirc_core.bench.llama_cpp import ARCHITECTURES, LlamaCpp

        return LlamaCpp(self.stock) if self.model.config.model_type in ARCHITECTURES else None

    def stream(
        self,
        setting: FixedSetting | None,
        new_tokens: int,
        prefill: Prefill = "auto",
        ids: Sequence[int] = (),
    ) -> Events:
        """Start an answer of exactly `new_tokens` tokens to the text, or else to these `ids`."""
        request = GenerationRequest(tuple(ids or self.ids), new_tokens, ignore_stop_tokens=True)
        intervention = as_intervention(setting) if setting else None
        return self.model.stream([request], self.model.prefix_cache(intervention, prefill))

    def first_token(self, setting: FixedSetting | None, prefill: Prefill) -> object:
        """Read the text as a prompt, and choose one token."""
        return list(self.stream(setting, new_tokens=1, prefill=prefill))

    def pairs(self, cells: int | None) -> list[Recirculation]:
        """Return a loop for every cell of the heatmap, or for an even sample of so many cells."""
        pairs = every_pair(self.model.stack.depth, self.first_loop.strength)
        count = min(cells or len(pairs), len(pairs))
        return [pairs[index * len(pairs) // count] for index in range(count)]

    def median_seconds(
        self, candidates: dict[str, Candidate], self_timed: Callable[[], Figures] | None = None
    ) -> Figures:
        """Time the candidates in every repeat, and return their medians.

        They take turns within a repeat, so that a busy machine slows them alike. `self_timed` takes
        its turn too, and returns further figures by its own clock.
        """
        laps = []
        for _ in range(self.repeats):
            lap = {name: self.seconds(candidate) for name, candidate in candidates.items()}
            if self_timed:
                lap |= self_timed()
            laps.append(lap)
        return medians(laps)

    def fastest_seconds(self, candidate: Candidate) -> float:
        """Return the best of several timings, for use as a lower bound.

        A median would let a busy machine raise that bound, and so flatter our engine.
        """
        laps = _LAPS_PER_REPEAT_FOR_FASTEST * self.repeats
        return min(self.seconds(candidate) for _ in range(laps))

    @torch.inference_mode()
    def seconds(self, candidate: Candidate) -> float:
        """Time one call."""
        started = self.now()
        candidate()
        return self.now() - started

    def now(self) -> float:
        """Read the clock, once the device has finished its work."""
        hardware.synchronize(self.model.stack.device)
        return time.perf_counter()
