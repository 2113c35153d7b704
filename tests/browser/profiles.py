"""Browser profiles that serve one visitor after another.

A new incognito context has no cache, and spends seconds compiling Gradio and Plotly on each visit.
A profile on disk keeps the compiled code, and is wiped of everything else between tests.
"""

from urllib.parse import urlsplit

from recirc_core.bench.browser import chromium_path

# Software that stands in for a GPU, and the optimising compilers, cost more than they save here.
FLAGS = ["--disable-gpu", "--js-flags=--no-turbofan --no-maglev"]
_WHAT_A_SITE_STORES = "cookies,indexeddb,local_storage"


class Profiles:
    """Lends each visitor a profile of their own, and takes all back when a test ends."""

    def __init__(self, playwright, make_folder):
        self._playwright = playwright
        self._make_folder = make_folder
        self._contexts = []
        self._lent = 0
        self._origins = set()

    def lend(self):
        if self._lent == len(self._contexts):
            self._contexts.append(self._launch())
        self._lent += 1
        return self._contexts[self._lent - 1]

    def note_visit(self, address):
        parts = urlsplit(address)
        if parts.scheme == "http":
            self._origins.add(f"http://{parts.netloc}")

    def wipe(self):
        for context in self._contexts[: self._lent]:
            self._wipe(context)
        self._lent = 0
        self._origins.clear()

    def close(self):
        for context in self._contexts:
            context.close()

    def _launch(self):
        return self._playwright.chromium.launch_persistent_context(
            self._make_folder(), executable_path=chromium_path(), args=FLAGS
        )

    def _wipe(self, context):
        # The profile's first page stays blank and open, which keeps its browser running.
        blank_page, *used_pages = context.pages
        for page in used_pages:
            page.close()
        session = context.new_cdp_session(blank_page)
        for origin in self._origins:
            session.send(
                "Storage.clearDataForOrigin",
                {"origin": origin, "storageTypes": _WHAT_A_SITE_STORES},
            )
        session.detach()
        context.clear_cookies()
