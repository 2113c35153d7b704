"""The page on a real model, as an expert uses it. test_first_screen.py has the newcomer."""

from playwright.sync_api import expect

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from tests.browser.helpers import (
    box,
    chart_in,
    choose,
    click_cells,
    compare,
    expect_pair,
    job_in,
    listening,
    note_above,
    open_panel,
    outlined_loops,
    point,
    press,
    result,
    screened_cells,
    start,
    turn_dark,
)

TUNED = "Tuned for this model"
WHERE_ITS_TEXT_ENDS = """box => {
  return box.getBoundingClientRect().right - parseFloat(getComputedStyle(box).paddingRight);
}"""


def colour_of_text(page):
    return page.locator("h1").evaluate("title => getComputedStyle(title).color")


def test_a_preset_three_clicks_and_a_comparison(visit, real_app):
    page = visit(real_app, charts=True)
    for words in ("This model chats", "stands in for Gemma", "HF_TOKEN", "in float32"):
        expect(page.locator("#model-slot")).to_contain_text(words)
    assert screened_cells(page) == 30 * 29 / 2
    choose(page, "preset", TUNED)
    expect(box(page, "source")).to_have_value("21")
    assert outlined_loops(page) == [[21, 13], [14, 0], [18, 10]]

    # A click leaves one loop of the preset, also after the strength was set.
    box(page, "alpha").fill("0.12")
    expect(box(page, "preset")).to_have_value("Your own setting")
    click_cells(page, (29, 0), (12, 5))
    for name, value in (("alpha", "0.12"), ("other_loops", ""), ("beta", "1")):
        expect(box(page, name)).to_have_value(value)
    expect(note_above(page, "compare")).to_contain_text("not for the source, destination")
    expect(result(page, "map").locator(".of-setting")).to_have_text("strength 0.07")

    shown = compare(page, "What is the capital of France?")
    expect(page.locator("#start-map")).to_contain_text("strength 0.12 (about")
    expect(note_above(page, "compare")).to_be_hidden()
    expect(shown.locator(".of-setting")).to_have_text("12→5 at 0.12")
    expect(shown.locator(".answer-card")).to_contain_text(["Paris", "Paris"])
    expect(shown.locator(".summary")).to_contain_text("7 tokens is too short to judge")
    expect(shown.locator(".timing")).to_contain_text("Recirculated: parallel")


def test_the_example_of_harm_leaves_no_strength_behind(visit, real_app):
    page = visit(real_app)
    box(page, "max_new_tokens").fill("12")
    choose(page, "preset", TUNED)
    expect(box(page, "source")).to_have_value("21")
    usual = [box(page, name).input_value() for name in ("source", "destination", "alpha")]
    press(page, "When it harms")
    expect(result(page, "compare").locator(".of-setting")).to_have_text("29→2 at 0.8")
    expect(result(page, "compare").locator(".recirculated mark.first")).to_be_visible()
    expect(result(page, "compare").locator(".parting tr")).to_have_count(10)
    assert [box(page, name).input_value() for name in ("source", "destination", "alpha")] == usual
    press(page, "Nothing changes")
    expect(result(page, "compare")).to_contain_text("answers are identical")


def test_stop_ends_a_prefill_and_keeps_the_last_result(visit, real_app):
    page = visit(real_app)
    prompt = " ".join(HELD_OUT_PASSAGES.texts)
    box(page, "alpha").fill("0.9")
    box(page, "prompt").fill(prompt)
    start(page, "compare")
    expect(job_in(page, "compare")).to_contain_text("Reading the prompt, about")
    press(job_in(page, "compare"), "Stop")
    expect(job_in(page, "compare")).to_contain_text("Stopped")
    expect(box(page, "prompt")).to_have_value(prompt)
    expect(result(page, "compare")).to_contain_text("Last spring")


def test_on_a_phone(visit, phone, real_app):
    page = visit(real_app, width=390, context=phone, charts=True)
    page.touchscreen.tap(*point(chart_in(page, "map"), 4, 20))
    expect_pair(page, 20, 4)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for name in ("#model-slot", ".answer-card.plain", "#compare-panel .tokens"):
        assert page.locator(name).bounding_box()["width"] > 300
    title = page.locator("#map-panel .gtitle")
    expect(title).to_have_css("fill", colour_of_text(page))
    turn_dark(page)
    expect(title).to_have_css("fill", colour_of_text(page))
    assert title.bounding_box()["x"] + title.bounding_box()["width"] <= 390

    page.locator("#compare-panel .tokens").evaluate("text => text.scrollIntoView({ block: 'end' })")
    page.locator("#compare-panel .tokens .own").first.tap()
    expect(page.locator(".rivals table").first).to_be_in_viewport(ratio=1)
    for name in ("model", "preset"):
        arrow = page.locator(f"#{name} .icon-wrap").bounding_box()
        assert box(page, name).evaluate(WHERE_ITS_TEXT_ENDS) <= arrow["x"]


def test_the_tour_opens_with_no_job_and_leads_to_the_meter(visit, real_app):
    page = visit(real_app, charts=True)
    requests = []
    with listening(page, request=lambda request: requests.append(request.url)):
        open_panel(page, "tour")
        expect(note_above(page, "tour")).to_have_text("Recorded tour.", use_inner_text=True)
        step = page.locator(".tour > section").filter(visible=True)
        expect(step.locator(".scatterlayer .trace")).to_have_count(2)
        for words in (
            "as “river”. That is mostly settled by layer 6 of 30",
            "the source knows",
            "the right way",
            "“reeds”",
        ):
            expect(step).to_contain_text(words)
            step.get_by_role("button", name="Next").click()
        expect(step).to_contain_text("within noise")
    assert not any("queue/join" in address for address in requests)

    page.get_by_text("3. Inside").click()
    stored = step.locator(".verdict").inner_text()
    press(step, "The other story")
    expect(result(page, "meter").locator(".verdict")).to_contain_text("as “money”")
    press(page, "Try a “river” sentence")
    expect(result(page, "meter").locator(".verdict")).to_contain_text(stored)
    expect(result(page, "meter")).to_contain_text("placed 12 of its 12")
