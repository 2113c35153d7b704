"""The named endpoints, for gradio_client. Every other event of the page is private."""

from typing import Any

import gradio as gr
from gradio.events import api
from pydantic import ValidationError

from recirc_core.engine.steps import finish
from recirc_core.errors import InputError
from recirc_core.experiments.compare import check_request
from recirc_core.experiments.compare import compare as run_compare
from recirc_core.files import first_problem
from recirc_core.records import DEFAULT_ANSWER_TOKENS, Request
from recirc_core.serving.service import Service
from recirc_core.settings import Recirculation, parse_beta
from recirc_core.ui.visit import JOBS_AT_ONCE


def add_endpoints(service: Service) -> None:
    def compare(
        prompt: str,
        source: int,
        destination: int,
        alpha: float,
        model: str = service.offer.default.name,
        beta: float | str = 1.0,
        ramp: int = 0,
        max_new_tokens: int = DEFAULT_ANSWER_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        prefill: str = "auto",
        bos: bool = True,
    ) -> dict[str, Any]:
        """Answer a prompt with and without recirculation. Returns a run, as the page saves it."""
        try:
            setting = Recirculation(source, destination, alpha, parse_beta(str(beta)), ramp)
            options = {"max_new_tokens": max_new_tokens, "temperature": temperature, "seed": seed, "prefill": prefill}
            request = Request.model_validate({"prompt": prompt, "setting": setting, "bos": bos} | options)
            check_request(request, service.offer.card(model).layers)
            return finish(service.run(model, lambda lab: run_compare(lab, request))).model_dump(mode="json")
        except ValidationError as error:
            raise gr.Error(first_problem(error), print_exception=False) from error
        except InputError as error:
            raise gr.Error(str(error), print_exception=False) from error

    api(compare, api_name="compare", concurrency_limit=JOBS_AT_ONCE, concurrency_id="jobs")
