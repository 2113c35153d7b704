"""A score on the page: its verdict, the coloured text, a clicked token's likeliest rivals, and the plot."""

from collections.abc import Callable

import gradio as gr

from recirc_core.records import Score
from recirc_core.ui import plots
from recirc_core.ui.views import render
from recirc_core.ui.visit import Visit
from recirc_core.ui.widgets import INSTANT, Values, chart, drawing, html, script


class ScorePanel:
    def __init__(self, name: str, visit: gr.State, current: Callable[[Visit], Score | None]) -> None:
        self.summary = html(elem_id=f"{name}-summary")
        with gr.Row():
            self.tokens = html(elem_id=name, js_on_load=script("tokens"))
            self.rivals = html(elem_id=f"{name}-rivals")
        self.plot = chart(elem_id=f"{name}-plot")
        self.strengths = html(elem_id=f"{name}-strengths")
        self.outputs = [self.summary, self.tokens, self.rivals, self.plot, self.strengths]

        def inspect(state: Visit, event: gr.EventData) -> str:
            score, index = current(state), getattr(event, "index", -1)
            known = score is not None and isinstance(index, int) and 0 <= index < len(score.tokens)
            return render("score.rivals", score.tokens[index] if score and known else None)

        self.tokens.select(inspect, visit, self.rivals, **INSTANT)

    def showing(self, score: Score | None) -> Values:
        if score is None:
            return dict.fromkeys(self.outputs, "")
        return {
            self.summary: render("score.summary", score),
            self.tokens: render("score.tokens", score),
            self.rivals: render("score.rivals", None),
            self.plot: drawing(plots.token_deltas(score)),
            self.strengths: render("mixer.strengths", score),
        }
