"""Jobs on ZeroGPU, where a GPU exists only inside a decorated call, in a forked process, at the visitor's expense.

A job first runs in the web process, on the cache alone. Only if it has to compute does it ask for a GPU, and then for
a slice of time. What a slice computes is cached as it arrives, so the next one, or a later visit, goes on from there.
"""

import html
import importlib
import math
import pickle
import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from recirc_core.engine.steps import Result, finish, relay
from recirc_core.errors import Busy, InputError
from recirc_core.experiments.jobs import Job, Progress, explaining_memory
from recirc_core.experiments.lab import Experiment, Lab
from recirc_core.experiments.pace import exercise
from recirc_core.models.hardware import GIB
from recirc_core.models.model import Model
from recirc_core.records import LossCurve, Request
from recirc_core.serving.shelf import Shelf
from recirc_core.serving.worker import TURN_SECONDS, Line, Worker
from recirc_core.store import Store, TravellingStore

FIRST_SLICE_SECONDS, LONGEST_SLICE_SECONDS = 15, 60
# Allowances in each call: to attach the GPU and reach the next pause, and for a new worker to move all models over.
SPARE_SECONDS, SECONDS_FOR_A_GIB = 5, 0.5


@dataclass(frozen=True)
class _Call:
    model: str
    experiment: Experiment[Any]
    known: dict[str, bytes]  # the cache entries that it is going to ask for
    pause_after: float | None  # None for a job that can't resume


@dataclass(frozen=True)
class _Report:
    entries: dict[str, bytes]
    progress: Progress | None = None
    problem: str = ""
    results: tuple[Any, ...] = ()


class _NeedsDevice(Exception):
    pass


class _ModelAtRest(Model):
    """Refuses every way in which work reaches the device."""

    def __init__(self, model: Model) -> None:
        vars(self).update(vars(model))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise _NeedsDevice

    tensor = feedback = mixer = placed = _refuse


