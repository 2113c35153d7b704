"""Everyday jobs, on tiny models that have no map."""

import re

import pandas as pd
from playwright.sync_api import expect

from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES
from tests.browser.helpers import (
    box,
    chart_in,
    choose,
    click_cells,
    compare,
    download,
    expect_all,
    expect_pair,
    give_file,
    history,
    job_in,
    leave,
    link_of,
    measured_cells,
    note_above,
    open_panel,
    open_tab,
    point,
    press,
    read_chart,
    reload,
    result,
    run,
    screened_cells,
    start,
    switch_model,
)
from tests.browser.small_app import gated_app
from tests.documents import page_of, save_pdf

HOSTILE = (
    '=<img src="http://127.0.0.1:9/x"><b>${7*7}</b> {{value}} @children </script> '
    "<end_of_turn> 🦀 日本語"
)
TYPE_HALF_A_CHARACTER = """box => {
  box.value = 'Half \\ud83e';
  box.dispatchEvent(new Event('input', { bubbles: true }));
}"""
# Two frames in a row have ids in a row only if nothing else has asked for one.
COMES_TO_REST = """async () => {
  const frame = () => new Promise((resolve) => {
    const id = requestAnimationFrame(() => resolve(id));
  });
  for (let tries = 0; tries < 120; tries++) {
    await new Promise((resolve) => setTimeout(resolve, 500));
    if ((await frame()) + 1 === (await frame())) return true;
  }
}"""


def test_an_empty_map_can_be_picked_measured_and_saved(visit, tiny_app, models, tmp_path):
    page = visit(tiny_app, charts=True)
    expect(page.locator("#model-slot")).to_contain_text("continues text")
    assert measured_cells(page) == 0
    click_cells(page, (5, 0), (4, 2))
    box(page, "source").fill("3")
    expect_pair(page, 3, 2)
    shown = compare(page, "The river bank ")
    expect_all(shown, "3→2 at 0.07", "tokens/s", "was cut off", "ends in a space")

    shown = run(page, "map")
    expect(shown).to_contain_text("256 tokens of bundled tuning passages")
    assert measured_cells(page) == 15
    click_cells(page, (5, 4))
    assert len(pd.read_csv(download(shown, "Cells (CSV)", tmp_path))) == 15
    picture = download(shown, "SVG", tmp_path).read_text(encoding="utf-8")
    assert all(words in picture for words in (models[0], "strength 0.07", "Source layer"))
    assert download(shown, "PNG", tmp_path).read_bytes().startswith(b"\x89PNG")


def test_bad_input_is_named_and_kept_and_its_error_goes_with_it(visit, tiny_app):
    page = visit(tiny_app)
    box(page, "prompt").evaluate(TYPE_HALF_A_CHARACTER)
    expect(run(page, "compare").locator(".of-text")).to_have_text("“Half \ufffd”")
    cases = [
        ("prompt", " ", "The prompt is empty"),
        ("prompt", "🦀" * 600, "The prompt is too long"),
        ("source", "1", "must be above the destination"),
        ("source", "99", "out of range"),
        ("source", "3.5", "whole number"),
        ("destination", "", "empty or not a number"),
    ]
    for name, value, cause in cases:
        before = box(page, name).input_value()
        box(page, name).fill(value)
        start(page, "compare")
        expect(job_in(page, "compare")).to_contain_text(cause)
        expect(note_above(page, "compare")).to_contain_text("not for the")
        expect(box(page, name)).to_have_value(value)
        box(page, name).fill(before)
        expect(job_in(page, "compare")).to_have_count(0)
    for typed, cause in (("", "The strength is empty"), ("5", "must be from -1 to 1, not 5")):
        box(page, "alpha").fill(typed)
        box(page, "alpha").blur()
        expect(page.locator("#origin-slot")).to_contain_text(cause)
        expect(box(page, "alpha")).to_have_value(typed)


def test_each_visitor_has_their_own_model(visit, tiny_app, models):
    first = visit(tiny_app)
    second = visit(tiny_app)
    switch_model(first, models[1])
    choose(second, "model", "/no/such/model")
    expect(second.locator("#notices")).to_contain_text("is not available")
    for page, model in ((second, models[0]), (first, models[1])):
        expect(box(page, "model")).to_have_value(model)
        expect(compare(page, "Hello there").locator(".of-model")).to_have_text(model)
    expect(first.locator("#compare-panel .tokens")).to_contain_text("<start_of_turn>")
    expect(history(second)).to_have_count(1)


