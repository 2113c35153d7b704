"""Places in the page that the scripts fill, and a few kinds of input."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gradio as gr

from recirc_core.present.templates import render

menu = partial(gr.Dropdown, filterable=False)
text_area = partial(gr.Textbox, autoscroll=False)


def html(macro: str, *arguments: object, **options: Any) -> gr.HTML:
    """Add a macro's HTML, which is drawn once. The `options` are Gradio's."""
    return gr.HTML(render(macro, *arguments), js_on_load=None, apply_default_css=False, **options)


def intro(question: str, text: str) -> gr.HTML:
    """Add the words that a tab opens with: the question that it answers, and how."""
    return html("page.intro", question, text)


def slot(name: str) -> gr.HTML:
    """Add a place for HTML that follows the controls, which a feature's `slots` fills."""
    return html("shell.slot", name)


def panel(kind: str) -> gr.HTML:
    """Add the place where a feature's job and result are shown."""
    return html("shell.panel", kind)


def token_count_menu(label: str, counts: Sequence[int], value: int, info: str) -> gr.Dropdown:
    choices = [(f"{count:,} tokens", count) for count in counts]
    return menu(choices, value=value, label=label, info=info)
