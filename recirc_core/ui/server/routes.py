"""The private routes under /recirc: the calls that the page's scripts make, and the scripts.

A call takes a JSON object of its arguments, and replies with its `value` or with a `problem`.
"""

import inspect
import logging
from collections.abc import Callable, Coroutine
from typing import Any

import anyio
from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError, create_model
from pydantic_core import to_json
from starlette.routing import Mount

from recirc_core.errors import InputError
from recirc_core.paths import bundled
from recirc_core.present.reports import PLOTLY
from recirc_core.serving.job_table import JOBS_AT_ONCE
from recirc_core.serving.service import Service
from recirc_core.storage.files import first_problem
from recirc_core.ui.feature import all_features
from recirc_core.ui.gradio_internals import login_of
from recirc_core.ui.server.browser_cache import scripts_folder
from recirc_core.ui.server.calls import Calls

# A page that asks about its jobs holds a thread while it waits. So each route has threads of its
# own, and those pages hold up no other call.
_THREADS_FOR_A_ROUTE = 2 * JOBS_AT_ONCE
_DAY_SECONDS = 24 * 3600
_log = logging.getLogger(__name__)


def private_routes(service: Service, calls: Calls) -> Mount:
    """Make a route of each public method of `calls`, and of each call that a feature declares."""
    router = APIRouter(route_class=_SignedInRoute)
    for name, method in inspect.getmembers(calls, inspect.ismethod):
        if not name.startswith("_"):
            _add_call(router, method, service)
    for feature in all_features().values():
        for call in feature.calls:
            _add_call(router, call, service)
    router.add_route("/plotly.min.js", _plotly)
    router.mount(f"/{scripts_folder()}", StaticFiles(directory=bundled("assets") / "scripts"))
    return Mount("/recirc", router)


def _add_call(router: APIRouter, call: Callable[..., object], service: Service) -> None:
    """Add a route of the function's name.

    Parameters named `service` and `login` are filled in here. FastAPI reads the others from the
    request, and checks them against their annotations.
    """
    parameters = inspect.signature(call).parameters
    from_server = parameters.keys() & {"service", "login"}
    fields: dict[str, Any] = {
        name: (parameter.annotation, ...)
        for name, parameter in parameters.items()
        if name not in from_server
    }
    body_model = create_model(call.__name__, **fields)
    threads = anyio.CapacityLimiter(_THREADS_FOR_A_ROUTE)

    @router.post(f"/{call.__name__}")
    async def endpoint(body: body_model, request: Request) -> Response:  # type: ignore[valid-type]
        available = {"service": service, "login": request.state.login}
        arguments = dict(body) | {name: available[name] for name in from_server}
        reply = await anyio.to_thread.run_sync(_reply, call, arguments, limiter=threads)
        return Response(reply, media_type="application/json")


def _reply(call: Callable[..., object], arguments: dict[str, Any]) -> bytes:
    try:
        return to_json({"value": call(**arguments)})
    except ValidationError as error:
        problem = _unreadable(first_problem(error))
    except InputError as error:
        problem = str(error)
    except Exception as error:
        # Whatever it was, the page must hear that waiting won't help.
        _log.exception("A call failed")
        problem = (
            f"Something went wrong on the server ({type(error).__name__}). "
            "Try again, or reload the page: your work is kept."
        )
    return to_json({"problem": problem})


def _unreadable(cause: str) -> str:
    return f"The server could not read that: {cause}."


class _SignedInRoute(APIRoute):
    """A route that checks the login first, and explains an invalid request in plain words."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_if_signed_in(request: Request) -> Response:
            login = await login_of(request)
            # Another tab may have signed someone else in, whose work must not reach this page.
            if login is None or request.query_params.get("login", login) != login:
                return Response("Please sign in again.", status_code=401)
            request.state.login = login
            try:
                return await handle(request)
            except RequestValidationError as error:
                return JSONResponse({"problem": _unreadable(_first_fault(error))})

        return handle_if_signed_in


def _first_fault(error: RequestValidationError) -> str:
    """Name the first bad argument, and say what is wrong with it."""
    fault = error.errors()[0]
    path = ".".join(map(str, fault["loc"][1:]))  # The location begins with "body".
    message = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{path}: {message}"


def _plotly(_: Request) -> Response:
    return FileResponse(PLOTLY, headers={"Cache-Control": f"max-age={_DAY_SECONDS}"})
