"""Gradio keeps every upload for a day, however many come. This bounds them, and explains a full disk."""

from contextlib import suppress
from pathlib import Path

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

UPLOADS_KEPT_BYTES = 2**30


class BoundedUploads:
    """After each upload, the oldest go until the rest fit. `kept` is Gradio's set of their paths."""

    def __init__(self, app: ASGIApp, kept: set[str]) -> None:
        self.app, self.kept = app, kept

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].endswith("/upload"):
            await self.app(scope, receive, send)
            return
        try:
            await self.app(scope, receive, send)
        except OSError as error:
            reason = f"The server can't store the file ({error.strerror}). You can still paste a text."
            await PlainTextResponse(reason, status_code=507)(scope, receive, send)
        trim(self.kept, UPLOADS_KEPT_BYTES)


def trim(kept: set[str], room: int) -> None:
    found = []
    for path in [*kept]:
        with suppress(OSError):
            found.append((Path(path).stat(), path))
    for status, path in sorted(found, key=lambda each: -each[0].st_mtime):
        if (room := room - status.st_size) < 0:
            with suppress(OSError):
                Path(path).unlink()
                kept.discard(path)
