"""The page on a real model that has a stored map and example."""

import pytest
from playwright.sync_api import expect

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from tests.browser.helpers import box, choose, click_cells, compare, expect_pair, measured_cells, point


def test_it_opens_on_a_stored_example_and_says_which_model_runs(visit, real_app):
    page = visit(real_app)
    expect(page.locator("#headline")).to_contain_text("Stored example")
    expect(page.locator("#timing")).to_contain_text("not measured now")
    for words in ("SmolLM2-135M-Instruct chats", "stands in for Gemma", "HF_TOKEN", "in float32"):
        expect(page.locator("#model-status")).to_contain_text(words)
    for name in ("prompt", "heatmap", "alpha", "compare"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=1)
    assert measured_cells(page) == 30 * 29 / 2


def test_three_clicks_and_a_comparison(visit, real_app):
    page = visit(real_app)
    click_cells(page, (29, 0), (1, 0), (12, 5))
    box(page, "alpha").fill("0.12")
    expect(page.locator("#measure")).to_contain_text("strength 0.12 (about")
    expect(page.locator("#heatmap")).to_contain_text("at strength 0.07")
    compare(page, "What is the capital of France?")
    expect(page.locator("#headline")).to_contain_text("12→5 at 0.12")
    for side in ("plain", "recirculated"):
        expect(page.locator(f"#{side}-answer")).to_contain_text("Paris")
    expect(page.locator("#token-deltas-summary")).to_contain_text("7 tokens is too short to judge")
    expect(page.locator("#timing")).to_contain_text("Recirculated: parallel")
    expect(page.locator("#timing")).not_to_contain_text("Stored")


def test_the_examples_of_harm_and_of_no_change(visit, real_app):
    page = visit(real_app)
    usual = box(page, "source").input_value(), box(page, "destination").input_value()
    page.get_by_role("button", name="When it harms").click()
    expect(page.locator("#status")).to_contain_text("answers differ")
    expect(page.locator("#token-deltas-summary")).to_contain_text("more surprised")
    expect(page.locator("#recirculated-answer mark")).to_be_visible()
    expect(page.locator("#parting tr")).to_have_count(10)
    page.get_by_role("button", name="Nothing changes").click()
    expect(page.locator("#status")).to_contain_text("answers are identical")
    expect_pair(page, *map(int, usual))


def test_stop_ends_a_prefill_and_a_sweep(visit, real_app):
    page = visit(real_app)
    prompt = " ".join(HELD_OUT_PASSAGES.texts)
    box(page, "alpha").fill("0.9")
    box(page, "prompt").fill(prompt)
    for button, status, working in (
        ("compare", "status", "Reading the prompt"),
        ("measure", "map-status", "Measured 0"),
    ):
        page.locator(f"#{button}").click()
        expect(page.locator(f"#{status}")).to_contain_text(working)
        page.locator("#stop").click()
        expect(page.locator(f"#{status}")).to_contain_text("Stopped")
    expect(box(page, "prompt")).to_have_value(prompt)
    expect(page.locator("#headline")).to_contain_text("Stored example")


def test_a_preset_restores_its_setting(visit, real_app):
    page = visit(real_app)
    preset, source = box(page, "preset").input_value(), box(page, "source").input_value()
    click_cells(page, (1, 0))
    expect(box(page, "preset")).to_have_value("Your own setting")
    choose(page, "preset", preset)
    expect(box(page, "source")).to_have_value(source)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_can_tap_the_map(visit, real_app, scheme):
    page = visit(real_app, width=390, has_touch=True, color_scheme=scheme)
    page.touchscreen.tap(*point(page, "heatmap", 4, 20))
    expect_pair(page, 20, 4)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for name in ("model-status", "plain-answer", "token-deltas"):
        assert page.locator(f"#{name}").bounding_box()["width"] > 300
    text = page.locator("h1").evaluate("title => getComputedStyle(title).color")
    expect(page.locator("#heatmap .gtitle")).to_have_css("fill", text)
