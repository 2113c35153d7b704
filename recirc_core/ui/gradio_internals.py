"""All that reaches into Gradio beyond its documented interface.

pyproject.toml holds Gradio to the version that we test. Check this file before widening that.
"""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.context import LocalContext
from gradio.events import api
from gradio.utils import get_upload_folder
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

# Gradio would hand an upload to anyone who has its address, and write files for features that the
# page lacks.
_REFUSED_PATHS = ("file={rest:path}", "file/{rest:path}", "deep_link", "process_recording")
_UPLOAD_FOLDER_PATTERN = "[0-9a-f]" * 64  # Gradio names each after a hash of the upload.


def refused_routes() -> list[Route]:
    """Return routes that take the place of those by which Gradio hands out or writes files."""

    def refuse(_: Request) -> Response:
        return Response("This server hands out no files.", status_code=403)

    return [
        Route(f"/gradio_api/{path}", refuse, methods=["GET", "POST"]) for path in _REFUSED_PATHS
    ]


def add_endpoint(function: Callable[..., Any], concurrency: int) -> None:
    api(function, api_name=function.__name__, concurrency_limit=concurrency, concurrency_id="jobs")


def current_client() -> Hashable:
    """Name the caller of the request that this thread is answering, by login and session."""
    request = LocalContext.request.get(None)
    return (request.username, request.session_hash) if request else None


def make_current(request: Request) -> None:
    """Make a request that Gradio does not handle the one in which ZeroGPU looks for a token."""
    LocalContext.request.set(gr.Request(request))


async def login_of(request: Request) -> str | None:
    """Return who is signed in: "" where no login is needed, and None for someone who lacks one."""
    if not await request.app.is_authenticated(request):
        return None
    return await request.app.get_current_user(request) or ""


def upload_folder() -> Path:
    return Path(get_upload_folder())


def uploaded_paths(blocks: gr.Blocks) -> set[str]:
    """Return Gradio's own set of an app's uploads, which it keeps adding to."""
    return blocks.upload_file_set


def upload_leftovers(folder: Path) -> list[Path]:
    """List what Gradio may have left empty.

    It leaves an empty file whenever an event takes an upload, and a deleted upload's folder stays.
    """
    return [*folder.glob("tmp*"), *folder.glob(_UPLOAD_FOLDER_PATTERN)]


def poll_less_often(blocks: gr.Blocks) -> None:
    """Slow Gradio's polling of its empty queue, whose 1,000 polls a second stall other threads."""
    blocks._queue.sleep_when_free = 0.025
    blocks._queue.progress_update_sleep_when_free = 1
