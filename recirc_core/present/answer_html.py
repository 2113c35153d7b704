"""An answer as HTML: its Markdown drawn, its differences marked, and its tokens ready to be picked.

The Markdown can hold no HTML, link or picture, so no model can make the page run or fetch a thing.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

# With these rules on and all others off, each drawn text is a stretch of the answer as it stands.
_RULES = [
    "backticks",
    "blockquote",
    "emphasis",
    "fence",
    "heading",
    "hr",
    "list",
    "newline",
    "table",
]
_AROUND = {
    "given": Markup('<span class="given" title="Given to both sides">{}</span>'),
    "parts": Markup('<mark class="first" title="The answers part here.">{}</mark>'),
    "differs": Markup("<mark>{}</mark>"),
    "same": Markup("{}"),
}
_PICKABLE = Markup('<span data-index="{}">{}</span>')


class Annotator:
    """Marks up the parts of one answer, which must be given in the order in which they stand.

    Args:
        given: The words that the answer was begun with.
        pieces: The text of each token that the model wrote after those.
        differences: The stretches to mark, counted from the first of the pieces.
        can_pick: Whether each token gets an element of its own, with its index.
    """

    def __init__(
        self, given: str, pieces: Sequence[str], differences: Sequence[range], can_pick: bool
    ) -> None:
        self.text = given + "".join(pieces)
        self._given = len(given)
        self._token_starts = list(accumulate(map(len, pieces), initial=self._given))
        self._differences = [
            range(self._given + stretch.start, self._given + stretch.stop)
            for stretch in differences
        ]
        self._can_pick = can_pick
        self._read_until = 0
        self._has_parted = False

    def html(self, part: str) -> Markup:
        start = self.text.find(part, self._read_until)
        if start < 0:  # The parser has changed its white space.
            return escape(part)
        end = self._read_until = start + len(part)

        edges = [edge for stretch in self._differences for edge in (stretch.start, stretch.stop)]
        inner = [cut for cut in (*self._token_starts, *edges) if start < cut < end]
        fragments = pairwise(sorted({start, *inner, end}))
        html = Markup()
        for kind, run in groupby(fragments, key=lambda fragment: self._kind_at(fragment[0])):
            around = _AROUND["parts" if kind == "differs" and not self._has_parted else kind]
            self._has_parted |= kind == "differs"
            html += around.format(Markup().join(self._fragment(*ends) for ends in run))
        return html

    def _kind_at(self, position: int) -> str:
        if position < self._given:
            return "given"
        return "differs" if any(position in stretch for stretch in self._differences) else "same"

    def _fragment(self, start: int, end: int) -> Markup:
        text = self.text[start:end]
        if not self._can_pick or start < self._given:
            return escape(text)
        index = bisect_right(self._token_starts, start) - 1
        rest_of_token = self.text[end : self._token_starts[index + 1]]
        # A mark may begin after a token's space, which must not then be picked by itself.
        if text.isspace() and rest_of_token[:1].isalnum():
            return escape(text)
        return _PICKABLE.format(index, text)


def answer_html(annotator: Annotator, as_markdown: bool, length: int | None = None) -> Markup:
    """Draw an answer, or its first `length` characters."""
    text = annotator.text[:length]
    if not as_markdown:
        return annotator.html(text)
    return Markup(_MARKDOWN.render(text, {"annotator": annotator}))


def _render_text(_: Any, tokens: list[Token], index: int, options: Any, env: Any) -> str:
    lines = tokens[index].content.splitlines(keepends=True)
    return "".join(env["annotator"].html(line) for line in lines)


def _render_inline_code(*arguments: Any) -> str:
    return f"<code>{_render_text(*arguments)}</code>"


def _render_code_block(*arguments: Any) -> str:
    return f"<pre><code>{_render_text(*arguments)}</code></pre>"


def _parser() -> MarkdownIt:
    parser = MarkdownIt("zero", {"breaks": True}).enable(_RULES)
    parser.add_render_rule("text", _render_text)
    parser.add_render_rule("code_inline", _render_inline_code)
    parser.add_render_rule("fence", _render_code_block)
    # A model's heading is no heading of the page.
    parser.add_render_rule("heading_open", lambda *_: "<p><strong>")
    parser.add_render_rule("heading_close", lambda *_: "</strong></p>")
    return parser


_MARKDOWN = _parser()
