"""The model as `load` returns it.

The calls that take text import `calls` when they are first made, so that the others work without
pandas, Plotly and pydantic.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

import torch
from torch import Tensor

from recirc_core.engine import States
from recirc_core.models.as_transformers.causal_model import RecirculatedForCausalLM
from recirc_core.models.borrowed import Borrowed
from recirc_core.models.model import Model
from recirc_core.sampling import Sampling
from recirc_core.settings import PAPER_ALPHA, Prefill, Setting, Strength

if TYPE_CHECKING:
    from recirc_core.api.results import (
        AnswerMapResult,
        RunResult,
        RunResults,
        ScoreResult,
        SweepResult,
    )

Messages = Sequence[Mapping[str, str]]
Text = str | Messages | Sequence[str | Messages]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _without_autocast(method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Switch autocast off for a method.

    The caller's training loop may have autocast on, whose rounding is as large as the effect of
    recirculation.
    """

    @wraps(method)
    def wrapper(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return method(*arguments, **options)

    return wrapper


class LoadedModel:
    """A model that runs with or without recirculation. `load` makes one.

    `token_losses`, `generate` and `states` take token ids, as a list, an array or a tensor of shape
    [n] or [1, n]. For them, None in place of a setting is the plain model. `score`, `sweep`,
    `compare` and `answer_map` take text. They do what the commands do, and share their cache.
    """

    @_without_autocast
    def __init__(self, model: Model | Borrowed) -> None:
        self._model = model
        self._name = self._current().checkpoint.name

    def __repr__(self) -> str:
        return f"<recirc_core model {self._name}>"

    @_without_autocast
    def token_losses(self, ids: Any, setting: Setting | None, prefill: Prefill = "auto") -> Tensor:
        """Return the loss of each token after the first, in nats, as a CPU tensor of [n - 1]."""
        return self._current().token_losses(ids, setting, prefill)

    @_without_autocast
    def generate(
        self,
        ids: Any,
        setting: Setting | None,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        seed: int = 0,
        prefill: Prefill = "auto",
        *,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
    ) -> list[int]:
        """Continue the ids, and return the new ones without a stop token.

        One seed draws the same random numbers under every setting.
        """
        sampling = Sampling(temperature, seed, top_p, repetition_penalty)
        return self._current().generate(ids, setting, max_new_tokens, sampling, prefill)

    @_without_autocast
    def states(self, ids: Any, setting: Setting | None) -> States:
        """Return every block's output on the `first` and on the `second` pass.

        Both are float32 CPU tensors of [layer, token, width].
        """
        return self._current().states(ids, setting)

    @_without_autocast
    def score(
        self,
        text: Text | None,
        setting: Setting,
        *,
        control: bool = False,
        max_tokens: int = 8192,
        window: int = 1024,
        prefill: Prefill = "auto",
        bos: bool = True,
    ) -> "ScoreResult":
        """Measure how the setting changes perplexity on a text, with an interval.

        None in place of the text is the bundled held-out passages. With `control`, the no-feedback
        control is scored too, which is the same second pass with nothing from the source.
        """
        from recirc_core.api import calls

        reading = calls.Reading(max_tokens=max_tokens, window=window, prefill=prefill, bos=bos)
        return calls.score(self._current(), text, setting, reading, control=control)

    @_without_autocast
    def sweep(
        self,
        text: Text | None,
        alpha: float = PAPER_ALPHA,
        *,
        screen: bool = False,
        beta: float | Literal["convex"] = 1.0,
        ramp: int = 0,
        stride: int = 1,
        max_tokens: int = 1024,
        window: int = 1024,
        prefill: Prefill = "auto",
        bos: bool = True,
    ) -> "SweepResult":
        """Measure the change in perplexity for every pair of layers, or with `screen` its slope.

        The slope is how fast perplexity changes as alpha leaves zero, and is far quicker to get.
        None in place of the text is the bundled passages.
        """
        from recirc_core.api import calls

        strength = Strength(alpha, beta, ramp).checked()
        reading = calls.Reading(max_tokens=max_tokens, window=window, prefill=prefill, bos=bos)
        return calls.sweep(self._current(), text, strength, reading, screen=screen, stride=stride)

    @_without_autocast
    def compare(self, prompt: Text, setting: Setting, **options: Any) -> "RunResult | RunResults":
        """Answer a prompt with and without recirculation. A list of prompts gives a list of runs.

        The options are `system`, `choices`, `max_new_tokens`, `temperature`, `seed`, `top_p`,
        `repetition_penalty`, `prefill` and `bos`.
        """
        from recirc_core.api import calls

        return calls.compare(self._current(), prompt, setting, **options)

    @_without_autocast
    def answer_map(
        self,
        prompt: str | Messages,
        toward: str | None = None,
        against: str | None = None,
        alpha: float | None = None,
        *,
        max_new_tokens: int | None = None,
        answer_start: str = "",
        system: str = "",
        beta: float | Literal["convex"] = 1.0,
        ramp: int = 0,
        stride: int = 1,
        bos: bool = True,
    ) -> "AnswerMapResult":
        """Map what every loop does to the margin, log P(toward) - log P(against), after a prompt.

        By default `against` is the likeliest next token, and `toward` its runner-up. With no
        `alpha` each loop gets only its slope at zero, which is quick. With one it is measured too,
        and with `max_new_tokens` it also writes its answer.
        """
        from recirc_core.api import calls

        return calls.answer_map(
            self._current(),
            prompt,
            system,
            toward=toward or "",
            against=against or "",
            alpha=alpha,
            max_new_tokens=max_new_tokens,
            answer_start=answer_start,
            beta=beta,
            ramp=ramp,
            stride=stride,
            bos=bos,
        )

    @_without_autocast
    def as_transformers(
        self, setting: Setting | None, prefill: Prefill = "auto"
    ) -> RecirculatedForCausalLM:
        """Return this model under a setting, for use wherever one of transformers' would go.

        It shares this model's weights, as they are now. None gives the plain model.
        """
        return RecirculatedForCausalLM(self._current(), setting, prefill)

    def _current(self) -> Model:
        """Return the engine's model.

        A `Borrowed` model is one that the caller loaded. The engine's twin of it is rebuilt if the
        caller has changed it since.
        """
        return self._model.current() if isinstance(self._model, Borrowed) else self._model
