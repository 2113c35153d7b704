"""Clearing away what Gradio would keep of visitors who have left."""

import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import gradio as gr
from gradio.state_holder import StateHolder
from gradio.utils import get_upload_folder

KEPT_AFTER_LEAVING = timedelta(minutes=55)  # A page that only lost its connection may come back.
EVERY_SECONDS = 300


def keep_house(blocks: gr.Blocks) -> None:
    def forever() -> None:
        while True:
            time.sleep(EVERY_SECONDS)
            forget_departed(blocks.state_holder)
            remove_litter(Path(get_upload_folder()))

    threading.Thread(target=forever, daemon=True).start()


def forget_departed(sessions: StateHolder) -> None:
    """Gradio expires only the states that an event has returned, and never the texts that a page has sent."""
    with sessions.lock:
        for name, last_used in [*sessions.time_last_used.items()]:
            session = sessions.session_data.get(name)
            if session and session.is_closed and datetime.now() - last_used >= KEPT_AFTER_LEAVING:
                del sessions.session_data[name], sessions.time_last_used[name]


def remove_litter(uploads: Path) -> None:
    """Gradio leaves an empty file each time that an event takes an upload, and a deleted upload's folder."""
    for path in [*uploads.glob("tmp*"), *uploads.glob("[0-9a-f]" * 64)]:
        with suppress(OSError):
            if time.time() - (status := path.stat()).st_mtime > EVERY_SECONDS:
                if path.is_dir():
                    path.rmdir()
                elif status.st_size == 0:
                    path.unlink()
