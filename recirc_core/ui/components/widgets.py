"""The few components that Gradio lacks."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from recirc_core.errors import InputError
from recirc_core.paths import bundled
from recirc_core.ui.components import views

PLOTLY_ROUTE = "recirc/plotly.min.js"
Values = dict[Any, Any]  # by component: what an event was given, or what it changes
Options = dict[str, Any]

LATER: Options = {"render": False, "interactive": True}  # for an input that a tab will place
TEXT_AREA: Options = LATER | {"autoscroll": False}
UNLISTED: Options = {"show_progress": "hidden", "api_visibility": "private"}
# For events that only draw, and so skip the queue.
INSTANT: Options = UNLISTED | {"queue": False, "trigger_mode": "always_last"}
menu = partial(gr.Dropdown, filterable=False)


def script(name: str) -> str:
    return (bundled("assets") / "scripts" / f"{name}.js").read_text(encoding="utf-8")


def html(value: str = "", js_on_load: str | None = None, **options: Any) -> gr.HTML:
    return gr.HTML(value, js_on_load=js_on_load, apply_default_css=False, **options)


def row(*inputs: Any, elem_id: str | None = None) -> None:
    with gr.Row(elem_id=elem_id):
        for each in inputs:
            each.render()


def chart(figure: go.Figure | None = None, **options: Any) -> gr.HTML:
    """A Plotly chart that is redrawn in place and reports clicks. gr.Plot does neither."""
    head = f'<script src="{PLOTLY_ROUTE}"></script>'
    return html(drawing(figure), script("chart"), html_template="", head=head, **options)


def drawing(figure: go.Figure | None) -> str:
    """A chart's value."""
    return figure.to_json() if figure else ""


def download(label: str, make: Callable[[Any], tuple[str, str | bytes]], session: gr.State, status: gr.HTML) -> None:
    """A button that saves a file name and its content from within the browser, so that the server writes no file."""
    payload = gr.JSON(visible=False)

    def prepare(state: Any) -> Values:
        try:
            name, content = make(state)
        except InputError as error:
            return {payload: None, status: views.problem(str(error))}
        return {payload: [name, base64.b64encode(content.encode() if isinstance(content, str) else content).decode()]}

    prepared = gr.Button(label, size="md", min_width=130).click(prepare, session, [payload, status], **INSTANT)
    prepared.then(None, payload, payload, js=script("download"))


def budget_picker(label: str, choices: list[int], value: int, info: str) -> gr.Dropdown:
    return menu([(f"{count:,} tokens", count) for count in choices], value=value, label=label, info=info)
