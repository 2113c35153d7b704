"""No click loses work or mixes it up, and forgetting leaves none behind."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from tests.browser.gate import Gate
from tests.browser.helpers import (
    box,
    choose,
    click_cells,
    compare,
    download,
    free_port,
    give_file,
    history,
    job_in,
    job_row,
    measured_cells,
    open_panel,
    press,
    ready,
    reload,
    result,
    run,
    start,
    switch_model,
    upload,
)
from tests.browser.small_app import gated_app


def wait_until(page, condition):
    for _ in range(600):
        if condition():
            return
        page.wait_for_timeout(100)
    pytest.fail("It never came about.")


def screen(page):
    start(page, "screen")
    expect(result(page, "map")).to_contain_text("A dot is an estimate")
    expect(job_in(page, "map")).to_have_count(0)


def paste_text(page, text):
    open_panel(page, "score")
    box(page, "own_pasted").fill(text)
    open_panel(page, "map")


def test_a_map_holds_the_figures_of_one_text(visit, tiny_app):
    page = visit(tiny_app, charts=True)
    first, second = HELD_OUT_PASSAGES.texts[:2]
    paste_text(page, first)
    page.locator("#map_text").get_by_text("Your own text", exact=True).click()
    screen(page)
    click_cells(page, (4, 1))
    click_cells(page, (5, 3))
    wait_until(page, lambda: measured_cells(page) == 2)

    paste_text(page, second)
    click_cells(page, (3, 0))
    expect(page.locator("#notices")).to_contain_text(
        "this map is of a text that you have since changed"
    )
    paste_text(page, first)
    page.locator("#map_text").get_by_text("Bundled passages").click()
    click_cells(page, (2, 0))
    expect(result(page, "map").locator(".last-measured")).to_contain_text("2→0")
    expect(result(page, "map").locator(".last-measured")).to_contain_text("of your text")
    assert measured_cells(page) == 3
    expect(history(page)).to_have_count(1)


# It clicks a cell at the very moment at which a measurement is reported to have ended.
CLICK_AT_THE_END = """() => document.addEventListener('recirc-job-ended', () => {
  const detail = { source: 2, destination: 0, screened: 1 };
  const chart = document.querySelector('#map-panel recirc-chart');
  chart.dispatchEvent(new CustomEvent('recirc-pick', { detail, bubbles: true }));
}, { once: true })"""


def test_every_clicked_cell_is_measured_whenever_the_click_comes(visit, tiny_app, gate):
    page = visit(tiny_app, charts=True)
    screen(page)
    gate.hold()
    click_cells(page, (4, 1))
    expect(job_in(page, "map")).to_have_count(1)
    click_cells(page, (5, 3))
    page.evaluate(CLICK_AT_THE_END)
    gate.release()
    expect(result(page, "map").locator(".last-measured")).to_contain_text("2→0")
    assert measured_cells(page) == 3
    expect(history(page)).to_have_count(1)


def test_a_waiting_cell_does_not_land_on_a_map_that_is_opened_meanwhile(visit, tiny_app, gate):
    page = visit(tiny_app, charts=True)
    screen(page)
    box(page, "alpha").fill("0.2")
    screen(page)
    expect(history(page)).to_have_count(2)
    page.keyboard.press("Escape")
    expect(job_in(page, "map")).to_have_count(0)
    gate.hold()
    click_cells(page, (4, 1), (5, 3))
    press(history(page).last, "Open")
    gate.release()
    expect(job_row(page, "map")).to_have_count(0)
    press(history(page).filter(has_text="strength 0.07"), "Open")
    expect(result(page, "map").locator(".of-setting")).to_have_text("strength 0.07")
    expect(job_row(page, "map")).to_have_count(0)
    assert measured_cells(page) == 0


def test_a_double_click_deletes_one_result(visit, tiny_app):
    page = visit(tiny_app)
    for prompt in ("One", "Two", "Three"):
        compare(page, prompt)
    history(page).first.get_by_role("button", name="Delete").dblclick(delay=200)
    expect(page.get_by_role("button", name="Undo")).to_have_count(1)
    reload(page)
    expect(history(page)).to_contain_text(["Two", "One"])


def test_a_stopped_answer_outlives_a_reload(visit, tiny_app, gate):
    page = visit(tiny_app)
    gate.hold(after="Writing")
    start(page, "compare")
    written = page.locator("#compare-panel .live .plain .written")
    expect(written).to_be_attached()
    press(job_row(page, "compare"), "Stop")
    expect(job_in(page, "compare")).to_contain_text("Stopped")
    answer_so_far = written.text_content()
    reload(page)
    expect(page.locator("#compare-panel .live")).to_contain_text("This answer was stopped.")
    assert written.text_content() == answer_so_far


def test_compare_starts_a_new_run_while_the_last_is_still_stopping(visit, tiny_app, gate):
    page = visit(tiny_app)
    box(page, "prompt").fill("Again")
    gate.hold()
    start(page, "compare")
    # The request to stop gets no answer, so the job goes on stopping.
    page.route("**/recirc/stop*", lambda route: None)
    press(job_row(page, "compare"), "Stop")
    expect(job_in(page, "compare")).to_contain_text("Stopping")
    start(page, "compare")
    expect(job_in(page, "compare")).not_to_contain_text("Stopping")
    page.unroute("**/recirc/stop*")
    gate.release()
    expect(result(page, "compare").locator(".of-text")).to_have_text("“Again”")


def export_from(page, folder):
    history(page)
    path = download(page.locator("#history"), "Export all", folder)
    press(page.locator("#history"), "Close")
    return path


def import_into(page, path):
    history(page)
    with page.expect_response("**/recirc/read*"):
        upload(page, "import", path)


def test_a_name_and_a_pin_arrive_where_the_run_is_known_and_its_own_file_adds_no_twin(
    visit, tiny_app, tmp_path
):
    page = visit(tiny_app)
    other = visit(tiny_app)
    saved = download(compare(page, "Keep this one"), "Run (JSON)", tmp_path)
    compare(page, "And this")
    for visitor in (page, other):
        import_into(visitor, saved)
        expect(result(visitor, "compare").locator(".of-text")).to_have_text("“Keep this one”")
    import_into(other, export_from(page, tmp_path))
    for visitor in (page, other):
        expect(history(visitor)).to_have_count(2)

    for row, name in zip(history(page).all(), ("Later", "Earlier"), strict=True):
        row.get_by_label("Name").fill(name)
        press(row, "Pin")
    import_into(other, export_from(page, tmp_path))
    expect(history(other).locator("[data-pin]")).to_have_text(["Pinned", "Pinned"])
    names = history(other).get_by_label("Name").evaluate_all("boxes => boxes.map(box => box.value)")
    assert sorted(names) == ["Earlier", "Later"]


def test_an_import_keeps_the_later_turns_of_both_browsers(visit, tiny_app, models, tmp_path):
    def say(page, message):
        box(page, "chat_message").fill(message)
        start(page, "chat")
        expect(box(page, "chat_message")).to_have_value("")

    page = visit(tiny_app)
    other = visit(tiny_app)
    switch_model(page, models[1])
    open_panel(page, "chat")
    say(page, "One")
    oldest = export_from(page, tmp_path / "oldest")
    rows = other.locator("#entries [data-part-of=text]")
    import_into(other, oldest)
    expect(rows).to_contain_text(["1 turn"])
    say(page, "Two")
    import_into(other, export_from(page, tmp_path))
    expect(rows).to_contain_text(["2 turns"])
    import_into(other, oldest)
    expect(other.locator("#notices")).to_contain_text("Imported 0 of 1")
    press(history(other), "Open")

    say(page, "Three, here")
    say(other, "Three, there")
    newest = export_from(page, tmp_path)
    import_into(other, newest)
    expect(rows).to_contain_text(["3 turns", "3 turns"])
    import_into(other, newest)
    expect(other.locator("#notices .notice").last).to_contain_text("Imported 0 of 1")
    for words in ("Three, here", "Three, there"):
        other.get_by_label("Find a result").fill(words)
        expect(rows).to_have_count(1)


def cached_values(home):
    """Count the values in the cache, and those of them that expire."""
    with closing(sqlite3.connect(home / "cache" / "cache.db")) as database:
        return database.execute("SELECT count(*), count(expire_time) FROM Cache").fetchone()


def lose_the_reply(route):
    """The server hears that the job is still wanted, and the page never hears of its end."""
    route.fetch()
    route.abort()


def train(page):
    open_panel(page, "train")
    choose(page, "steps", "5")
    choose(page, "window", "64 tokens")
    start(page, "train")


def test_the_server_keeps_a_mixer_until_it_is_collected_and_nothing_of_a_forgotten_visitor(
    visit, models, tmp_path
):
    port = free_port()
    uploads = tmp_path / "uploads"
    trainings = tmp_path / "training"
    with (
        gated_app(tmp_path, models[0], port=port, GRADIO_TEMP_DIR=str(uploads)) as address,
        Gate(tmp_path) as gate,
    ):
        page = visit(address)
        # There is no mixer yet, which must not keep a training from starting.
        page.get_by_text("Adaptive", exact=True).click()
        gate.hold(after="Trained 2")
        train(page)
        expect(job_in(page, "train")).to_contain_text("Trained 2")
        page.route("**/recirc/jobs*", lose_the_reply)
        gate.release()
        wait_until(page, lambda: any(trainings.glob("*/mixer.json")))
        page.goto("about:blank")
        page.unroute_all(behavior="ignoreErrors")

    with (
        gated_app(tmp_path, models[0], port=port, GRADIO_TEMP_DIR=str(uploads)) as address,
        Gate(tmp_path) as gate,
    ):
        page = visit(address, context=page.context)
        open_panel(page, "train")
        (finished,) = trainings.glob("*/mixer.json")
        digest = json.loads(finished.read_text())["digest"]
        press(job_in(page, "train"), "Go on")
        expect(result(page, "train")).to_contain_text(f"Mixer {digest[:6]}")
        wait_until(page, lambda: not any(trainings.iterdir()))

        gate.hold(after="Trained 2")
        train(page)
        expect(job_in(page, "train")).to_contain_text("Trained 2")
        press(job_row(page, "train"), "Stop")
        press(job_in(page, "train"), "Dismiss")
        wait_until(page, lambda: not any(trainings.iterdir()))
        gate.release()

        (tmp_path / "diary.txt").write_text("Dear diary, nobody must know of this.")
        open_panel(page, "score")
        page.get_by_text("Fixed", exact=True).click()
        give_file(page, "own_files", tmp_path / "diary.txt")
        expect(page.locator("#own-preview-slot")).to_contain_text("Dear diary")
        run(page, "score")
        mine, expiring = cached_values(tmp_path)
        compare(visit(address), "Somebody else's prompt")
        theirs = cached_values(tmp_path)[0] - mine
        assert mine == expiring > 0 < theirs
        assert any(uploads.glob("*/diary.txt"))

        history(page)
        press(page, "Forget everything")
        with page.expect_navigation():
            press(page, "Yes, forget it all")
        ready(page)
        assert cached_values(tmp_path)[0] == theirs
        assert not any(map(Path.is_file, uploads.glob("*/diary.txt")))