class ZeroGpu:
    """To be made before the server starts, when the models must be loaded and the decorated function must exist."""

    def __init__(self, shelf: Shelf, worker: Worker, store: Store) -> None:
        import spaces

        self._shelf, self._worker, self._store, self._warm = shelf, worker, store, set[str]()
        # Or each new worker would import them on a visitor's quota.
        for module in ("lm_eval.evaluator", "textblob.en"):
            with suppress(ImportError):
                importlib.import_module(module)

        def on_gpu(call: bytes, seconds: int) -> Iterator[bytes]:
            # Only this server's own processes are at the two ends, and bytes can't hide a tensor on the GPU.
            with closing(self._in_worker(pickle.loads(call))) as reports:
                yield from map(pickle.dumps, reports)

        self._on_gpu = spaces.GPU(duration=lambda call, seconds: seconds)(on_gpu)

    def run(self, name: str, experiment: Experiment[Result], line: Line, seconds: float | None) -> Job[Result]:
        """A job that can't resume says how many `seconds` it needs. Any other is sliced."""
        length: float = FIRST_SLICE_SECONDS
        steps, computed = 0, dict[str, bytes]()
        while True:
            store = TravellingStore(behind=self._store)
            with suppress(_NeedsDevice):
                at_rest = Lab(_ModelAtRest(self._shelf.slots[name].check_loaded()), store)
                job = relay(_started(experiment, at_rest), lambda _: Progress("Looking for stored results"))
                return (yield from self._worker.run(job, line))
            yield Progress("Waiting for a GPU")
            call = _Call(name, experiment, store.entries | computed, None if seconds else length)
            seen: list[tuple[float, float]] = []
            kept, report = False, _Report({})
            # Read to its end, since closing early would tell the worker to stop, and it may be another's by then.
            with closing(self._reports(call, math.ceil((seconds or length) + self._spare_seconds()))) as reports:
                for report in reports:
                    for key, packed in report.entries.items():
                        self._store.write(key, packed)
                    kept |= bool(report.entries.keys() - computed.keys())
                    computed |= report.entries
                    if progress := report.progress:
                        if isinstance(progress.so_far, LossCurve) and len(progress.so_far.trained) > steps:
                            kept, steps = True, len(progress.so_far.trained)
                        seen.append((time.monotonic(), progress.fraction or 0))
                        yield progress
            if report.problem:
                raise InputError(report.problem)
            if report.results:
                result: Result = report.results[0]
                return result
            if not kept and length >= LONGEST_SLICE_SECONDS:
                raise InputError("A whole slice of GPU time gave nothing that could be kept. Try a smaller job.")
            length = _next_slice(seen) if kept else LONGEST_SLICE_SECONDS

    def _reports(self, call: _Call, seconds: int) -> Generator[_Report, None, None]:
        reports = self._on_gpu(pickle.dumps(call), seconds)
        try:
            yield from map(pickle.loads, reports)
        except Exception as error:
            if not str(title := getattr(error, "title", "")).startswith("ZeroGPU"):
                raise
            said = html.unescape(re.sub("<[^>]*>", "", str(getattr(error, "message", ""))))
            if "quota" in title:
                said += " Each visitor has a few GPU minutes a day, and more when signed in to Hugging Face."
            if call.pause_after:
                said += " What was measured is kept, and stored results are free."
            raise Busy(f"{title}: {said}") from error
        finally:
            # Closing waits for the worker to stop, and when a tab is closed this runs on the server's event loop.
            threading.Thread(target=reports.close, daemon=True).start()

    def _spare_seconds(self) -> float:
        return SPARE_SECONDS + SECONDS_FOR_A_GIB * sum(slot.size for slot in self._shelf.slots.values()) / GIB

    def _in_worker(self, call: _Call) -> Generator[_Report, None, None]:
        model, store, started = (
            self._shelf.slots[call.model].check_loaded(),
            TravellingStore(call.known),
            time.monotonic(),
        )
        # Capturing a graph would cost a visitor more than it saves in one answer.
        model.graphs.capture = None
        if call.pause_after is None and call.model not in self._warm:
            finish(exercise(model))
            self._warm.add(call.model)
        reported = -math.inf
        with closing(explaining_memory(_started(call.experiment, Lab(model, store)))) as job:
            while call.pause_after is None or time.monotonic() - started < call.pause_after:
                try:
                    progress = next(job)
                except StopIteration as done:
                    yield _Report(store.take_new(), results=(done.value,))
                    return
                except InputError as error:
                    yield _Report(store.take_new(), problem=str(error))
                    return
                if time.monotonic() - reported >= TURN_SECONDS:
                    reported = time.monotonic()
                    yield _Report(store.take_new(), progress)
        yield _Report(store.take_new())


def _started(experiment: Experiment[Result], lab: Lab) -> Job[Result]:
    """An experiment may do work before it returns its generator. This leaves that to the first turn."""
    return (yield from experiment(lab))


def comparison_seconds(request: Request, layers: int) -> float:
    """An allowance, not a measurement: a millisecond for each call of a block, and three characters to a token."""
    setting, tokens = request.setting, len(request.prompt) / 3 + request.max_new_tokens
    # Either prefill may turn out to be the exact one, for the answer and again for the score.
    band_calls = (2 + request.time_exact) * tokens * (setting.source - setting.destination)
    return min(2 + (2 * request.max_new_tokens * layers + band_calls) / 1000, 2 * LONGEST_SLICE_SECONDS)


def _next_slice(seen: list[tuple[float, float]]) -> float:
    """As long as the rest would take at the pace of this slice's second half, from its times and fractions."""
    (then, before), (now, after) = seen[len(seen) // 2], seen[-1]
    rest = (1 - after) * (now - then) / (after - before) if after > before else math.inf
    return min(max(1.3 * rest, FIRST_SLICE_SECONDS / 3), LONGEST_SLICE_SECONDS)
