"""How many seconds to ask ZeroGPU for.

ZeroGPU limits both a visitor's seconds and the number of their calls. It admits a call if the
visitor's quota covers the requested duration times a factor, and then charges only the time that
the call took. So one long call is the cheapest. A *slice* is one call's part of a job that can
resume.
"""

import math
from dataclasses import dataclass

from recirc_core.engine.mixing import STRONGEST_PARALLEL
from recirc_core.experiments.answers.answering import MAX_PROMPT_TOKENS
from recirc_core.models.hardware import GIB, zero_gpu_size
from recirc_core.results.completions import CompletionRequest
from recirc_core.results.requests import Request
from recirc_core.settings import loops_of, passes_of

ANONYMOUS_QUOTA_SECONDS = 120
QUOTA_FACTORS = {"large": 1.5, "xlarge": 2}
SHORTEST_SLICE_SECONDS = 5

# Each call needs spare time to attach the GPU and to reach its next pause. A new worker must also
# move every model over.
SPARE_SECONDS = 5
SPARE_SECONDS_FOR_A_GIB = 0.5

# A comparison's time is reckoned from these. They are allowances, not measurements.
SECONDS_TO_BEGIN = 2
BLOCK_CALLS_IN_A_SECOND = 1000
CHARACTERS_IN_A_TOKEN = 3


@dataclass(frozen=True)
class Need:
    """Seconds of computing: what to ask for, and the least that is worth a call."""

    wanted: float
    least: float


# A job that can resume takes all that the visitor can afford, and gives back what it does not use.
SLICE = Need(wanted=math.inf, least=SHORTEST_SLICE_SECONDS)


class Allowance:
    """The duration of a job's calls, with `loaded_bytes` of models to move to the GPU.

    At first the visitor is taken to have an anonymous visitor's whole quota. Each refusal lowers
    that estimate.
    """

    def __init__(self, need: Need, loaded_bytes: int) -> None:
        self._need = need
        self._spare = SPARE_SECONDS + round(SPARE_SECONDS_FOR_A_GIB * loaded_bytes / GIB)
        self._affordable: float = ANONYMOUS_QUOTA_SECONDS / QUOTA_FACTORS[zero_gpu_size()]

    @property
    def seconds(self) -> int:
        """What to ask for: as much as is wanted and affordable, and never less than is needed."""
        wanted = self._need.wanted + self._spare + 1  # The extra second is for rounding down.
        least = math.ceil(self._need.least + self._spare)
        return max(math.floor(min(wanted, self._affordable)), least)

    @property
    def computing_seconds(self) -> int:
        """How much of a call is left for the job itself."""
        return self.seconds - self._spare

    def shrink(self, share: float) -> bool:
        """After a refusal, cut the duration to this share of itself, and by a second at least.

        Return whether that still leaves enough to be worth a call.
        """
        refused = self.seconds
        self._affordable = min(share * refused, refused - 1)
        return self.seconds <= self._affordable


def comparison_need(request: Request, layers: int, history: int = 0) -> Need:
    """Reckon the time for both answers. `history` is the characters of any earlier turns."""
    decoding_block_calls = 2 * request.max_new_tokens * layers
    exact_prefill = _exact_prefill_seconds(request, layers, history)

    without_prefill = SECONDS_TO_BEGIN + decoding_block_calls / BLOCK_CALLS_IN_A_SECOND
    if request.time_exact:  # The visitor asked to have an exact prefill timed as well.
        without_prefill += exact_prefill
    # The prompt is read for the answer, and again for the score.
    with_exact_prefill = without_prefill + 2 * exact_prefill

    if _is_surely_exact(request):
        return Need(wanted=with_exact_prefill, least=with_exact_prefill)
    # A parallel prefill takes next to no time, but may still fall back to the exact one.
    return Need(wanted=with_exact_prefill, least=without_prefill)


def completion_need(request: CompletionRequest, layers: int) -> Need:
    """Reckon the time for all answers. They may be far shorter than their limit."""
    prompt_tokens = request.characters / CHARACTERS_IN_A_TOKEN
    block_calls = (prompt_tokens + request.most_tokens) * layers
    wanted = SECONDS_TO_BEGIN + block_calls / BLOCK_CALLS_IN_A_SECOND
    return Need(wanted, least=min(wanted, SHORTEST_SLICE_SECONDS))


def _exact_prefill_seconds(request: Request, layers: int, history: int) -> float:
    """Reckon the time to take the prompt and its answer through the band, token by token."""
    setting = request.setting
    prompt_tokens = min((request.characters + history) / CHARACTERS_IN_A_TOKEN, MAX_PROMPT_TOKENS)
    tokens = prompt_tokens + request.max_new_tokens
    # The band, which runs token by token, ends at the source. With more passes, all the blocks
    # above it run token by token too.
    top_block = layers - 1 if passes_of(setting) > 1 else setting.source
    return tokens * (top_block - setting.destination) / BLOCK_CALLS_IN_A_SECOND


def _is_surely_exact(request: Request) -> bool:
    """Whether the request or its setting rules the parallel prefill out."""
    if request.prefill == "exact" or passes_of(request.setting) > 1:
        return True
    # A trained mixer has no alpha.
    alphas = [getattr(loop, "alpha", 0) for loop in loops_of(request.setting)]
    return bool(sum(abs(alpha) for alpha in alphas) > STRONGEST_PARALLEL)
