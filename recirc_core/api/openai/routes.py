"""The protocol over HTTP, behind the server's own logins, queue and limits."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import anyio
from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

from recirc_core.api.openai.errors import UnknownAddress, WrongKey, failure_of
from recirc_core.api.openai.models import listed_names, model_named
from recirc_core.api.openai.replies import ChatReply, CompletionReply, Reply
from recirc_core.api.openai.requests import Body, ChatBody, CompletionBody
from recirc_core.errors import InputError
from recirc_core.jobs import Job, Result
from recirc_core.results.completions import Completions
from recirc_core.serving.job_table import JOBS_AT_ONCE
from recirc_core.serving.service import Service

_LARGEST_BODY_MEGABYTES = 8
_CLIENT_LEFT = 499

Handler = Callable[[Request, Hashable], Awaitable[Response]]


class OpenAiRoutes:
    """`logins` are names with their passwords. `on_request` is called before each request's job."""

    def __init__(
        self,
        service: Service,
        logins: Sequence[tuple[str, str]],
        on_request: Callable[[Request], None],
    ) -> None:
        self._service = service
        self._names_by_key = {f"{name}:{password}".encode(): name for name, password in logins}
        self._on_request = on_request
        self._started = int(time.time())
        # Each running job holds a thread while it waits, and must leave some for a refusal.
        self._threads = anyio.CapacityLimiter(2 * JOBS_AT_ONCE)

    def mount(self) -> Mount:
        text = partial(self._complete, CompletionBody, CompletionReply)
        chat = partial(self._complete, ChatBody, ChatReply)
        routes = [
            self._route("/models", self._list_models, "GET"),
            self._route("/models/{name:path}", self._describe_model, "GET"),
            self._route("/completions", text, "POST"),
            self._route("/chat/completions", chat, "POST"),
            self._route("/{rest:path}", self._refuse, "GET", "POST", "PUT", "PATCH", "DELETE"),
        ]
        return Mount("/v1", routes=routes)

    def _route(self, path: str, handle: Handler, *methods: str) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return await handle(request, self._client_of(request))
            except (InputError, ValidationError) as error:
                status, body = failure_of(error)
                return JSONResponse(body, status)
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)

        return Route(path, endpoint, methods=list(methods))

    def _client_of(self, request: Request) -> Hashable:
        """Name whose limit on jobs a request counts toward: its login's, or else its address's."""
        if not self._names_by_key:
            return request.client.host if request.client else None
        _, _, given = request.headers.get("authorization", "").partition(" ")
        for key, name in self._names_by_key.items():
            if secrets.compare_digest(given.encode("latin-1"), key):
                return name
        raise WrongKey("This server needs a login. Give NAME:PASSWORD as the API key.")

    async def _in_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await anyio.to_thread.run_sync(function, *arguments, limiter=self._threads)

    async def _refuse(self, request: Request, _: Hashable) -> Response:
        raise UnknownAddress(
            "This server answers GET /v1/models, POST /v1/completions and "
            "POST /v1/chat/completions."
        )

    async def _list_models(self, request: Request, _: Hashable) -> Response:
        names = await self._in_thread(listed_names, self._service.catalog)
        return JSONResponse({"object": "list", "data": [self._model(name) for name in names]})

    async def _describe_model(self, request: Request, _: Hashable) -> Response:
        name = request.path_params["name"]
        await self._in_thread(model_named, self._service.catalog, name)
        return JSONResponse(self._model(name))

    def _model(self, name: str) -> dict[str, object]:
        return {"id": name, "object": "model", "created": self._started, "owned_by": "recirc"}

    async def _complete(
        self, body_type: type[Body], reply_type: type[Reply], request: Request, client: Hashable
    ) -> Response:
        body = await self._in_thread(body_type.model_validate_json, await _json_of(request))
        model = await self._in_thread(model_named, self._service.catalog, body.model)
        wanted = body.to_request(model)
        reply = reply_type(body, has_logprobs=wanted.likeliest is not None)

        self._on_request(request)
        start = partial(self._service.complete, model.info.name, wanted)
        versions = self._follow(request, self._service.jobs.follow(client, start))
        # A stream too waits for its first words, so that a refusal can have its own status.
        latest = await anext(versions)
        if body.stream:
            events = _events(reply, latest, versions)
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(events, media_type="text/event-stream", headers=headers)
        async for version in versions:
            latest = version
        return JSONResponse(reply.whole(latest))

    async def _follow(self, request: Request, job: Job[Completions]) -> AsyncIterator[Completions]:
        """Yield the answers as they grow, and at last whole. The job ends if the client leaves."""
        try:
            is_done = False
            while not is_done:
                if await request.is_disconnected():
                    raise ClientDisconnect
                so_far, is_done = await self._in_thread(_next_version, job)
                if so_far is not None:
                    yield so_far
        finally:
            job.close()


def _next_version(job: Job[Completions]) -> tuple[Completions | None, bool]:
    """Wait a turn. Return the answers so far, if there are any, and whether they are whole."""
    try:
        return next(job).so_far, False
    except StopIteration as end:
        return end.value, True


async def _json_of(request: Request) -> bytes:
    # A web page can post to another site's server unasked, but not with this type.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise InputError("The body must be sent with the Content-Type application/json.")
    content = bytearray()
    async for part in request.stream():
        content += part
        if len(content) > _LARGEST_BODY_MEGABYTES * 2**20:
            raise InputError(f"The body is too large: the limit is {_LARGEST_BODY_MEGABYTES} MB.")
    return bytes(content)


async def _events(
    reply: Reply, first: Completions, later: AsyncIterator[Completions]
) -> AsyncIterator[str]:
    """Yield a stream's server-sent events."""
    latest = first
    try:
        yield _as_events(reply.new_chunks(first))
        async for latest in later:
            yield _as_events(reply.new_chunks(latest))
        yield _as_events(reply.last_chunks(latest)) + "data: [DONE]\n\n"
    except InputError as error:
        yield _as_events([failure_of(error).body])
    except ClientDisconnect:
        return


def _as_events(chunks: Iterable[object]) -> str:
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
