"""The results of the Python interface.

Each prints as its command does, draws itself in a notebook, and gives a table and a figure.
"""

import html
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import pandas as pd
import plotly.graph_objects as go

from recirc_core.present import tables
from recirc_core.present.plots import curves, figures, heatmap
from recirc_core.present.plots.answer_map import answer_map_figure
from recirc_core.present.summaries.answer_maps import answer_map_summary, answer_map_table
from recirc_core.present.summaries.maps import sweep_summary
from recirc_core.present.summaries.runs import run_summary
from recirc_core.present.summaries.scores import score_summary
from recirc_core.present.summary import Bars, Summary
from recirc_core.results.answer_maps import AnswerMap
from recirc_core.results.maps import Sweep
from recirc_core.results.runs import Run
from recirc_core.results.scores import Score

RecordType = TypeVar("RecordType", AnswerMap, Run, Score, Sweep)
_DEFAULT_FIGURE_HEIGHT = 300
_FRAME_MARGIN = 30


class _Result(ABC, Generic[RecordType]):
    """A wrapper around a record. The record's fields can be read as attributes of the wrapper.

    A record is the plain data of a result, as `recirc_core.results` defines it.
    """

    def __init__(self, record: RecordType) -> None:
        self._record: RecordType = record

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Unpickling asks for such names before there is a record.
            raise AttributeError(name)
        return getattr(self._record, name)

    def __repr__(self) -> str:
        summary: Summary = self._summary()
        return "\n".join([str(summary), *summary.warnings])

    def _repr_html_(self) -> str:
        return _notebook_html(repr(self), self.plot())

    @abstractmethod
    def _summary(self) -> Summary:
        """Put the record into the words that its command prints."""

    @abstractmethod
    def plot(self) -> go.Figure:
        """Draw the record."""


class ScoreResult(_Result[Score]):
    """The change in perplexity that one setting makes on a text."""

    @property
    def change_percent(self) -> float | None:
        """The change in perplexity, in percent. A negative one is better."""
        change = self._record.change
        return change.change_percent if change else None

    @property
    def interval_percent(self) -> tuple[float, float] | None:
        """The change's 95% interval, or None for a text that is too short to judge."""
        change = self._record.change
        return change.interval_percent if change else None

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each token."""
        return tables.token_table(self._record)

    def plot(self) -> go.Figure:
        """Draw the change in each token's loss."""
        return curves.token_deltas(self._record)

    def _summary(self) -> Summary:
        return score_summary(self._record)


class SweepResult(_Result[Sweep]):
    """The change in perplexity, or its slope, for every pair of layers."""

    def __init__(self, record: Sweep, layers: int) -> None:
        super().__init__(record)
        self._layers = layers

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each pair of layers."""
        return tables.cell_table(self._record).reset_index(drop=True)

    def plot(self) -> go.Figure:
        """Draw the map of sources and destinations."""
        figure = heatmap.layer_map(self._layers, self._record)
        return heatmap.standalone(figure, self._layers)

    def _summary(self) -> Summary:
        return sweep_summary(self._record)


class AnswerMapResult(_Result[AnswerMap]):
    """What every loop does to one answer."""

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each pair of layers."""
        return answer_map_table(self._record)

    def plot(self) -> go.Figure:
        """Draw the map of sources and destinations."""
        return answer_map_figure(self._record)

    def _summary(self) -> Summary:
        return answer_map_summary(self._record)


class RunResult(_Result[Run]):
    """The plain and the recirculated answer to one prompt."""

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each token of the prompt and of the plain answer."""
        return tables.token_table(self._record.score)

    def plot(self) -> go.Figure:
        """Draw the change in each token's loss."""
        return curves.token_deltas(self._record.score)

    def _summary(self) -> Summary:
        return run_summary(self._record)


class RunResults(list[RunResult]):
    """A run for each of several prompts."""

    def __repr__(self) -> str:
        differing = sum(run.answers.parting is not None for run in self)
        return (
            f"The answers differ for {differing} of {len(self)} prompts. "
            "A different answer is not always better."
        )

    def _repr_html_(self) -> str:
        return _notebook_html(repr(self), self.plot())

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each prompt."""
        return tables.run_table([run._record for run in self])

    def plot(self) -> go.Figure:
        """Draw a bar for the change in perplexity on each prompt."""
        changes = {}
        for number, run in enumerate(self):
            if run.score.change:
                changes[str(number)] = run.score.change
        if not changes:
            return go.Figure()
        return figures.bar_chart(Bars.of("The change on each prompt", "Prompt", changes))


def _notebook_html(words: str, figure: go.Figure) -> str:
    """Return what a notebook shows for a result: its words, and its figure below them."""
    # The figure's colours are made for a white ground, whatever the notebook's theme.
    figure.update_layout(paper_bgcolor="white", plot_bgcolor="white")
    page = figure.to_html(include_plotlyjs="cdn", config={"displayModeBar": False})
    height = (figure.layout.height or _DEFAULT_FIGURE_HEIGHT) + _FRAME_MARGIN
    # The figure has a frame of its own, since a notebook runs the scripts of an output without
    # waiting for plotly.js to arrive.
    return (
        f'<pre style="white-space: pre-wrap; word-break: normal">{html.escape(words)}</pre>'
        f'<iframe srcdoc="{html.escape(page)}" width="100%" height="{height}" style="border: 0">'
        "</iframe>"
    )
