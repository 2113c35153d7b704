"""HTML from the Jinja macros in assets/templates, which escape every value that they are given.

A line that holds only a `{% ... %}` tag or a comment leaves nothing in the output. Any other line
break is white space, which shows between inline elements and in `pre-wrap` text, so the templates
trim it there with a minus sign, as in `{{- ... -}}`.
"""

import math
from pathlib import PurePath

import jinja2
from markupsafe import Markup

from recirc_core.data.conversations import transcript_in
from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.data.senses import bundled_words
from recirc_core.paths import bundled
from recirc_core.present import (
    answer_maps,
    differences,
    findings,
    inside,
    judging,
    leads,
    loop_grid,
    sentences,
    spans,
)
from recirc_core.present.answer_html import Annotator, answer_html
from recirc_core.present.control_values import (
    beta_as_typed,
    loop_in_view,
    values_of_request,
    values_of_setting,
)
from recirc_core.present.glossary import explained
from recirc_core.present.plots import curves, heatmap, meter, summaries, training
from recirc_core.present.plots.figures import visible
from recirc_core.present.plots.lens import lens_grid
from recirc_core.present.plots.odds import odds_plot
from recirc_core.present.plots.ripple import ripple_bars
from recirc_core.present.summaries import tuning
from recirc_core.present.summary import PAPER
from recirc_core.results.requests import MAX_ANSWER_TOKENS
from recirc_core.settings import loops_of
from recirc_core.strings import count_of


def render(macro: str, *arguments: object, **options: object) -> str:
    """Return a macro's HTML. "result.timing" names the macro `timing` in result.html."""
    file, name = macro.split(".")
    macros = ENVIRONMENT.get_template(f"{file}.html").module
    html = getattr(macros, name)(*arguments, **options)
    return str(html).strip()


def problem(text: str) -> str:
    """Return the HTML of a message that says what went wrong."""
    return render("page.message", text, "problem")


def _call_macro(macro: str, *arguments: object) -> Markup:
    """Let a template call a macro whose name it learns only from a result."""
    return Markup(render(macro, *arguments))


def _thousands(number: int) -> str:
    return f"{number:,}"


def _ending(text: str, characters: int) -> str:
    """Keep this many of a text's last characters, after an ellipsis if it was longer."""
    if len(text) <= characters:
        return text
    return "…" + text[-characters:]


def _short_name(model: str) -> str:
    """Leave out the owner or the folders before a model's name."""
    return PurePath(model).name or model


def _show_line_ends(text: str) -> str:
    """Put a sign before each line break, so that such a token has something to colour and click."""
    return text.replace("\n", "↵\n")


# Every template can use these names. A macro of the same name would hide one in its own file.
_GLOBALS = {
    # Wording
    "answer_maps": answer_maps,
    "count_of": count_of,
    "findings": findings,
    "inside_sentences": inside,
    "judging": judging,
    "leads": leads,
    "sentences": sentences,
    "tuning_sentences": tuning,
    # Answers
    "Annotator": Annotator,
    "answer_html": answer_html,
    "differences": differences,
    "longest_answer": MAX_ANSWER_TOKENS,
    # Plots
    "curves": curves,
    "heatmap": heatmap,
    "lens_grid": lens_grid,
    "loop_grid": loop_grid,
    "meter_plots": meter,
    "odds_plot": odds_plot,
    "ripple_bars": ripple_bars,
    "summaries": summaries,
    "training": training,
    # Settings, and the values that a button gives to the page's controls
    "beta_as_typed": beta_as_typed,
    "loop_in_view": loop_in_view,
    "loops_of": loops_of,
    "values_of_request": values_of_request,
    "values_of_setting": values_of_setting,
    # Bundled material
    "bundled_words": bundled_words,
    "held_out_passages": HELD_OUT_PASSAGES.name,
    "paper": PAPER,
    # Other helpers
    "exp": math.exp,
    "macro": _call_macro,
    "spans": spans,
    "transcript_in": transcript_in,
}
_FILTERS = {
    "ending": _ending,
    "explained": explained,
    "short_name": _short_name,
    "show_line_ends": _show_line_ends,
    "thousands": _thousands,
    "visible": visible,
}

ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(bundled("assets") / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.globals.update(_GLOBALS)
ENVIRONMENT.filters.update(_FILTERS)
