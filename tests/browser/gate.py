"""The app with a gate before its worker, so that a test can hold a job in mid-course.

The test and the server are two processes, so the gate is a file in the server's home.
"""

import runpy
import time
from pathlib import Path
from weakref import WeakKeyDictionary

from recirc_core.paths import home
from tests.browser.helpers import APP

HELD_TURN_SECONDS = 0.02


class Gate:
    """The gate of the app whose home is `folder`. Leaving it as a context releases it."""

    def __init__(self, folder):
        self.path = Path(folder) / "gate"

    def hold(self, after=""):
        """Hold every job: at once, or when it has a partial result and its label has `after`."""
        draft = self.path.with_suffix(".new")
        draft.write_text(after)
        draft.replace(self.path)

    def release(self):
        self.path.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()


def main():
    # These import torch, which only the server's process needs.
    from recirc_core.jobs import Progress
    from recirc_core.serving import scheduler

    ordinary_turn = scheduler._turn
    last_progress = WeakKeyDictionary()

    def gated_turn(job, seconds, awaits_result):
        try:
            after = Gate(home()).path.read_text()
        except FileNotFoundError:
            return ordinary_turn(job, seconds, awaits_result)
        progress = last_progress.get(job, Progress("Held"))
        while after and not (progress.so_far and after in progress.label):
            try:
                progress = next(job)
            except StopIteration as end:
                return scheduler.Finished(end.value)
            last_progress[job] = progress
        time.sleep(HELD_TURN_SECONDS)
        return progress

    scheduler._turn = gated_turn
    runpy.run_path(str(APP), run_name="__main__")
