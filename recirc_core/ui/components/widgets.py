"""The few components that Gradio lacks."""

import base64
from collections.abc import Callable
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from recirc_core.errors import InputError
from recirc_core.paths import bundled
from recirc_core.ui.components import views

PLOTLY_ROUTE = "recirc/plotly.min.js"
Values = dict[Any, Any]  # by component: what an event was given, or what it changes

LATER: dict[str, Any] = {"render": False, "interactive": True}  # for an input that a tab will place
# For events that only draw: they skip the queue, and stay out of the API's list.
INSTANT: dict[str, Any] = {
    "queue": False,
    "show_progress": "hidden",
    "api_visibility": "private",
    "trigger_mode": "always_last",
}


def script(name: str) -> str:
    return (bundled("assets") / "scripts" / f"{name}.js").read_text(encoding="utf-8")


def html(value: str = "", js_on_load: str | None = None, **options: Any) -> gr.HTML:
    return gr.HTML(value, js_on_load=js_on_load, apply_default_css=False, **options)


def chart(figure: go.Figure | None = None, **options: Any) -> gr.HTML:
    """A Plotly chart that is redrawn in place and reports clicks. gr.Plot does neither."""
    return html(
        drawing(figure),
        html_template="",
        head=f'<script src="{PLOTLY_ROUTE}"></script>',
        js_on_load=script("chart"),
        **options,
    )


def drawing(figure: go.Figure | None) -> str:
    """A chart's value."""
    return figure.to_json() if figure else ""


def download(label: str, make: Callable[[Any], tuple[str, str | bytes]], session: gr.State, status: gr.HTML) -> None:
    """A button that saves a file name and its content from within the browser, so that the server writes no file."""
    payload = gr.JSON(visible=False)

    def prepare(state: Any) -> Values:
        try:
            name, content = make(state)
            return {
                payload: [name, base64.b64encode(content.encode() if isinstance(content, str) else content).decode()]
            }
        except InputError as error:
            return {payload: None, status: views.problem(str(error))}

    prepared = gr.Button(label, size="md", min_width=130).click(prepare, session, [payload, status], **INSTANT)
    prepared.then(None, payload, payload, js=script("download"))


def budget_picker(label: str, choices: list[int], value: int, info: str) -> gr.Dropdown:
    return gr.Dropdown(
        [(f"{count:,} tokens", count) for count in choices], value=value, label=label, info=info, filterable=False
    )
