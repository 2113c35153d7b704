"""Keeps the imports of torch, transformers and Gradio quick, and open to Ctrl-C.

transformers and SciPy import each of their parts when it is first named. So the slow parts are
named where they are used, as in `transformers.AutoTokenizer`, and the page need not wait for them.
"""

import gc
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

# By the shell's convention, a command that Ctrl-C has ended exits with this status.
EXIT_STATUS = 128 + signal.SIGINT


@contextmanager
def slow_imports() -> Iterator[None]:
    """Wrap slow imports, so that Ctrl-C ends the process at once and no garbage is collected."""
    # Inside an import, KeyboardInterrupt can be swallowed, or come out as another error.
    previous_handler = signal.signal(signal.SIGINT, lambda number, frame: os._exit(EXIT_STATUS))
    try:
        # Modules are never garbage, yet the collector would take a quarter of the imports' time.
        with collector_paused():
            yield
            gc.freeze()
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no garbage meanwhile. This is for work that makes many objects, and keeps them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
