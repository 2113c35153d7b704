"""Ctrl-C while a command is still starting."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

EXIT_STATUS = 128 + signal.SIGINT


@contextmanager
def exit_at_once_on_interrupt() -> Iterator[None]:
    """For slow imports. Inside one, KeyboardInterrupt can be swallowed, or come out as another error."""
    previous = signal.signal(signal.SIGINT, lambda number, frame: os._exit(EXIT_STATUS))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
