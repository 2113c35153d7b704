"""Starting the server. The page is up at once, and the model loads behind it."""

import os
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from urllib.request import getproxies

import gradio as gr
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from recirc_core.adaptive.storage import MAX_MIXER_BYTES
from recirc_core.errors import InputError
from recirc_core.locations import bundled
from recirc_core.serving import owner
from recirc_core.serving.offer import Offer
from recirc_core.serving.service import Service
from recirc_core.serving.worker import Worker
from recirc_core.ui.housekeeping import keep_house
from recirc_core.ui.jobs import JOBS_AT_ONCE
from recirc_core.ui.page import Page
from recirc_core.ui.uploads import BoundedUploads
from recirc_core.ui.widgets import PLOTLY_ROUTE, script

# Gradio would hand an upload to anyone who has its address, and write files for features that the page lacks.
FILE_ROUTES = ("file={rest:path}", "file/{rest:path}", "deep_link", "process_recording")

# The visitor's own fonts, since Gradio's default ones come from another host.
THEME = gr.themes.Base(
    primary_hue="violet",
    neutral_hue="slate",
    font=["system-ui", "sans-serif"],
    font_mono=["ui-monospace", "monospace"],
    spacing_size="sm",
).set(
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_hover="*primary_700",
    button_secondary_background_fill="*neutral_100",
    button_secondary_background_fill_dark="*neutral_700",
    body_text_color_subdued="*neutral_600",
    block_title_text_color="*neutral_700",
    block_info_text_color="*neutral_600",
    block_padding="8px 10px",
    layout_gap="10px",
)


def launch(models: Sequence[str], port: int | None) -> None:
    _exempt_self_from_proxy()
    logins, worker = owner.logins(), Worker()
    worker.take_all_cores()
    service = Service(Offer.from_owner(models), worker)
    if service.offer.notice:
        print(service.offer.notice, file=sys.stderr)
    try:
        blocks = Page(service).blocks.queue(max_size=64)
        # Gradio looks at its empty queue a thousand times a second, and each look stalls the worker's threads.
        blocks._queue.sleep_when_free, blocks._queue.progress_update_sleep_when_free = 0.025, 1
        service.start()
        keep_house(blocks)
        blocks.launch(
            server_port=port,
            theme=THEME,
            css_paths=bundled("assets") / "style.css",
            head=f"<script>{script('page')}</script>",
            favicon_path=bundled("assets") / "icon.svg",
            app_kwargs={
                "routes": [
                    Route(f"/{PLOTLY_ROUTE}", _plotly),
                    *(Route(f"/gradio_api/{path}", _refuse, methods=["GET", "POST"]) for path in FILE_ROUTES),
                ],
                "middleware": [Middleware(BoundedUploads, kept=blocks.upload_file_set)],
            },
            auth=logins or None,
            max_threads=2 * JOBS_AT_ONCE,  # so that jobs, which mostly wait, leave threads for clicks
            max_file_size=MAX_MIXER_BYTES,
            footer_links=["api", "settings"],
            run_history=False,
            ssr_mode=False,
            state_session_capacity=500,
        )
    except OSError as error:
        raise InputError(f"The server could not start: {error}") from error
    finally:
        service.close()


def _exempt_self_from_proxy() -> None:
    """Gradio requests its own address as it starts, and would send that request to the proxy."""
    if proxies := getproxies():
        own = ["localhost", "127.0.0.1", "::1", os.environ.get("GRADIO_SERVER_NAME", "").strip("[]")]
        # Setting no_proxy alone would hide the proxies that Windows and macOS keep in their own settings.
        os.environ.update({f"{scheme}_proxy": address for scheme, address in proxies.items()})
        os.environ["no_proxy"] = ",".join(filter(None, [proxies.get("no"), *own]))


def _refuse(request: Request) -> Response:
    return Response("This server hands out no files.", status_code=403)


def _plotly(request: Request) -> FileResponse:
    path = Path(str(files("plotly"))) / "package_data" / "plotly.min.js"
    return FileResponse(path, headers={"Cache-Control": "max-age=86400"})
