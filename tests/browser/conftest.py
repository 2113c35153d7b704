"""The browsers and the servers that the tests of the page share."""

import re
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from huggingface_hub import constants
from playwright.sync_api import expect, sync_playwright

from recirc_core.bench.browser import chromium_path
from recirc_core.models.checkpoints import fetch
from recirc_core.serving.catalog import FALLBACK
from tests.browser.gate import Gate
from tests.browser.helpers import listening, open_everything, ready, running_app
from tests.browser.profiles import FLAGS, Profiles
from tests.browser.small_app import gated_app

expect.set_options(timeout=60_000)

# Chromium and Gradio log these when a reload or a network cut ends a request.
ENDED_REQUEST = re.compile(
    r"net::ERR_"
    r"|^AbortError: "
    r"|^TypeError: (Failed to fetch|network error)"
    r"|^Unexpected error Connection errored out"
)
HIDE_CHARTS = """{
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("recirc-chart { display: none !important; }");
  document.adoptedStyleSheets.push(sheet);
}"""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent not in item.path.parents:
            continue
        item.add_marker(pytest.mark.slow)
        if "real_app" in item.fixturenames:
            # One process runs all of these, so that the real model loads once.
            item.add_marker(pytest.mark.xdist_group("real_app"))


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as running:
        yield running


@pytest.fixture(scope="session")
def profiles(playwright, tmp_path_factory):
    profiles = Profiles(playwright, lambda: tmp_path_factory.mktemp("profile"))
    yield profiles
    profiles.close()


@pytest.fixture
def new_profile(profiles):
    """Gives a browser context with nothing stored in it, each time that it is called."""
    yield profiles.lend
    profiles.wipe()


@pytest.fixture(scope="session")
def browser(playwright):
    """A browser for the contexts that need options of their own."""
    with playwright.chromium.launch(executable_path=chromium_path(), args=FLAGS) as browser:
        yield browser


@pytest.fixture
def phone(browser):
    with browser.new_context(has_touch=True) as context:
        yield context


@pytest.fixture
def visit(profiles, new_profile):
    """Opens a page as a new visitor, or in the `context` of an earlier one.

    Every fold is opened, unless the visitor is a `newcomer`. That would have Plotly load and draw
    on every page, so its charts are hidden unless the test asks for `charts`.

    A script's error, or a request to another host, fails the test.
    """
    faults = []

    def note_console_error(message):
        if message.type == "error" and not ENDED_REQUEST.search(message.text):
            faults.append(message.text)

    def open_page(
        address,
        width=1366,
        context=None,
        script=None,
        newcomer=False,
        charts=False,
    ):
        origin = "/".join(address.split("/")[:3]) + "/"
        is_app = address.startswith("http")
        opens_everything = is_app and not newcomer

        def note_foreign_request(request):
            if not request.url.startswith((origin, "blob:", "data:")):
                faults.append(request.url)

        page = profiles.tab_for(context or new_profile(), address)
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme="light", reduced_motion="reduce")
        listeners = listening(
            page,
            console=note_console_error,
            pageerror=lambda error: faults.append(error),
            # The browser finds no other host, so every request to one fails.
            requestfailed=note_foreign_request,
        )
        undo.enter_context(listeners)
        if script:
            undo.enter_context(page.add_init_script(script))
        if opens_everything and not charts:
            undo.enter_context(page.add_init_script(HIDE_CHARTS))
        page.goto(address)
        if is_app:
            ready(page)
        if opens_everything:
            open_everything(page)
        return page

    with ExitStack() as undo:
        yield open_page
    assert faults == []


@pytest.fixture(scope="session")
def real_app(tmp_path_factory):
    """The app as it starts with no Gemma to be had: its Hub cache holds the fallback alone."""
    repository = fetch(FALLBACK).folder.parents[1]
    assert repository.parent == Path(constants.HF_HUB_CACHE)
    home = tmp_path_factory.mktemp("real")
    hub_cache = home / "hub"
    hub_cache.mkdir()
    (hub_cache / repository.name).symlink_to(repository)
    offline = {"HF_HUB_CACHE": str(hub_cache), "HF_HUB_OFFLINE": "1"}
    with running_app(home, RECIRC_IDLE_WORK="off", **offline) as address:
        yield address


@pytest.fixture(scope="session")
def models(checkpoint):
    """Two tiny models: one of six layers that continues text, and one of four that chats."""
    return checkpoint(), checkpoint("llama", chats=True, num_hidden_layers=4)


@pytest.fixture(scope="session")
def unloaded_model(checkpoint):
    """A model of four layers that only one test may choose, since that test watches it load."""
    return checkpoint("olmo2", num_hidden_layers=4)


@pytest.fixture(scope="session")
def tiny_home(tmp_path_factory):
    return tmp_path_factory.mktemp("tiny")


@pytest.fixture(scope="session")
def tiny_app(tiny_home, models, unloaded_model):
    """Serves tiny models with no presets. Nothing is computed unasked, so the maps stay empty."""
    with gated_app(tiny_home, *models, "/no/such/model", unloaded_model) as address:
        yield address


@pytest.fixture
def gate(tiny_home):
    with Gate(tiny_home) as gate:
        yield gate


@pytest.fixture
def file_server(tmp_path):
    """Serves the test's folder, from another origin than any app's."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://localhost:{server.server_port}/"
        server.shutdown()
