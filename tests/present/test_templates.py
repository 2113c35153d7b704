"""HTML from stored results. A template must add no white space where the page would show it."""

import re

import lxml.html
import pytest

from recirc_core import Loops, Recirculation
from recirc_core.present import spans
from recirc_core.present.glossary import explained
from recirc_core.present.templates import render
from recirc_core.results.answers import Answer, Answers
from recirc_core.results.runs import Run
from tests.release.record import SAMPLES

CONVEX = Recirculation(4, 1, 0.15, "convex", ramp=10)


def texts_of(html, class_name):
    elements = lxml.html.fromstring(html).find_class(class_name)
    return [element.text_content() for element in elements]


@pytest.mark.parametrize(("name", "copies"), [("run-v1", 1), ("run-v1-adaptive", 2)])
def test_the_coloured_tokens_spell_the_text_exactly(name, copies):
    """A mixer's score shows the text twice: by change in surprise, and by strength."""
    score = Run.model_validate_json((SAMPLES / f"{name}.json").read_bytes()).score
    text = "".join(token.before + token.text for token in score.tokens)
    html = render("score.tokens", spans.of_score(score)) + render("score.strengths", score)
    assert texts_of(html, "tokens") == [text.replace("\n", "↵\n")] * copies


@pytest.mark.parametrize("last_id", [2, 3], ids=["identical", "parting"])
def test_an_answer_is_shown_exactly_as_it_was_written(last_id):
    plain = Answer(ids=[1, 2], pieces=[" <b>", "\n"])
    recirculated = Answer(ids=[1, last_id], pieces=plain.pieces)
    answers = Answers(plain=plain, recirculated=recirculated)
    html = render("result.written", answers, "recirculated", start="So")
    assert texts_of(html, "written") == ["So <b>\n"]


def test_a_term_is_explained_once_and_the_rest_stays_text():
    html = explained("<b>Nats, more nats, and BOS in nature")
    assert re.findall(r">(\w+)</dfn>", html) == ["Nats", "BOS"]
    assert html.startswith("&lt;b&gt;")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        (CONVEX, "Loop 4→1 at strength 0.15"),
        (Loops([CONVEX], passes=2), "Loop 4→1 at strength 0.15, with 2 extra passes"),
        (Loops([CONVEX, Recirculation(3, 2, 0.1)]), "2 loops together"),
    ],
)
def test_a_setting_in_brief_has_no_term_of_art(setting, words):
    assert " ".join(render("page.setting_in_brief", setting).split()) == words
