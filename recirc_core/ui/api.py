"""The named endpoints, for gradio_client. Every other event of the page is private."""

from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr
from gradio.events import api
from pydantic import ValidationError

from recirc_core.data import texts
from recirc_core.engine.steps import relay
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job
from recirc_core.experiments.windows import DEFAULT_WINDOW, Excerpt
from recirc_core.files import first_problem
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import DEFAULT_ANSWER_TOKENS, Record, Request
from recirc_core.serving.service import Service
from recirc_core.settings import Prefill, Recirculation, parse_beta, whole_number
from recirc_core.ui.jobs import JOBS_AT_ONCE
from recirc_core.ui.own_text import SCORE_BUDGETS

Replies = Iterator[dict[str, Any]]


class _ScoreRequest(Record):
    text: str
    prefill: Prefill
    bos: bool


def add_endpoints(service: Service) -> None:
    offer = service.offer

    def setting_of(model: str, mixer: str, *fixed: Any) -> Recirculation | TrainedMixer:
        source, destination, alpha, beta, ramp = fixed
        if mixer:
            return offer.mixer(model, mixer)
        return Recirculation(source, destination, alpha, parse_beta(str(beta)), ramp)

    def compare(
        prompt: str,
        source: int | None = None,
        destination: int | None = None,
        alpha: float | None = None,
        model: str = offer.default.name,
        beta: float | str = 1.0,
        ramp: int = 0,
        max_new_tokens: int = DEFAULT_ANSWER_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        prefill: str = "auto",
        bos: bool = True,
        mixer: str = "",
    ) -> Replies:
        """Answer a prompt with and without recirculation. Returns a run, as the page saves it."""

        def start() -> Job[Record]:
            setting = setting_of(model, mixer, source, destination, alpha, beta, ramp)
            options = {"max_new_tokens": max_new_tokens, "temperature": temperature, "seed": seed, "prefill": prefill}
            request = Request.model_validate({"prompt": prompt, "setting": setting, "bos": bos} | options)
            return service.compare(model, request)

        yield from _replies(start)

    def score(
        text: str,
        source: int | None = None,
        destination: int | None = None,
        alpha: float | None = None,
        model: str = offer.default.name,
        beta: float | str = 1.0,
        ramp: int = 0,
        max_tokens: int = 2048,
        prefill: str = "auto",
        bos: bool = True,
        mixer: str = "",
    ) -> Replies:
        """Measure how recirculation changes perplexity on a text. Returns a score, as in a run."""

        def start() -> Job[Record]:
            setting = setting_of(model, mixer, source, destination, alpha, beta, ramp)
            asked = _ScoreRequest.model_validate({"text": text, "prefill": prefill, "bos": bos})
            budget = whole_number("token budget", max_tokens, 2, max(SCORE_BUDGETS))
            excerpt = Excerpt(texts.from_pasted(asked.text), budget, DEFAULT_WINDOW, asked.bos)
            return service.score(model, excerpt, setting, asked.prefill)

        yield from _replies(start)

    def models() -> list[dict[str, Any]]:
        """The models on offer, with their number of layers, preset settings and mixers."""
        listed: list[dict[str, Any]] = []
        for name in offer.names:
            try:
                card = offer.card(name)
            except InputError as error:
                listed.append({"name": name, "problem": str(error)})
            else:
                settings, mixers = (
                    [each.model_dump(mode="json") for each in kind] for kind in (card.settings, card.mixers)
                )
                listed.append(
                    {"name": name, "layers": card.layers, "chats": card.chats, "settings": settings, "mixers": mixers}
                )
        return listed

    for endpoint in (compare, score, models):
        api(endpoint, api_name=endpoint.__name__, concurrency_limit=JOBS_AT_ONCE, concurrency_id="jobs")


def _replies(start: Callable[[], Job[Record]]) -> Replies:
    """Progress and then the result, which is what `predict` returns. A client that cancels or leaves ends the job."""
    try:
        result = yield from relay(start(), lambda progress: {"status": progress.label, "fraction": progress.fraction})
    except ValidationError as error:
        raise gr.Error(first_problem(error), print_exception=False) from error
    except InputError as error:
        # Gradio shows an error's text as HTML.
        raise gr.Error(str(error).replace("<", "‹"), print_exception=False) from error
    yield result.model_dump(mode="json")
