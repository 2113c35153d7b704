"""How many seconds to ask ZeroGPU for, and what its refusals mean.

ZeroGPU checks the duration that a call asks for, times a factor, against what the visitor has left. It tells nobody
how much that is, except in a refusal.
"""

import html
import math
import re
from dataclasses import dataclass

from recirc_core.engine.mixing import STRONGEST_PARALLEL
from recirc_core.experiments.answering import MAX_PROMPT_TOKENS
from recirc_core.models.hardware import GIB, zero_gpu_size
from recirc_core.serving.config import server_config
from recirc_core.settings import loops_of, passes_of
from recirc_core.storage import Request

ANONYMOUS_QUOTA_SECONDS = 120
QUOTA_FACTORS = {"large": 1.5, "xlarge": 2}
SHORTEST_SLICE_SECONDS, FIRST_SLICE_SECONDS, USUAL_SLICE_SECONDS = 5, 15, 30
# Allowances in each call: to attach the GPU and reach the next pause, and for a new worker to move all models over.
SPARE_SECONDS, SECONDS_FOR_A_GIB = 5, 0.5


@dataclass(frozen=True)
class Need:
    """Seconds of computing: what to ask for, and the least that is worth a call."""

    wanted: float
    least: float = SHORTEST_SLICE_SECONDS

    def duration(self, spare: float, affordable: float) -> int:
        return max(math.floor(min(self.wanted + spare + 1, affordable)), math.ceil(self.least + spare))


@dataclass(frozen=True)
class Refusal:
    title: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Refusal | None":
        """`spaces` raises a `gradio.Error` whose title says that it is ZeroGPU's."""
        title, message = (str(getattr(error, name, "")) for name in ("title", "message"))
        return cls(title, html.unescape(re.sub("<[^>]*>", "", message)).strip()) if "ZeroGPU" in title else None

    @property
    def affordable_share(self) -> float | None:
        """Of the duration that was asked for."""
        seconds = re.search(r"(\d+)s requested vs\. (-?\d+)s left", self.message)
        return int(seconds[2]) / int(seconds[1]) if seconds else None

    def explained(self, resumable: bool) -> str:
        kept = " What was measured is kept." * resumable
        if "Expired" in self.message:
            return f"ZeroGPU lends a GPU for only so long after a click, and that time is up.{kept}"
        said = f"{self.title}: {self.message.rstrip('.')}."
        if over_quota := "quota" in self.title or "duration" in self.title:
            where = f" at {page}" if (page := server_config().space_page) else ""
            said += f" Each visitor has a few GPU minutes a day, and more when signed in{where}."
        if not resumable and (over_quota or "aborted" in self.message):
            said += " A shorter prompt or answer needs less time."
        return said + kept


def longest_anonymous_call() -> float:
    return ANONYMOUS_QUOTA_SECONDS / QUOTA_FACTORS[zero_gpu_size()]


def spare_seconds(loaded_bytes: int) -> int:
    return SPARE_SECONDS + round(SECONDS_FOR_A_GIB * loaded_bytes / GIB)


def comparison_need(request: Request, layers: int, history: int = 0) -> Need:
    """An allowance, not a measurement: a millisecond for each call of a block, and three characters to a token."""
    setting, tokens = (
        request.setting,
        min((request.characters + history) / 3, MAX_PROMPT_TOKENS) + request.max_new_tokens,
    )
    decoding = 2 + 2 * request.max_new_tokens * layers / 1000
    top = layers - 1 if passes_of(setting) > 1 else setting.source  # With more passes, all blocks above keep step.
    exact_prefill = tokens * (top - setting.destination) / 1000
    # The prompt is read for the answer and again for the score. A parallel prefill may still fall back to exact.
    strong = sum(abs(getattr(loop, "alpha", 0)) for loop in loops_of(setting)) > STRONGEST_PARALLEL
    surely_exact = request.prefill == "exact" or strong or passes_of(setting) > 1
    return Need(*(decoding + (reads + request.time_exact) * exact_prefill for reads in (2, 2 * surely_exact)))


def next_slice(seen: list[tuple[float, float]]) -> Need:
    """As long as the rest would take at the pace of this slice's second half, from its times and fractions."""
    (then, before), (now, after) = seen[len(seen) // 2], seen[-1]
    rest = (1 - after) * (now - then) / (after - before) if after > before else math.inf
    return Need(min(max(1.3 * rest, SHORTEST_SLICE_SECONDS), USUAL_SLICE_SECONDS))
