"""Starting the server. The page is up at once, and the model loads behind it."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any
from urllib.request import getproxies

import gradio as gr
from starlette.middleware import Middleware

from recirc_core.api.endpoints import named_endpoints
from recirc_core.api.openai.routes import OpenAiRoutes
from recirc_core.errors import InputError
from recirc_core.paths import bundled
from recirc_core.present.reports import RESULT_STYLES
from recirc_core.registry.experiment import all_experiments
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.config import server_config
from recirc_core.serving.job_table import JOBS_AT_ONCE
from recirc_core.serving.scheduler import Scheduler
from recirc_core.serving.service import Service
from recirc_core.storage.mixers import MAX_MIXER_BYTES
from recirc_core.ui import gradio_internals
from recirc_core.ui.page import Page
from recirc_core.ui.server.browser_cache import KeptByBrowsers
from recirc_core.ui.server.cleaner import Cleaner
from recirc_core.ui.server.limits import RequestLimits
from recirc_core.ui.server.routes import private_routes

_LONGEST_GRADIO_QUEUE = 64
_GRADIO_SESSIONS_KEPT = 500
# Jobs mostly wait, and must leave threads for clicks.
_GRADIO_THREADS = 2 * JOBS_AT_ONCE


def launch(models: Sequence[str], port: int | None) -> None:
    """Serve the page and the endpoints until the process is interrupted."""
    _exempt_self_from_proxy()
    logins = server_config().passwords()
    scheduler = Scheduler()
    scheduler.take_all_cores()
    service = Service(Catalog(models), scheduler)
    if service.catalog.notice:
        print(service.catalog.notice, file=sys.stderr)
    try:
        _serve(service, port, logins)
    except OSError as error:
        raise InputError(f"The server could not start: {error}") from error
    finally:
        service.close()


def _serve(service: Service, port: int | None, logins: list[tuple[str, str]]) -> None:
    page = Page(service, named_endpoints(service, gradio_internals.current_client))
    blocks = page.blocks.queue(max_size=_LONGEST_GRADIO_QUEUE)
    gradio_internals.poll_less_often(blocks)
    service.start(before_forking=_import_slow_modules)
    cleaner = Cleaner(gradio_internals.uploaded_paths(blocks))
    cleaner.start(service.remove_expired)

    assets = bundled("assets")
    blocks.launch(
        server_port=port,
        auth=logins or None,
        theme=_theme(),
        css_paths=[assets / name for name in (*RESULT_STYLES, "frame.css", "style.css")],
        favicon_path=assets / "icon.svg",
        footer_links=["api", "settings"],
        # The page has a Settings of its own, so Gradio's is named after what it offers.
        i18n=gr.I18n(en={"common.settings": "Appearance"}),
        app_kwargs={
            "routes": [
                private_routes(service, page.calls),
                OpenAiRoutes(service, logins, on_request=gradio_internals.make_current).mount(),
                *gradio_internals.refused_routes(),
            ],
            "middleware": [
                Middleware(RequestLimits, after_upload=cleaner.clean),
                Middleware(KeptByBrowsers),
            ],
        },
        max_threads=_GRADIO_THREADS,
        max_file_size=MAX_MIXER_BYTES,
        state_session_capacity=_GRADIO_SESSIONS_KEPT,
        run_history=False,
        ssr_mode=False,
    )


def _theme() -> gr.themes.Base:
    # These are the visitor's own fonts, since Gradio's default ones come from another host.
    fonts: dict[str, Any] = {
        "font": ["system-ui", "sans-serif"],
        "font_mono": ["ui-monospace", "monospace"],
    }
    base = gr.themes.Base(primary_hue="violet", neutral_hue="slate", spacing_size="sm", **fonts)
    return base.set(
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


def _import_slow_modules() -> None:
    """Import now the modules that experiments import only when they run.

    ZeroGPU, Hugging Face's shared GPU, forks a worker for each call. Each worker would otherwise
    import them again, on a visitor's quota of GPU time.
    """
    importlib.import_module("scipy.stats")
    for experiment in all_experiments():
        experiment.import_modules()


def _exempt_self_from_proxy() -> None:
    """Keep the request that Gradio makes to its own address, as it starts, away from any proxy."""
    proxies = getproxies()
    if not proxies:
        return
    # Setting no_proxy alone would hide the proxies that Windows and macOS keep in their settings.
    for scheme, address in proxies.items():
        os.environ[f"{scheme}_proxy"] = address
    server_name = os.environ.get("GRADIO_SERVER_NAME", "").strip("[]")
    hosts = [proxies.get("no"), "localhost", "127.0.0.1", "::1", server_name]
    os.environ["no_proxy"] = ",".join(host for host in hosts if host)
