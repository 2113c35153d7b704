"""The strength curve and the plot of token deltas."""

import plotly.graph_objects as go

from recirc_core.storage.schemas import Score, Sweep
from recirc_core.ui.plots.figures import (
    BETTER,
    LINE,
    MARK,
    SMALLEST_PERCENT_SCALE,
    WORSE,
    blank_figure,
    describe_cell,
    literal,
    sweep_title,
)

FULL_COLOUR_NATS = 0.5


def strength_plot(measured: Sweep) -> go.Figure:
    cells = sorted(measured.cells, key=lambda cell: cell.alpha)
    banded = [(0.0, (0.0, 0.0))] + [(cell.alpha, cell.interval_percent) for cell in cells if cell.interval_percent]
    edge = [(alpha, low) for alpha, (low, _) in banded] + [(alpha, high) for alpha, (_, high) in reversed(banded)]
    figure = blank_figure(
        go.Scatter(
            x=[alpha for alpha, _ in edge],
            y=[change for _, change in edge],
            name="95% interval",
            mode="none",
            fill="toself",
            fillcolor=LINE,
            hoverinfo="skip",
        ),
        go.Scatter(
            x=[cell.alpha for cell in cells],
            y=[cell.change_percent for cell in cells],
            name="measured (hollow if within noise)",
            mode="lines+markers",
            line_color=MARK,
            marker={
                "size": 12,
                "line_width": 2,
                "color": [BETTER if cell.change_percent < 0 else WORSE for cell in cells],
                "symbol": ["circle" if cell.beyond_noise else "circle-open" for cell in cells],
            },
            hoverinfo="text",
            text=[f"strength {cell.alpha:g}<br>{describe_cell(cell)}" for cell in cells],
        ),
    )
    reach = 1.1 * max(
        SMALLEST_PERCENT_SCALE, *(abs(change) for _, change in edge), *(abs(c.change_percent) for c in cells)
    )
    return figure.update_layout(
        title=sweep_title(f"{cells[0].source}→{cells[0].destination} at each strength", measured),
        height=380,
        hovermode="x",
        xaxis_title="Strength",
        yaxis={"title": "Change in perplexity (%)", "range": [-min(reach, 100), reach], "zeroline": True},
        legend={"orientation": "h", "y": 0, "yanchor": "bottom"},
    )


def token_deltas(score: Score) -> go.Figure:
    shown = {position: token for position, token in enumerate(score.tokens, 1) if token.role != "template"}
    figure = blank_figure(
        go.Bar(
            x=list(shown),
            y=[round(token.delta, 4) for token in shown.values()],
            marker={"color": [BETTER if token.delta < 0 else WORSE for token in shown.values()], "line_width": 0},
            hoverinfo="text",
            hovertext=[f"“{literal(token.text)}” {token.delta:+.3f} nats" for token in shown.values()],
        )
    )
    if answer := [position for position, token in shown.items() if token.role == "answer"]:
        figure.add_vrect(answer[0] - 0.5, answer[-1] + 0.5, fillcolor=LINE, opacity=0.4, line_width=0, layer="below")
        label = "plain answer: descriptive only"
        figure.add_annotation(text=label, x=answer[-1], xanchor="right", y=1, yref="paper", showarrow=False)
    reach = 1.1 * max([FULL_COLOUR_NATS] + [abs(token.delta) for token in shown.values()])
    return figure.update_layout(
        height=220,
        margin_t=10,
        hovermode="x",
        bargap=0.15 if len(shown) < 300 else 0,
        xaxis={"title": "Position of the token", "showgrid": False},
        yaxis={"title": "Change in surprise (nats)", "range": [-reach, reach], "zeroline": True},
    )
