"""Answers as they are drawn: Markdown, differences, tokens, and where a cut one ends."""

import re
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recirc_core.present.answer_html import Annotator, answer_html
from recirc_core.present.differences import differing, whole_sentences

TAGS = {"p", "br", "hr", "em", "strong", "code", "pre", "blockquote", "ul", "ol", "li", "mark"}
TAGS |= {"span", "table", "thead", "tbody", "tr", "th", "td"}
PIECES = ["<b>", "<script>", "&amp;", "[a](//b)", "![a](//b)", "<//b>", "**", "`", "```js", "\n"]
PIECES += ["# ", "1. ", "- ", "> ", "|", "-|-", " ", "a", '"', "\\", "\0", "\t"]


def drawn(pieces, other="", given="", as_markdown=True, can_pick=False):
    text = "".join(pieces)
    return answer_html(Annotator(given, pieces, differing(text, other), can_pick), as_markdown)


def marked(text, other):
    return [text[stretch.start : stretch.stop] for stretch in differing(text, other)]


def test_lists_and_code_are_drawn():
    text = "Do **this**:\n\n1. Run `a < b`\n2. Rest\n\n```python\nif x:\n    y\n```"
    assert drawn([text], text).replace("\n", "↵") == (
        "<p>Do <strong>this</strong>:</p>↵<ol>↵<li>Run <code>a &lt; b</code></li>↵"
        "<li>Rest</li>↵</ol>↵<pre><code>if x:↵    y↵</code></pre>"
    )


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_no_answer_makes_a_link_a_picture_or_a_tag_of_its_own(pieces):
    assert set(re.findall(r"</?(\w+)", drawn(pieces, can_pick=True))) <= TAGS
    as_text = drawn(pieces, as_markdown=False, can_pick=True)
    assert unescape(re.sub(r"<[^>]+>", "", str(as_text))) == "".join(pieces)


def test_each_drawn_word_has_the_index_of_its_token():
    html = drawn([" **", "Os", "lo", "**", " is", " it"], given="Say", can_pick=True)
    tokens = re.findall(r'data-index="(\d)">([^<]*)', html)
    assert tokens == [("0", " "), ("1", "Os"), ("2", "lo"), ("4", " is"), ("5", " it")]
    assert '<span class="given" title="Given to both sides">Say</span>' in html


@pytest.mark.parametrize(
    ("text", "other", "words"),
    [
        ("It is Oslo.", "It is Lima.", ["Oslo"]),
        ("Here, a bank is a river's edge.", "A bank is a river's edge.", ["Here, a"]),
        ("Go to the shop", "Run from the dog", ["Go to the shop"]),
        ("首都是东京。", "首都是北京。", ["东"]),
        ("It is", "It is not", []),
    ],
)
def test_only_the_words_that_differ_are_marked(text, other, words):
    assert marked(text, other) == words


@pytest.mark.parametrize(
    ("text", "other", "shown"),
    [
        ("It is Oslo. It lies in", "It is Lima.", "It is Oslo."),
        ("It is far. It is Oslo and", "It is far. It is Lima and", "It is far. It is Oslo and"),
        ("It never ends", "It never ends", "It never ends"),
        ("It ends. Just here.", "It ends. Just here.", "It ends. Just here."),
    ],
)
def test_a_cut_answer_ends_with_a_sentence_unless_that_hides_where_they_part(text, other, shown):
    assert whole_sentences(text, other) == shown


def test_a_marked_word_is_one_thing_to_pick():
    annotator = Annotator("It is", [" Lima", "."], [range(1, 5)], can_pick=True)
    assert answer_html(annotator, as_markdown=False).count('data-index="0"') == 1
