"""The seconds in which a command imports torch, transformers and Gradio."""

import gc
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_STATUS = 128 + signal.SIGINT


@contextmanager
def slow_imports() -> Iterator[None]:
    # Inside an import, KeyboardInterrupt can be swallowed, or come out as another error.
    previous = signal.signal(signal.SIGINT, lambda number, frame: os._exit(EXIT_STATUS))
    gc.disable()  # Modules are never garbage, and searching them for it takes a quarter of the time.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGINT, previous)
