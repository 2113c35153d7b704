"""Reloads, network cuts, restarts, Stop and a switch of model, in the middle of things."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from recirc_core import load_mixer
from recirc_core.data.dataset import HELD_OUT_PASSAGES
from tests.browser.gate import Gate
from tests.browser.helpers import (
    box,
    choose,
    click_cells,
    compare,
    download,
    expect_pair,
    free_port,
    job_in,
    job_row,
    leave,
    measured_cells,
    note_above,
    open_panel,
    open_tab,
    press,
    ready,
    reload,
    result,
    run,
    start,
    switch_model,
    until_begun,
)
from tests.browser.proxy import Proxy
from tests.browser.small_app import gated_app

TEXT = HELD_OUT_PASSAGES.texts[0]


def work_on(page, model):
    """Leave work of every kind on the page: a setting, a result, drafts and an open tab."""
    switch_model(page, model)
    click_cells(page, (3, 0))
    box(page, "alpha").fill("0.25")
    compare(page, "Finished")
    box(page, "prompt").fill("Half typed")
    open_panel(page, "score")
    box(page, "own_pasted").fill(TEXT)
    open_panel(page, "curve")


def expect_work(page, model):
    """See that all that `work_on` left is still there."""
    expect(page.locator("#start-curve")).to_be_visible()
    for name, value in {"model": model, "source": "3", "destination": "0", "alpha": "0.25"}.items():
        expect(box(page, name)).to_have_value(value)
    open_panel(page, "score")
    expect(box(page, "own_pasted")).to_have_value(TEXT)
    open_tab(page, "Compare")
    expect(box(page, "prompt")).to_have_value("Half typed")
    expect(result(page, "compare").locator(".of-text")).to_have_text("“Finished”")
    expect(result(page, "compare").locator(".bars")).to_be_visible()


def test_work_and_a_job_outlive_a_reload_and_a_switch_of_theme(visit, tiny_app, models, gate):
    page = visit(tiny_app, charts=True)
    work_on(page, models[1])
    gate.hold()
    start(page, "curve")
    expect(job_row(page, "curve")).to_contain_text("Held")
    reload(page)
    expect(job_row(page, "curve")).to_contain_text("Held")
    page.get_by_role("button", name="Appearance").click()
    with page.expect_navigation():
        page.get_by_role("button", name="Dark").click()
    ready(page)
    expect(page.locator("body")).to_have_class(re.compile("dark"))
    page.keyboard.press("Escape")
    gate.release()
    expect(result(page, "curve").locator(".gtitle")).to_contain_text("3→0")
    expect_work(page, models[1])


def test_a_network_cut_costs_nothing(visit, tiny_app, models, gate):
    with Proxy(tiny_app) as proxy:
        page = visit(proxy.address, charts=True)
        work_on(page, models[1])
        gate.hold()
        with until_begun(page):
            start(page, "curve")
        expect(job_row(page, "curve")).to_contain_text("Held")
        page.evaluate("window.neverReloaded = true")
        proxy.cut()
        gate.release()
        expect(page.locator("#connection")).to_be_visible()
        open_panel(page, "score")
        start(page, "score")
        # The cut lasts until the page has tried again, and failed again.
        for _ in range(2):
            page.wait_for_event("requestfailed")
        proxy.mend()
        expect(result(page, "score")).to_be_visible()
        expect(page.locator("#connection")).to_be_hidden()
        open_panel(page, "curve")
        expect(result(page, "curve").locator(".gtitle")).to_contain_text("3→0")
        expect_work(page, models[1])
        assert page.evaluate("window.neverReloaded")
        leave(page)


def test_a_job_outlives_the_stream_that_began_it(visit, tiny_app, models, gate):
    page = visit(tiny_app, charts=True)
    work_on(page, models[1])
    streams = []
    # A network cut makes Gradio reload the page.
    for end_the_stream in (page.reload, lambda: streams[-1].abort()):
        page.route("**/queue/data*", lambda route: streams.append(route), times=1)
        open_panel(page, "curve")
        earlier_results = int(re.sub(r"\D", "", page.locator("#open-history").inner_text()))
        gate.hold()
        with page.expect_request("**/queue/data*"):
            start(page, "curve")
        expect(job_row(page, "curve")).to_contain_text("Held")
        with page.expect_navigation():
            end_the_stream()
        ready(page)
        expect(job_row(page, "curve")).to_contain_text("Held")
        gate.release()
        expect(page.locator("#open-history")).to_have_text(f"History ({earlier_results + 1})")
        expect(result(page, "curve").locator(".gtitle")).to_contain_text("3→0")
        expect_work(page, models[1])


def test_a_restart_loses_neither_results_nor_mixers_nor_training(visit, models, tmp_path):
    port = free_port()
    gate = Gate(tmp_path)
    with gated_app(tmp_path, *models, port=port) as address:
        page = visit(address, charts=True)
        work_on(page, models[1])
        open_panel(page, "train")
        choose(page, "steps", "5")
        press(run(page, "train"), "Use this mixer")
        expect(box(page, "mixer")).to_have_value(re.compile("3→0, 5 steps"))
        open_panel(page, "score")
        before = run(page, "score").locator(".verdict").first.inner_text()
        open_panel(page, "train")
        choose(page, "steps", "15")
        gate.hold(after="Trained 4 of")
        start(page, "train")
        expect(job_row(page, "train")).to_contain_text("Trained 4 of")
        press(job_row(page, "train"), "Stop")
        expect(job_in(page, "train")).to_contain_text("Stopped")
        with until_begun(page):
            press(job_in(page, "train"), "Go on")
        expect(job_row(page, "train")).to_contain_text("Trained 4 of")
    expect(page.locator("#connection")).to_be_visible()
    gate.release()
    with gated_app(tmp_path, *models, port=port):
        expect(job_in(page, "train")).to_contain_text("the server has restarted")
        press(job_in(page, "train"), "Keep it as it is")
        expect(result(page, "train").locator(".of-setting")).to_have_text("3→0, 4 steps")
        assert load_mixer(download(result(page, "train"), "Download it", tmp_path)).steps == 4

        open_panel(page, "score")
        result(page, "score").locator(".own").nth(3).click()
        expect(result(page, "score").locator(".rivals tr")).to_have_count(10)
        assert len(pd.read_csv(download(result(page, "score"), "Tokens (CSV)", tmp_path))) > 100
        expect(run(page, "score").locator(".verdict").first).to_have_text(before)
        page.get_by_role("radio", name="Fixed").check()
        open_panel(page, "curve")
        reload(page)
        expect_work(page, models[1])
        leave(page)


# A visitor can run only two long jobs at once, so each group has no more.
@pytest.mark.parametrize(
    "kinds",
    [
        ("compare", "map", "list", "score"),
        ("curve", "search", "meter", "lens"),
        ("experiment", "train", "ripple"),
        ("tour",),
    ],
    ids=" ".join,
)
def test_a_switch_of_model_in_the_middle_of_each_kind_of_job(visit, tiny_app, models, gate, kinds):
    page = visit(tiny_app, charts=True)
    compare(page, "Before")
    # The server would keep a tour of the usual setting, and show it to other tests.
    box(page, "alpha").fill("0.11")
    gate.hold()
    for kind in kinds:
        open_panel(page, kind)
        if kind in ("list", "score"):
            box(page, "list_pasted" if kind == "list" else "own_pasted").fill("One\nTwo")
        if kind == "train":
            choose(page, "steps", "5")
        start(page, kind)
        expect(job_row(page, kind)).to_contain_text("Held")
    switch_model(page, models[1])
    for kind in kinds:
        expect(job_row(page, kind)).to_contain_text(models[0])
    gate.release()
    expect(page.locator(".job")).to_have_count(0)
    expect(page.locator(f"recirc-panel .result[data-model='{models[0]}']")).to_have_count(0)
    expect(page.locator("#open-history")).to_have_text(f"History ({len(kinds) + 1})")

    switch_model(page, models[0])
    for kind in kinds:
        open_panel(page, kind)
        expect(result(page, kind).locator(".of-model")).to_have_text(models[0])
        expect(result(page, kind)).not_to_contain_text("Unfinished")
        expect(note_above(page, kind)).to_be_hidden()
    if "map" in kinds:
        open_tab(page, "Compare")
        assert measured_cells(page) == 15


def test_stop_ends_its_own_job_alone_and_marks_what_it_leaves(visit, tiny_app, gate):
    page = visit(tiny_app, charts=True)
    compare(page, "Finished")
    # No other test has left results for this strength in the cache.
    box(page, "alpha").fill("0.123")
    gate.hold(after="Writing")
    start(page, "compare")
    expect(page.locator("#compare-panel .live .answers")).to_be_visible()
    gate.hold()
    open_panel(page, "list")
    box(page, "list_pasted").fill("One\nTwo\nThree")
    start(page, "list")
    press(job_row(page, "compare"), "Stop")
    open_tab(page, "Compare")
    expect(page.get_by_text("This answer was stopped").filter(visible=True)).to_have_count(2)
    expect(page.locator("#compare-panel .live .lead")).to_be_hidden()
    expect(result(page, "compare").locator(".of-setting")).to_have_text("4→2 at 0.07")
    expect(job_row(page, "list")).to_have_attribute("data-state", "running")

    gate.hold(after="Measured")
    start(page, "map")
    expect(result(page, "map")).to_contain_text(
        re.compile(r"Unfinished.*Only \d+ of 15 cells", re.S)
    )
    press(job_in(page, "map"), "Stop")
    expect(job_in(page, "map")).to_contain_text("Stopped")
    assert 0 < measured_cells(page) < 15
    gate.release()
    press(job_in(page, "map"), "Go on")
    open_tab(page, "Judge")  # The map changes out of sight.
    expect(result(page, "list").locator("td:first-child .written")).to_have_text(
        ["One", "Two", "Three"]
    )
    expect(page.locator("#notices")).to_contain_text("Map is ready")
    open_tab(page, "Compare")
    assert measured_cells(page) == 15


def test_loading_a_model_shows_and_overwrites_no_choice(
    visit, tiny_app, models, unloaded_model, gate
):
    page = visit(tiny_app, charts=True)
    compare(page, "Loaded")
    gate.hold()
    delayed_requests = []
    page.route("**/recirc/model?*", lambda route: delayed_requests.append(route), times=1)
    choose(page, "model", unloaded_model)
    box(page, "alpha").fill("0.21")
    expect(result(page, "map").locator(".of-model")).to_have_text(unloaded_model)
    delayed_requests[0].continue_()
    expect(job_row(page, "load")).to_contain_text(unloaded_model)
    expect(page.locator("#masthead .badge")).to_have_text("loading")
    expect(box(page, "source")).to_have_value("3")
    click_cells(page, (2, 0))
    gate.release()
    expect(page.locator("#model-slot")).to_contain_text("Running on")
    expect(job_row(page, "load")).to_have_count(0)
    expect(compare(page, "Now").locator(".of-setting")).to_have_text("2→0 at 0.21")
    switch_model(page, models[0])
    expect_pair(page, 4, 2)
