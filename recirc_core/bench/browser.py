"""Chromium, for the parts that measure a page."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from recirc_core.errors import InputError

if TYPE_CHECKING:
    from playwright.sync_api import Page


def chromium_path() -> str | None:
    """Find an installed browser, the lightest first. None leaves it to Playwright's own."""
    if "CHROMIUM" in os.environ:
        return os.environ["CHROMIUM"]
    for name in ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"):
        path = shutil.which(name)
        if path:
            return path
    return None


@contextmanager
def blank_page() -> Iterator["Page"]:
    """Start a new browser, which has nothing cached or stored."""
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        raise InputError("This part needs a browser. `make browser` installs one.") from None

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path()).new_page()
