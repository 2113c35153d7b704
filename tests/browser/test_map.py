"""Screening the map, measuring a cell with a click, and several loops."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import (
    box,
    chart_in,
    click_cell,
    compare,
    expect_pair,
    history,
    job_in,
    link_of,
    measured_cells,
    note_above,
    open_panel,
    outlined_loops,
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


def test_a_screened_map_is_measured_click_by_click_and_stays_one_result(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    start(page, "screen")
    expect(result(page, "map")).to_contain_text("A dot is an estimate")
    expect(result(page, "map")).to_contain_text("passed its check")
    assert (screened_cells(page), measured_cells(page)) == (15, 0)
    for source, destination in ((4, 1), (5, 3)):
        click_cell(page, source, destination)
        last_measured = result(page, "map").locator(".last-measured")
        expect(last_measured).to_contain_text(f"{source}→{destination} at 0.07")
        expect(job_in(page, "map")).to_have_count(0)
    expect(note_above(page, "map")).to_be_hidden()
    reload(page)
    assert (screened_cells(page), measured_cells(page)) == (13, 2)
    box(page, "alpha").fill("0.2")
    expect(note_above(page, "map")).to_contain_text("not for the strength")
    expect(history(page)).to_have_count(1)


def test_a_click_picks_its_own_cell_however_soon_after_a_hover(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    # With the clock stopped, Plotly's throttle sees every hover come right after the last.
    page.evaluate("() => { Date.now = () => 1_800_000_000_000; }")
    for source, destination in ((4, 1), (2, 0), (5, 3), (3, 2)):
        click_cell(page, source, destination)
        expect_pair(page, source, destination)


def test_loops_are_added_moved_linked_and_removed(visit, tiny_app, models):
    page = visit(tiny_app, charts=True)
    click_cell(page, 4, 1)
    expect(page.locator("#diagram-slot svg")).to_contain_text("destination 1")
    press(page, "Add a loop")
    expect(page.locator("#add-loop-slot")).to_contain_text("Now click a cell")
    click_cell(page, 5, 2)
    box(page, "alpha").fill("-0.1")
    box(page, "passes").fill("2")
    label = "4→1 at 0.07 + 5→2 at -0.1, with 2 extra passes"
    expect(compare(page, "Hello").locator(".of-setting")).to_have_text(label)
    assert outlined_loops(page) == [[5, 2], [4, 1]]
    expect(page.locator("#diagram-slot .loop")).to_have_count(2)

    other = visit(link_of(page))
    expect(run(other, "compare").locator(".of-setting")).to_have_text(label)
    open_panel(other, "lens")
    expect(run(other, "lens").locator(".of-setting")).to_have_text(label)

    switch_model(page, models[1])
    expect(box(page, "other_loops")).to_have_value("")
    switch_model(page, models[0])
    press(page, "4→1 at 0.07")
    expect(box(page, "alpha")).to_have_value("0.07")
    press(page, "Remove 5→2")
    expect(page.locator("#diagram-slot .loop")).to_have_count(1)
    press(page, "Back to one extra pass")
    expect(compare(page, "Hello").locator(".of-setting")).to_have_text("4→1 at 0.07")
    assert "?v=1&" in link_of(page)


def test_the_marks_of_a_small_models_map_have_the_sizes_of_those_in_its_key(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    start(page, "map")
    expect(result(page, "map")).to_contain_text("Measured on")
    expect(job_in(page, "map")).to_have_count(0)
    chart = chart_in(page, "map")
    tiles = "plot.data.find(trace => trace.name === 'could be chance' && trace.z)"
    gaps = read_chart(chart, f"[{tiles}.xgap, {tiles}.ygap]")
    left, bottom = point(chart, 0, 1)
    right, top = point(chart, 1, 2)
    drawn = [right - left - gaps[0], bottom - top - gaps[1]]

    def size_in_key(name):
        entry = chart.locator(".legend .traces", has_text=name)
        return entry.locator(".scatterpts").bounding_box()["width"]

    assert drawn == pytest.approx([size_in_key("could be chance")] * 2, abs=1)
    assert max(drawn) < 0.6 * size_in_key("reliable")
