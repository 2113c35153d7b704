"""Results as one HTML file that needs no server and no network."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from recirc_core.paths import bundled
from recirc_core.present.labels import view_label
from recirc_core.present.templates import render
from recirc_core.results.history import Entry
from recirc_core.results.measured import Measured

PLOTLY = Path(str(files("plotly"))) / "package_data" / "plotly.min.js"
RESULT_STYLES = ("results.css", "answers.css", "maps.css")


def styles(*names: str) -> str:
    """Join these style sheets from the assets."""
    return "".join((bundled("assets") / name).read_text(encoding="utf-8") for name in names)


def report(parts: Sequence[str]) -> str:
    """Join results that are drawn already into a document, with its styles and scripts."""
    plotly = PLOTLY.read_text(encoding="utf-8")
    chart = (bundled("assets") / "scripts" / "chart.js").read_text(encoding="utf-8")
    return render("report.document", parts, styles(*RESULT_STYLES), plotly, chart)


def report_of_views(results: Mapping[str, Measured], text: str) -> str:
    """Make a report of the views of the tab Look inside. `results` is by kind, such as "lens"."""
    parts = []
    for kind, result in results.items():
        label = view_label(kind, result.provenance.model, result.setting, text)
        entry = Entry(id=kind, kind=kind, label=label, result="")
        body = Markup(render(f"inside.{kind}", result))
        details = Markup(render("inside.details", kind, result))
        parts.append(render("entry.labelled", entry, [], body, details))
    return report(parts)
