"""Look inside, on tiny models. test_first_minute.py has it on a real one."""

import re

from playwright.sync_api import expect

from tests.browser.helpers import (
    box,
    chart_in,
    compare,
    download,
    history,
    job_in,
    link_of,
    note_above,
    open_panel,
    point,
    press,
    read_chart,
    result,
    run,
    start,
    switch_model,
)
from tests.experiments.test_inside import CLEAR, STORY


def test_a_failed_meter_says_so_and_a_word_of_ones_own_goes_in_a_link(visit, tiny_app, tmp_path):
    page = visit(tiny_app, charts=True)
    open_panel(page, "meter")
    expect(run(page, "meter")).to_contain_text(re.compile("fails its check.*Try another", re.S))
    expect(result(page, "meter").locator("recirc-chart")).to_have_count(0)

    box(page, "word").fill("pen")
    box(page, "inside_text").fill("<b>7 xxxxxxxxx pen")
    start(page, "meter")
    expect(job_in(page, "meter")).to_contain_text("two different names")
    for side, (name, sentences) in enumerate(CLEAR, 1):
        box(page, f"sense_{side}").fill(f"<i>{name}")
        box(page, f"sentences_{side}").fill(sentences)
    shown = run(page, "meter")
    verdict = shown.locator(".verdict").inner_text()
    assert "reads this “pen” as “<i>ink”" in verdict
    expect(chart_in(page, "meter")).to_contain_text(
        re.compile("<i>ink.*no feedback.*loop 4→2", re.S)
    )
    expect(shown).to_contain_text("passed its check")
    picture = download(shown, "SVG", tmp_path).read_text(encoding="utf-8")
    assert all(words in picture for words in ("Sense meter", "4→2 at 0.07", "7 xxxxxxxxx pen"))

    linked = visit(link_of(page, "meter"))
    expect(run(linked, "meter").locator(".verdict")).to_have_text(verdict)


def test_from_a_token_on_compare_to_its_ripple_and_its_lens(visit, tiny_app, models):
    page = visit(tiny_app, charts=True)
    switch_model(page, models[1])
    token = compare(page, STORY).locator(".own").nth(45)
    texts = page.locator("#compare-panel .own").all_text_contents()
    last_character = len("".join(texts[:46])) - 1
    token.click()
    press(page, "Ripple")
    expect(box(page, "inside_text")).to_have_value(STORY)
    picked = result(page, "ripple").locator(".picked")
    expect(picked).to_have_attribute("data-index", str(last_character))
    expect(picked).to_be_visible()

    result(page, "ripple").locator(".tokens span").nth(3).click()
    expect(result(page, "ripple").locator(".tokens span").nth(5)).to_have_class(
        re.compile("better|worse")
    )
    expect(note_above(page, "ripple")).to_be_hidden()

    open_panel(page, "lens")
    start_of_grid = "plot.layout.xaxis.ticktext.slice(0, 3).join('')"
    run(page, "lens")
    assert read_chart(chart_in(page, "lens"), start_of_grid) == "Fred"
    result(page, "lens").locator(".tokens span").last.click()
    expect(result(page, "lens").locator(".tokens span").last).to_have_class("mixed")
    page.get_by_text("Difference", exact=True).click()
    page.mouse.click(*point(chart_in(page, "lens", 2), 2, 3))
    expect(result(page, "lens").locator(".rivals")).to_contain_text("At layer 3")
    expect(result(page, "lens").locator(".rivals tr")).to_have_count(10)
    page.get_by_role("combobox", name="Layer").select_option("0")
    expect(result(page, "lens").locator(".rivals")).to_contain_text(
        re.compile(r"At layer 0.*moved\s+0.0%", re.S)
    )
    expect(history(page)).to_contain_text(["“Fred"] * 5)


def test_the_commands_file_shows_every_view_with_no_server(visit, recirc, tmp_path):
    recirc("inspect", STORY, "--out", tmp_path / "inside.html")
    page = visit((tmp_path / "inside.html").as_uri())
    expect(page.locator(".label b")).to_have_text(["Sense meter", "Lens", "Ripple"])
    expect(page.locator(".gtitle").filter(visible=True)).to_contain_text(
        ["First", "Second", "changed", "Recirculating"]
    )
    working_buttons = page.locator("button").filter(visible=True)
    assert set(working_buttons.all_text_contents()) == {"PNG", "SVG"}
    assert not any("Click" in hint for hint in page.locator(".hint:visible").all_inner_texts())
