"""HTML from the templates in assets/templates, which escape every value that they are given."""

from dataclasses import dataclass

import jinja2

from recirc_core.experiments import formatting
from recirc_core.paths import bundled
from recirc_core.records import count_of
from recirc_core.storage import Score
from recirc_core.ui.plots.curves import FULL_COLOUR_NATS


@dataclass(frozen=True)
class Span:
    """A token as it is shown. Tokens that share a character are shown as one."""

    index: int  # of the first of them
    text: str
    role: str
    delta: float
    unscored: bool = False

    @property
    def strength(self) -> float:
        return round(min(abs(self.delta) / FULL_COLOUR_NATS, 1), 2)


def spans(score: Score) -> list[Span]:
    shown, first = [], 0
    for index, token in enumerate(score.tokens):
        if token.before:
            shown.append(Span(index, token.before, "template", 0, unscored=True))
        if token.text or index == len(score.tokens) - 1:
            delta = sum(part.delta for part in score.tokens[first : index + 1])
            shown.append(Span(first, token.text, token.role, delta))
            first = index + 1
    return shown


def render(macro: str, *arguments: object, **options: object) -> str:
    """`macro` is a template's name and one of its macros, such as "result.timing"."""
    template, name = macro.split(".")
    return str(getattr(_ENVIRONMENT.get_template(f"{template}.html").module, name)(*arguments, **options)).strip()


def notice(text: str) -> str:
    return render("page.message", text, "notice")


def problem(text: str) -> str:
    return render("page.message", text, "problem")


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(bundled("assets") / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(formatting=formatting, count_of=count_of, spans=spans, full_colour=FULL_COLOUR_NATS)