def test_everything_needed_works_by_keyboard(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    box(page, "model").press("Tab")
    box(page, "source").press("ArrowUp")
    expect_pair(page, 5, 2)
    expect(page.get_by_role("listbox")).to_have_count(0)
    box(page, "prompt").press("Control+Enter")
    page.locator("#compare-panel .tokens").press("ArrowRight")
    expect(page.locator(".rivals tr")).to_have_count(10)
    page.keyboard.press("ArrowRight")
    second_token = page.locator(".tokens .own").nth(1).text_content()
    expect(page.locator(".rivals p code")).to_have_text(second_token.replace(" ", "␣"))
    assert all(text.strip() for text in page.locator(".rivals td code").all_text_contents())

    term = page.locator("#compare-panel .key dfn")
    narrow = term.bounding_box()
    term.focus()
    assert "unit of surprise" in term.evaluate("term => getComputedStyle(term, '::after').content")
    assert term.bounding_box()["width"] > 3 * narrow["width"]

    page.locator("#open-history").press("Enter")
    for _ in range(6):
        page.keyboard.press("Tab")
    expect(history(page).get_by_role("button", name="Open")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#open-history")).to_be_focused()


def test_text_stays_text_everywhere_that_it_goes(visit, tiny_app, tmp_path):
    page = visit(tiny_app, charts=True)
    shown = compare(page, HOSTILE)
    assert "".join(shown.locator(".tokens .own").all_text_contents()) == HOSTILE
    hover_labels = read_chart(chart_in(page, "compare"), "plot.data[0].hovertext")
    assert hover_labels
    assert not any("<" in label for label in hover_labels)
    assert pd.read_csv(download(shown, "Tokens (CSV)", tmp_path))["token"][0] == "'="
    assert "&#60;b&#62;" in download(shown, "SVG", tmp_path).read_text(encoding="utf-8")
    report = visit(download(shown, "Report (HTML)", tmp_path).as_uri())
    expect(report.locator(".of-text")).to_contain_text(HOSTILE)
    expect(report.locator(".js-plotly-plot .bars")).to_be_visible()
    expect(history(page)).to_contain_text(HOSTILE)


def test_arabic_runs_from_the_right(visit, tiny_app):
    page = visit(tiny_app)
    box(page, "max_new_tokens").fill("1")
    tokens = compare(page, "ذهب فريد إلى البنك.").locator(".tokens .own")
    first = tokens.first.bounding_box()
    full_stop = tokens.last.bounding_box()
    whole = page.locator("#compare-panel .tokens").bounding_box()
    assert whole["x"] + whole["width"] / 2 < full_stop["x"] < first["x"]
    for text in (box(page, "prompt"), page.locator(".plain .written")):
        expect(text).to_have_css("unicode-bidi", "plaintext")


def test_a_link_works_on_a_new_server_whose_first_screen_fills_in(
    visit, tiny_app, models, checkpoint, tmp_path
):
    page = visit(tiny_app, charts=True)
    switch_model(page, models[1])
    click_cells(page, (3, 0))
    box(page, "seed").fill("7")
    box(page, "temperature").fill("0.8")
    prompt = HOSTILE + " & 100% + #1"
    answers = compare(page, prompt).locator(".answers").text_content()
    link = link_of(page).removeprefix(tiny_app)

    with gated_app(tmp_path, checkpoint("phi"), models[1], RECIRC_IDLE_WORK="on") as address:
        later = visit(address + link.replace("model=", "model=not-offered"), charts=True)
        expect(later.locator("#notices")).to_contain_text("not offered here")
        expect(result(later, "map")).to_contain_text("A dot is an estimate")

        box(later, "prompt").fill("My own words")
        open_tab(later, "Lab")
        later.goto(address + link)
        expect(box(later, "prompt")).to_have_value(prompt)
        expect_pair(later, 3, 0)
        assert run(later, "compare").locator(".answers").text_content() == answers
        press(later, "Undo")
        reload(later)
        expect(box(later, "prompt")).to_have_value("My own words")
        leave(later)


def test_the_visitors_own_text(visit, tiny_app, tmp_path):
    page = visit(tiny_app, charts=True)
    page.get_by_label("start-of-text token").uncheck()
    open_panel(page, "score")
    choose(page, "score_budget", "512 tokens")
    expect(run(page, "score").locator(".of-text")).to_contain_text("bundled held-out passages")
    choose(page, "score_budget", "2,048 tokens")

    rows = pd.DataFrame({"note": "a note", "body": HELD_OUT_PASSAGES.texts})
    rows.to_csv(tmp_path / "Mine.CSV", sep=";", index=False, encoding="utf-16")
    give_file(page, "own_files", tmp_path / "Mine.CSV")
    expect(page.locator("#own-preview-slot")).to_contain_text("several columns")
    page.get_by_label("Column that holds the text").fill("body")
    reload(page)
    expect(page.locator("#own_files")).to_contain_text("Mine")
    scored = run(page, "score")
    expect(scored).to_contain_text("% of Mine.CSV (UTF-16): 2,048 tokens")
    for words in ("noise", "tuned on this text", "inflates gains"):
        expect(scored).to_contain_text(words)

    box(page, "own_pasted").fill(" ".join(TUNING_PASSAGES.texts))
    expect(note_above(page, "score")).to_contain_text("not for the pasted text")
    expect(run(page, "score").locator(".of-text")).to_contain_text("(nothing of Mine.CSV (UTF-16))")

    box(page, "own_pasted").fill("")
    open_tab(page, "Compare")
    page.get_by_role("radio", name="Your own text").check()
    expect(run(page, "map")).to_contain_text("of Mine.CSV (UTF-16), no BOS")


def test_an_upload_shows_what_was_read(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    open_panel(page, "score")
    give_file(page, "own_files", save_pdf(tmp_path / "a.pdf", page_of("<b>A café")))
    expect(page.locator("#own-preview-slot q")).to_have_text("<b>A café")
    expect(run(page, "score").locator(".tokens")).to_have_text("<b>A café")

    open_panel(page, "list")
    (tmp_path / "list.txt").write_bytes("Да".encode("cp1251"))
    give_file(page, "list_files", tmp_path / "list.txt")
    expect(page.locator("#list-preview-slot")).to_contain_text("list.txt")
    choose(page, "list_encoding", "Cyrillic (Windows-1251)")
    expect(page.locator("#list-preview-slot")).to_contain_text("list.txt (Windows-1251)")
    box(page, "list_pasted").fill(f"First\n\n{'🦀' * 600}\n@third")
    shown = run(page, "list")
    expect(shown).to_contain_text("Prompt 2 was left out")
    table = pd.read_csv(download(shown, "Table (CSV)", tmp_path))
    assert list(table["prompt"]) == ["First", "'@third", "Да"]
    shown.get_by_role("button", name="Open").last.click()
    expect(result(page, "compare").locator(".of-text")).to_have_text("“Да”")
    expect(result(page, "compare")).to_be_in_viewport()


def test_the_strength_curve_and_the_search(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    open_panel(page, "curve")
    expect(run(page, "curve").locator(".gtitle")).to_contain_text("4→2 at each strength")
    page.mouse.click(*point(chart_in(page, "curve"), 0.2, 0))
    expect(box(page, "alpha")).to_have_value("0.2")
    expect(note_above(page, "curve")).to_be_hidden()

    expect(page.locator("#start-search")).to_contain_text("(about")
    use_winner = run(page, "search").locator("[data-set]")
    # The button says "Use SETTING" or "Try SETTING anyway".
    winner = use_winner.inner_text().split(" ", 1)[1].removesuffix(" anyway")
    expect(result(page, "search")).to_contain_text(
        re.compile("Is it the feedback.*Does it harm answers", re.S)
    )
    use_winner.click()
    expect(note_above(page, "search")).to_be_hidden()
    press(page, "Show its map on Compare")
    assert (screened_cells(page), measured_cells(page)) == (15, 0)
    expect(compare(page, "With it").locator(".of-setting")).to_have_text(winner)


def test_a_page_at_rest_asks_for_no_frames(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    assert page.evaluate(COMES_TO_REST)
    expect(compare(page, "Still drawn").locator(".bars")).to_be_visible()
    assert page.evaluate(COMES_TO_REST)
