"""The map for a question, its strengths and a setting for a list, on tiny models."""

import json
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import (
    box,
    compare,
    download,
    history,
    job_in,
    link_of,
    note_above,
    open_panel,
    press,
    reload,
    result,
    run,
    start,
    switch_model,
)


@pytest.fixture
def page(visit, tiny_app):
    page = visit(tiny_app)
    open_panel(page, "answer_map")
    box(page, "alpha").fill("0.6")
    box(page, "max_new_tokens").fill("4")
    return page


def cells(page, state):
    return result(page, "answer_map").locator(f".loop-grid .{state}")


def until_mapped(page):
    expect(cells(page, "measured")).to_have_count(15)
    expect(page.locator(".job")).to_have_count(0)


def test_a_question_gets_its_map_and_a_cell_is_compared_by_keyboard(
    page, visit, tiny_app, tmp_path
):
    compare(page, "The keeper of the light")
    until_mapped(page)
    saved = download(result(page, "answer_map"), "Cells (CSV)", tmp_path)
    table = pd.read_csv(saved, keep_default_na=False)
    assert table.measured.sum() == 15

    result(page, "answer_map").locator(".loop-grid").focus()
    for key in ("ArrowUp", "ArrowUp", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text("Layer 5 back to 1")
    page.keyboard.press("Enter")
    expect(result(page, "compare").locator(".of-setting")).to_have_text("5→1 at 0.6")
    expect(result(page, "strengths").locator("h3")).to_contain_text("layer 5 goes back to layer 1")
    run = json.loads(download(result(page, "compare"), "Run (JSON)", tmp_path).read_bytes())
    (answer,) = table.query("source == 5 and destination == 1").answer
    assert "".join(run["answers"]["recirculated"]["pieces"]).startswith(answer.lstrip("'"))

    page.locator(".strength-range input").press("ArrowLeft")
    expect(box(page, "alpha")).to_have_value("0.5")
    expect(result(page, "compare").locator(".of-setting")).to_have_text("5→1 at 0.5")
    press(result(page, "answer_map"), "Map the new strength")
    expect(result(page, "answer_map").locator(".of-setting")).to_have_text("strength 0.5")
    until_mapped(page)
    # Each map is kept, and only the last range of strengths.
    expect(history(page).get_by_placeholder("Map of answers")).to_have_count(2)
    expect(history(page).get_by_placeholder("Strengths")).to_have_count(1)


def test_a_word_of_an_answer_gives_a_contrast_which_a_link_carries(page, visit):
    compare(page, "The river bank").locator(".plain [data-index]").first.click()
    page.get_by_label("Another word").fill("<b>Oslo")
    press(page, "Map it")
    key = result(page, "answer_map").locator(".map-key")
    expect(key).to_contain_text("makes “<b>Oslo” likelier")
    until_mapped(page)
    titles = cells(page, "measured").evaluate_all("cells => cells.map(cell => cell.title)")

    linked = visit(link_of(page, "answer_map"), newcomer=True)
    expect(linked.locator("#notices")).to_contain_text("press “Compare”")
    start(linked, "compare")
    until_mapped(linked)
    assert (
        cells(linked, "measured").evaluate_all("cells => cells.map(cell => cell.title)") == titles
    )

    box(page, "prompt").fill("Another question")
    expect(box(page, "map_toward")).to_have_value("")
    expect(note_above(page, "answer_map")).to_contain_text("not for the question")


def test_a_stopped_map_keeps_its_cells_through_a_reload_and_a_switch_of_model(page, models, gate):
    box(page, "prompt").fill("Stopped half way")
    gate.hold(after="Measuring the loops")
    start(page, "answer_map")
    expect(cells(page, "estimated")).to_have_count(15)
    expect(result(page, "answer_map").locator(".lead")).to_contain_text("only an estimate")
    press(job_in(page, "answer_map"), "Stop")
    expect(job_in(page, "answer_map")).to_contain_text("Stopped")
    reload(page)
    switch_model(page, models[1])
    expect(cells(page, "estimated")).to_have_count(0)
    switch_model(page, models[0])
    expect(cells(page, "estimated")).to_have_count(15)
    gate.release()
    press(job_in(page, "answer_map"), "Go on")
    until_mapped(page)
    expect(history(page)).to_have_count(1)


def test_where_no_loop_changes_the_answer_the_gentlest_that_does_is_found(page):
    box(page, "alpha").fill("0.0001")
    box(page, "max_new_tokens").fill("1")
    compare(page, "The keeper of the light saw a boat")
    until_mapped(page)
    expect(result(page, "answer_map")).to_contain_text("and none tips the choice")
    press(page, "Find the gentlest setting that changes it")
    found = result(page, "strengths").locator(".lead")
    expect(found).to_contain_text("the gentlest to change it is")
    source, destination = re.search(r"(\d)→(\d)", found.inner_text()).groups()
    press(page, "Compare at this strength")
    expect(box(page, "source")).to_have_value(source)
    expect(box(page, "destination")).to_have_value(destination)
    expect(result(page, "compare").locator(".recirculated mark")).to_be_visible()


def test_a_setting_is_found_for_a_list_once_that_is_long_enough(page, tmp_path):
    open_panel(page, "find")
    box(page, "list_max_new_tokens").fill("2")
    sums = [f"{number}+1=\t{number + 1}" for number in range(20)]
    box(page, "list_pasted").fill("\n".join(sums[:12]))
    start(page, "find")
    expect(job_in(page, "find")).to_contain_text("so add 8 more")

    box(page, "list_pasted").fill("\n".join(sums))
    found = run(page, "find")
    expect(found.locator(".lead")).to_contain_text("No setting was found")
    expect(found.locator(".loop-grid .estimated")).to_have_count(15)
    assert pd.read_csv(download(found, "Questions (CSV)", tmp_path)).held_out.sum() == 10
    offer = found.get_by_role("button", name="anyway")
    source = re.search(r"(\d)→", offer.inner_text())[1]
    offer.click()
    expect(box(page, "source")).to_have_value(source)
    expect(note_above(page, "find")).to_be_hidden()
