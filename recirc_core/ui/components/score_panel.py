"""A score on the page: its verdict, the coloured text, a clicked token's likeliest alternatives, and the plot."""

from collections.abc import Callable

import gradio as gr

from recirc_core.errors import InputError
from recirc_core.storage import Score, csv_export
from recirc_core.ui.components.session import Session
from recirc_core.ui.components.views import render
from recirc_core.ui.components.widgets import INSTANT, Values, chart, drawing, html, script
from recirc_core.ui.plots.curves import token_deltas


class ScorePanel:
    def __init__(self, name: str, session: gr.State, current: Callable[[Session], Score | None]) -> None:
        self.summary = html(elem_id=f"{name}-summary")
        with gr.Row():
            self.tokens = html(elem_id=name, js_on_load=script("tokens"))
            self.alternatives = html(elem_id=f"{name}-rivals")
        self.plot = chart(elem_id=f"{name}-plot")
        self.strengths = html(elem_id=f"{name}-strengths")
        self.outputs = [self.summary, self.tokens, self.alternatives, self.plot, self.strengths]

        def inspect(state: Session, event: gr.EventData) -> str:
            score, index = current(state), getattr(event, "index", -1)
            known = score is not None and isinstance(index, int) and 0 <= index < len(score.tokens)
            return render("score.alternatives", score.tokens[index] if score and known else None)

        self.tokens.select(inspect, session, self.alternatives, **INSTANT)

    def showing(self, score: Score | None) -> Values:
        if score is None:
            return dict.fromkeys(self.outputs, "")
        macros = {self.summary: "score.summary", self.tokens: "score.tokens", self.strengths: "mixer.strengths"}
        shown = {component: render(macro, score) for component, macro in macros.items()}
        return shown | {self.alternatives: render("score.alternatives", None), self.plot: drawing(token_deltas(score))}


def tokens_csv(score: Score | None) -> tuple[str, str]:
    if score is None:
        raise InputError("Score a text first.")
    return "tokens.csv", csv_export.to_csv(csv_export.token_table(score))
