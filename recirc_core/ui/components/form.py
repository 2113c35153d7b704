"""The page's controls and buttons by name.

Their values live in the browser, in assets/scripts/controls.js. Gradio only draws them.

A `kind` names a feature and its job, such as "compare".
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import gradio as gr

from recirc_core.serving.catalog import Catalog
from recirc_core.ui.components.widgets import slot
from recirc_core.ui.controls import ControlValues

Control = TypeVar("Control", bound=gr.components.Component)

# An event with these options shows no spinner, is no endpoint, and may overlap with itself.
QUIET_EVENT: dict[str, Any] = {
    "show_progress": "hidden",
    "api_visibility": "private",
    "trigger_mode": "multiple",
}


class Preview(NamedTuple):
    """HTML that shows how large inputs were read. It is empty while all its `sources` are."""

    draw: Callable[[ControlValues], str]
    sources: Sequence[str]
    options: Sequence[str]  # the other controls that `draw` reads


class Form:
    """Collects the controls as the page is laid out, and then connects them to the scripts.

    A control's name is its element's id, and its key in stored results, so it must never change.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.menus: dict[str, Sequence[object]] = {}  # the values on offer, by control
        self.previews: dict[str, Preview] = {}
        self.buttons: dict[str, gr.Button] = {}
        # For each kind of job, this says which tab of each tab group shows its button.
        self.tabs_of_kind: dict[str, dict[str, str]] = {}

        self._controls: dict[str, Any] = {}
        self._defaults: dict[str, object] = {}
        self._names_in_sentences: dict[str, str] = {}
        self._number_steps: dict[str, float] = {}
        self._drafts: list[str] = []
        self._undoable: list[str] = []
        self._shortcut_menus: dict[str, gr.Dropdown] = {}
        self._folds: dict[str, gr.Accordion] = {}
        self._tab_groups: dict[str, gr.Tabs] = {}
        self._tabs: dict[str, list[gr.Tab]] = {}
        self._current_tabs: dict[str, str] = {}  # those that are being laid out, by group
        self._jobs_of_buttons: dict[str, tuple[str, dict[str, bool]]] = {}  # by element id
        self._start_events: list[tuple[Any, str]] = []  # each with the script that it runs

    def add(
        self,
        name: str,
        control: Control,
        *,
        called: str = "",
        is_draft: bool = True,
        offers_undo: bool = False,
        checks_choice: bool = True,
    ) -> Control:
        """Name a Gradio component, so that the browser keeps its value and jobs can read it.

        Args:
            called: What a sentence calls it, where its label in lower case won't do.
            is_draft: Whether a text box holds the visitor's words, which History's export keeps.
            offers_undo: Whether to offer Undo when a click elsewhere overwrites those words.
            checks_choice: Whether a menu's value must be among the choices that it has now. Turn it
                off if the choices change, and check the value where it is looked up.
        """
        control.elem_id = name
        control.interactive = True
        self._controls[name] = control
        self._defaults[name] = control.value
        self._names_in_sentences[name] = called or str(control.label).lower()
        if checks_choice and hasattr(control, "choices"):
            self.menus[name] = [value for _, value in control.choices]
        if is_draft and isinstance(control, gr.Textbox):
            self._drafts.append(name)
        if offers_undo:
            self._undoable.append(name)
        return control

    def number(self, name: str, value: float, step: float = 1, **options: Any) -> None:
        """Add a box for a number, which the arrow keys change by `step`.

        A step of 1 marks a whole number, in which a comma groups digits. The box is a text box,
        since a browser's number field drops a decimal comma and reads 0,7 as 7.
        """
        box = gr.Textbox(f"{value:g}", max_lines=1, elem_classes="number", **options)
        self.add(name, box, is_draft=False)
        self._defaults[name] = value
        self._number_steps[name] = step

    def shortcut_menu(self, name: str, menu: gr.Dropdown) -> None:
        """Name a menu that no job reads. Each choice sets other controls, given as JSON."""
        menu.elem_id = name
        self._shortcut_menus[name] = menu

    def preview(self, name: str, preview: Preview) -> None:
        """Add a slot that shows a preview, and is drawn again when its controls change."""
        self.previews[name] = preview
        slot(f"{name}-preview")

    def fold(self, name: str, label: str) -> gr.Accordion:
        """Return a context for controls that are one click away. Once opened, it stays open."""
        element_id = f"{name}-fold"
        self._folds[element_id] = gr.Accordion(
            label, open=False, elem_id=element_id, elem_classes="controls-fold"
        )
        return self._folds[element_id]

    def tabs(self, group: str, lay_outs: Mapping[str, Callable[[], None]]) -> None:
        """Add a row of tabs, one for each label. The open label is kept as the control `group`."""
        self._tabs[group] = []
        self._defaults[group] = next(iter(lay_outs))
        with gr.Tabs(elem_id=group) as self._tab_groups[group]:
            for label, lay_out in lay_outs.items():
                self._current_tabs[group] = label
                with gr.Tab(label, id=label) as tab:
                    lay_out()
                self._tabs[group].append(tab)
        del self._current_tabs[group]

    def start_button(
        self,
        kind: str,
        label: str,
        variant: Literal["primary", "secondary"] = "primary",
        flag: str = "",
        **options: Any,
    ) -> None:
        """Add a button that starts a feature's job.

        A feature's second button needs a `flag`, which its plan finds by `controls.peek(flag)`.
        """
        name = flag or kind
        button = gr.Button(label, variant=variant, elem_id=f"start-{name}", **options)
        self.buttons[f"start_{name}"] = button
        self._note_first_tabs(kind)
        overrides = {flag: True} if flag else {}
        self._jobs_of_buttons[f"start-{name}"] = (kind, overrides)

    def start_on(self, event: Any, kind: str) -> None:
        """Start a feature's job on a component's event, such as `box.submit`."""
        self._note_first_tabs(kind)
        self._start_events.append((event, f"() => recirc.start('{kind}')"))

    def _note_first_tabs(self, kind: str) -> None:
        """Note that a feature's jobs belong to the first tabs from which one can be started."""
        self.tabs_of_kind.setdefault(kind, dict(self._current_tabs))

    def started_by_script(self, kind: str) -> None:
        """Note that a feature's jobs belong to these tabs, wherever any button of its stands."""
        self.tabs_of_kind[kind] = dict(self._current_tabs)

    def describe(self) -> dict[str, Any]:
        """Return all that the scripts need to know of the controls. They keep it in `app`."""
        tab_menus = {group: [tab.id for tab in tabs] for group, tabs in self._tabs.items()}
        text_boxes = [
            name
            for name, control in self._controls.items()
            if isinstance(control, gr.Textbox) and name not in self._number_steps
        ]
        previews = {
            name: {"sources": preview.sources, "options": preview.options}
            for name, preview in self.previews.items()
        }
        return {
            "defaults": self._defaults,
            "labels": self._names_in_sentences,
            "textBoxes": text_boxes,
            "drafts": self._drafts,
            "undoable": self._undoable,
            "steps": self._number_steps,
            "menus": self.menus | tab_menus,
            "buttons": {name: button.value for name, button in self.buttons.items()},
            "jobsOfButtons": self._jobs_of_buttons,
            "folds": list(self._folds),
            "previews": previews,
        }

    def wire(self, bridge: gr.HTML) -> None:
        """Connect every component to the scripts, which redraw them through `bridge`.

        No event here reaches the server, so a click is answered at once however busy that is.
        The scripts hear text boxes, buttons and folds by themselves, since Gradio's time to open
        the page grows with its components times its events.
        """
        self._wire_controls()
        for event, script in self._start_events:
            _run_in_browser(event, script)
        for menu in self._shortcut_menus.values():
            _run_in_browser(menu.input, "(values) => recirc.set(JSON.parse(values))", inputs=menu)

        components = self._controls | self._shortcut_menus | self.buttons
        components |= self._tab_groups | self._folds
        script = f"() => recirc.updates({json.dumps(list(components))})"
        _run_in_browser(bridge.redraw, script, outputs=list(components.values()))

    def _wire_controls(self) -> None:
        for name, control in self._controls.items():
            if isinstance(control, gr.Textbox):
                continue  # main.js and number-boxes.js listen to these themselves.
            # A file reports some input only as a change.
            event = control.change if isinstance(control, gr.File) else control.input
            script = f"(value) => recirc.entered({{ {name}: value }})"
            _run_in_browser(event, script, inputs=control)
        for group, tabs in self._tabs.items():
            for tab in tabs:
                _run_in_browser(tab.select, f"() => recirc.entered({json.dumps({group: tab.id})})")


def _run_in_browser(event: Any, script: str, inputs: Any = None, outputs: Any = None) -> None:
    event(fn=None, inputs=inputs, outputs=outputs, js=script, **QUIET_EVENT)
