"""The page's tabs. They are empty frames, which the features' sections fill."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import gradio as gr

from recirc_core.ui.components.form import Form
from recirc_core.ui.feature import Area, Section, all_features


def lay_out_tabs(form: Form) -> None:
    lay_outs = {
        "Compare": partial(_compare_tab, form),
        "Look inside": partial(_inside_tab, form),
        "Chat": partial(_fill, form, "Chat", subtab_group="chat_tab"),
        "Judge": partial(_fill, form, "Judge", subtab_group="judge_tab"),
        "Lab": partial(_fill, form, "Lab", subtab_group="lab_tab"),
    }
    form.tabs("tab", lay_outs)


def _compare_tab(form: Form) -> None:
    with gr.Row(elem_id="first-screen"):
        with gr.Column(scale=7, min_width=300, elem_id="prompt-column"):
            _fill(form, "Compare: prompt", subtab_group="prompt_tab")
        with gr.Column(scale=6, min_width=300, elem_id="map-column"):
            _fill(form, "Compare: map", subtab_group="map_tab")


def _inside_tab(form: Form) -> None:
    with gr.Column(elem_id="inside"):
        _fill(form, "Look inside", subtab_group="inside_tab")


def _fill(form: Form, area: Area, subtab_group: str) -> None:
    """Lay out an area's sections: first those that are in no subtab, and then any subtabs."""
    by_subtab = defaultdict(list)
    for section in _sections_in(area):
        by_subtab[section.subtab].append(section)

    _lay_out(form, by_subtab.pop("", []))
    if by_subtab:
        subtabs = {name: partial(_lay_out, form, sections) for name, sections in by_subtab.items()}
        form.tabs(subtab_group, subtabs)


def _sections_in(area: Area) -> list[Section]:
    sections = []
    for feature in all_features().values():
        sections += [section for section in feature.sections if section.area == area]
    return sorted(sections, key=lambda section: section.position)


def _lay_out(form: Form, sections: Iterable[Section]) -> None:
    for section in sections:
        section.lay_out(form)
