"""All that reaches into Gradio beyond its documented interface. pyproject.toml holds it to the version that we test."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.events import api
from gradio.state_holder import StateHolder
from gradio.utils import get_upload_folder
from starlette.responses import Response
from starlette.routing import Route

KEPT_AFTER_LEAVING = timedelta(minutes=55)  # A page that only lost its connection may come back.
EVERY_SECONDS = 300
# Gradio would hand an upload to anyone who has its address, and write files for features that the page lacks.
REFUSED_ROUTES = [
    Route(f"/gradio_api/{path}", lambda _: Response("This server hands out no files.", 403), methods=["GET", "POST"])
    for path in ("file={rest:path}", "file/{rest:path}", "deep_link", "process_recording")
]


def add_endpoint(function: Callable[..., Any], concurrency: int) -> None:
    api(function, api_name=function.__name__, concurrency_limit=concurrency, concurrency_id="jobs")


def uploaded_paths(blocks: gr.Blocks) -> set[str]:
    """Gradio's own set, which it keeps adding to."""
    return blocks.upload_file_set


def poll_less_often(blocks: gr.Blocks) -> None:
    """Gradio looks at its empty queue a thousand times a second, and each look stalls the computing threads."""
    blocks._queue.sleep_when_free, blocks._queue.progress_update_sleep_when_free = 0.025, 1


def clean_up_periodically(blocks: gr.Blocks) -> None:
    def forever() -> None:
        while True:
            time.sleep(EVERY_SECONDS)
            forget_closed_sessions(blocks.state_holder)
            remove_empty_uploads(Path(get_upload_folder()))

    threading.Thread(target=forever, daemon=True).start()


def forget_closed_sessions(sessions: StateHolder) -> None:
    """Gradio expires only the states that an event has returned, and never the texts that a page has sent."""
    with sessions.lock:
        for name, last_used in [*sessions.time_last_used.items()]:
            session = sessions.session_data.get(name)
            if session and session.is_closed and datetime.now() - last_used >= KEPT_AFTER_LEAVING:
                del sessions.session_data[name], sessions.time_last_used[name]


def remove_empty_uploads(uploads: Path) -> None:
    """Gradio leaves an empty file each time that an event takes an upload, and a deleted upload's folder."""
    for path in [*uploads.glob("tmp*"), *uploads.glob("[0-9a-f]" * 64)]:
        with suppress(OSError):
            if time.time() - (status := path.stat()).st_mtime > EVERY_SECONDS:
                if path.is_dir():
                    path.rmdir()
                elif status.st_size == 0:
                    path.unlink()
