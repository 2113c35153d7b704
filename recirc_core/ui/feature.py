"""A feature of the page is declared once, as a `Feature` at the top level of a file in features/.

Its button, progress, Stop, place in History, downloads and report follow from that declaration.
docs/examples/most_helped.py is a whole one.

History is the list of results that a visitor's browser keeps, and an `Entry` is one result with its
label. A panel is where a feature's job and result are shown. A slot is a place for HTML that the
server redraws as the controls change.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

from recirc_core.errors import InputError
from recirc_core.results.history import Entry
from recirc_core.serving.catalog import Catalog
from recirc_core.ui.components.form import Form
from recirc_core.ui.controls import ControlValues
from recirc_core.ui.plan import JobRequest, Plan

_FEATURES_PACKAGE = "recirc_core.ui.features"

# The tabs of the page. Compare has two columns.
Area = Literal["Compare: prompt", "Compare: map", "Look inside", "Chat", "Judge", "Lab"]
# A download is a function from a result to a file's name and content.
Download = Callable[[Any], tuple[str, str]]
# New properties for Gradio's components, by the name of the component.
Updates = dict[str, dict[str, Any]]


class Section(NamedTuple):
    """Some controls, buttons and panels, and where on the page they go."""

    area: Area
    lay_out: Callable[[Form], None]
    subtab: str = ""  # Sections that name the same subtab share it.
    position: int = 100  # Within an area, lower numbers come first.


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How the browser treats a feature's jobs and results. The defaults suit most features.

    Attributes:
        replaces_running: A new job takes over from one that is still running in the same panel.
        resumable: A stopped job goes on from where it was. Otherwise it has to start again.
        keeps_partial: An unfinished result is worth a place in History.
        resumes_from_partial: To go on, the job needs that result, as `JobRequest.so_far`.
        keeps_checkpoints: A stopped job's work stays in its training folder until the visitor
            dismisses it, and the visitor may end the job with what it has.
        appends: Each job adds a part to the result on show, as a turn does to a conversation.
            An unfinished result is that part alone.
        stored_name: What the panel calls the result that `Feature.stored` gives.
        returns_to_stored: The panel has a button that goes back to that stored result.
        variant_control: The name of a control. The panel keeps one result for each of its values.
        settings_control: The name of a control that holds further settings. If they name a
            visitor's mixer, the browser uploads it for the job.
        script: A file in assets/scripts/features, for behaviour that no trait describes.
    """

    replaces_running: bool = False
    resumable: bool = True
    keeps_partial: bool = False
    resumes_from_partial: bool = False
    keeps_checkpoints: bool = False
    appends: bool = False
    stored_name: str = ""
    returns_to_stored: bool = False
    variant_control: str = ""
    settings_control: str = ""
    script: str = ""


@dataclass(frozen=True, kw_only=True)
class Feature:
    """One kind of job on the page, with its controls and its result.

    Attributes:
        kind: The name of its button and panel. History stores it, so it must never change.
        title: What a job is called until its plan has labelled it.
        plan: Reads the controls and returns the job, or raises an `InputError`.
        result: The record that the job returns, or None if there is nothing to show. Visitors
            store it, so a field that is added later needs a default.
        view: Jinja text that draws `result`, and opens with one plain sentence. It escapes every
            value. It can use `entry`, the globals of present/templates.py, and the macros `chart`,
            `lead`, `message`, `set_button` and `warnings` of page.html.
        sections: Its part of the page's layout.
        downloads: The files that can be saved from a result, by the label of the button.

    A feature may also have these:
        details: Jinja text like `view`, for what stands one click below: intervals, controls
            and how it was measured.
        traits: How the browser treats it.
        partial_result: The record of an unfinished result, if that is not `result`.
        large_controls: The pasted texts and uploads that it reads. No other job is sent them.
        view_values: Gives further variables to the view.
        may_download: Says whether a result may be saved yet.
        stored: Gives a ready-made result, to show until the visitor has run a job.
        slots: Gives the HTML of its slots, by name, whenever the controls change.
        updates: Gives new properties to its components, whenever the controls change.
        calls: Functions that its script can ask for. server/routes.py makes each a route.
    """

    kind: str
    title: str
    plan: Callable[[ControlValues, JobRequest], Plan]
    result: Any
    view: str = ""
    sections: Sequence[Section] = ()
    downloads: Mapping[str, Download] = field(default_factory=dict)

    details: str = ""
    traits: Traits = Traits()
    partial_result: Any = None
    large_controls: Sequence[str] = ()
    view_values: Callable[[Catalog, Entry, Any], dict[str, Any]] | None = None
    may_download: Callable[[Entry, Any], bool] | None = None
    stored: Callable[[ControlValues], Entry | None] | None = None
    slots: Callable[[ControlValues], dict[str, str]] | None = None
    updates: Callable[[ControlValues], Updates] | None = None
    calls: Sequence[Callable[..., object]] = ()


def json_download(name: str) -> dict[str, Download]:
    """Offer the whole result as the file `name`.json."""
    return {"Result (JSON)": lambda result: (f"{name}.json", result.model_dump_json())}


@cache
def all_features() -> dict[str, Feature]:
    """Import every file in features/, and return the features that they declare, by kind."""
    package = importlib.import_module(_FEATURES_PACKAGE)
    features: dict[str, Feature] = {}
    for file in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{_FEATURES_PACKAGE}.{file.name}")
        for value in vars(module).values():
            if not isinstance(value, Feature):
                continue
            if features.setdefault(value.kind, value) is not value:
                raise ValueError(f"Two features have the kind {value.kind!r}.")
    return features


def feature_of(entry: Entry) -> Feature:
    """Return the feature that can read an entry's result."""
    feature = all_features().get(entry.kind)
    if feature is None or feature.result is None:
        raise InputError(
            f"This result is of a kind that this release doesn't know: {entry.kind[:40]!r}. "
            "Please upgrade."
        )
    return feature


def all_large_controls() -> list[str]:
    """List the controls that are too large to send with every job, or to keep with a result."""
    names = {name for feature in all_features().values() for name in feature.large_controls}
    return sorted(names)
