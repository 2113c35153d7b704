"""An entry as HTML: its label, its feature's view, and its download buttons.

An entry is one result with its label, as the browser's History stores it.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from recirc_core.errors import InputError
from recirc_core.present.templates import ENVIRONMENT, problem, render
from recirc_core.results.history import Entry
from recirc_core.results.mixers import MixerCard
from recirc_core.results.requests import Request
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.config import server_config
from recirc_core.storage.links import to_link
from recirc_core.ui.feature import feature_of
from recirc_core.ui.results.entries import result_of

REPORT = "Report (HTML)"  # the download that every result has
_VIEW_IMPORTS = '{% from "page.html" import chart, lead, message, set_button, warnings %}'
_log = logging.getLogger(__name__)


def draw(catalog: Catalog, entry: Entry) -> str:
    """Return the HTML of an entry."""
    feature = feature_of(entry)
    result = result_of(entry)
    values = feature.view_values(catalog, entry, result) if feature.view_values else {}
    return draw_view(entry, result, _downloads_of(entry, result), **values)


def draw_view(entry: Entry, result: Any, downloads: Sequence[str] = (), **values: Any) -> str:
    """Draw a result that has been read already. `values` are the view's further variables."""
    feature = feature_of(entry)
    values |= {"entry": entry, "result": result}
    body = _compiled(feature.view).render(values).strip()
    if feature.traits.appends and not entry.finished:
        return body  # It is shown under the result that it will join, which has the label.
    details = _compiled(feature.details).render(values).strip()
    # The views have escaped every value.
    return render("entry.labelled", entry, downloads, Markup(body), Markup(details))


def entry_with_html(catalog: Catalog, entry: Entry) -> dict[str, Any]:
    """Return an entry and its HTML for the browser, which gets the entry even if drawing fails."""
    try:
        html = draw(catalog, entry)
    except Exception:
        _log.exception("A result could not be drawn")
        html = problem("This result could not be drawn. It is in History, and can be exported.")
    return {"entry": entry, "html": html}


def link_to(
    catalog: Catalog, model: str, request: Request, view: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return what the macro `result.link` shows: a link to a request, or why it can have none."""
    try:
        if isinstance(request.setting, MixerCard):
            # This refuses a mixer that the server lacks, since a link can't carry its weights.
            catalog.mixer(model, request.setting.digest)
        return {"page": server_config().space_page, "address": to_link(model, request, view)}
    except InputError as error:
        return {"problem": str(error)}


def chats(catalog: Catalog, entry: Entry) -> bool:
    """Say whether an entry's model is known to chat. Only such a one writes Markdown."""
    try:
        return catalog.info(entry.label.model).chats
    except InputError:
        return False


def _downloads_of(entry: Entry, result: Any) -> list[str]:
    """List the labels of an entry's download buttons. Only what History may keep has any."""
    feature = feature_of(entry)
    if result is None or not (entry.finished or feature.traits.keeps_partial):
        return []
    if feature.may_download and not feature.may_download(entry, result):
        return []
    return [*feature.downloads, REPORT]


@cache
def _compiled(view: str) -> jinja2.Template:
    return ENVIRONMENT.from_string(_VIEW_IMPORTS + view)
