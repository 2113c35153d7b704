"""One visitor's state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr

from recirc_core.experiments import PageEntry
from recirc_core.experiments.registry import Experiment
from recirc_core.experiments.train import TrainJob
from recirc_core.settings import Recirculation
from recirc_core.storage import Run, Score, Sweep, TrainedMixer


@dataclass
class CancelToken:
    """Lets a visitor stop one running job."""

    status: gr.HTML  # the line that shows its progress
    stopped: bool = False
    replaced: bool = False  # by a newer job, whose line it must leave alone
    resume: Callable[[], Iterator[dict[Any, Any]]] | None = None  # if it is paused


@dataclass
class Session:
    model: str
    run: Run | None = None
    heatmap: Sweep | None = None
    score: Score | None = None
    found: Recirculation | None = None
    curve: Sweep | None = None
    pinned: list[Run] = field(default_factory=list)
    mixers: list[TrainedMixer] = field(default_factory=list)  # their own
    train_job: tuple[TrainJob, TemporaryDirectory[str]] | None = None  # with the folder that it resumes from
    trained: TrainedMixer | None = None
    experiment: tuple[Experiment, PageEntry, Any] | None = None  # the last one, with its result
    # Once visitors have results of their own, the stored ones no longer replace them.
    owns_run: bool = False
    owns_heatmap: bool = False
    opened: bool = False  # not if the server has restarted under an open page
    long_jobs: list[object] = field(default_factory=list)
    tokens: dict[gr.HTML, CancelToken] = field(default_factory=dict)

    def stop(self) -> None:
        for token in list(self.tokens.values()):
            token.stopped = True
