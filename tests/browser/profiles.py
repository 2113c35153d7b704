"""Browser profiles that serve one visitor after another.

A new incognito context has no cache, and spends seconds compiling Gradio and Plotly on each visit.
A profile on disk keeps the compiled code, and is wiped of everything else between tests. Its first
tab stays open and is used again, since a tab keeps in memory the files that it has loaded.
"""

from urllib.parse import urlsplit

from recirc_core.bench.browser import chromium_path
from tests.browser.helpers import leave

FLAGS = [
    # Software that stands in for a GPU, and the slowest compiler, cost more than they save here.
    "--disable-gpu",
    "--js-flags=--no-turbofan",
    "--process-per-site",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
_WHAT_A_SITE_STORES = "cookies,indexeddb,local_storage"


class Profiles:
    """Lends each visitor a profile of their own, and takes all back when a test ends."""

    def __init__(self, playwright, make_folder):
        self._playwright = playwright
        self._make_folder = make_folder
        self._contexts = []
        self._lent = 0
        self._origins = set()
        self._tabs_in_use = set()

    def lend(self):
        if self._lent == len(self._contexts):
            self._contexts.append(self._launch())
        self._lent += 1
        return self._contexts[self._lent - 1]

    def tab_for(self, context, address):
        """Give an empty tab in which to open the address: the context's first, if that is free."""
        parts = urlsplit(address)
        if parts.scheme == "http":
            self._origins.add(f"http://{parts.netloc}")
        is_free = context in self._contexts and context.pages[0] not in self._tabs_in_use
        tab = context.pages[0] if is_free else context.new_page()
        self._tabs_in_use.add(tab)
        return tab

    def wipe(self):
        for context in self._contexts[: self._lent]:
            self._wipe(context)
        self._lent = 0
        self._origins.clear()
        self._tabs_in_use.clear()

    def close(self):
        for context in self._contexts:
            context.close()

    def _launch(self):
        return self._playwright.chromium.launch_persistent_context(
            self._make_folder(), executable_path=chromium_path(), args=FLAGS
        )

    def _wipe(self, context):
        first_tab, *other_tabs = context.pages
        for tab in other_tabs:
            tab.close()
        leave(first_tab)
        first_tab.unroute_all(behavior="ignoreErrors")
        session = context.new_cdp_session(first_tab)
        for origin in self._origins:
            session.send(
                "Storage.clearDataForOrigin",
                {"origin": origin, "storageTypes": _WHAT_A_SITE_STORES},
            )
        session.detach()
        context.clear_cookies()
