"""What the visitor typed or brought is what runs."""

import json
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.browser.helpers import (
    box,
    compare,
    download,
    give_file,
    history,
    job_in,
    job_row,
    note_above,
    open_panel,
    press,
    reload,
    result,
    run,
    start,
    switch_model,
)
from tests.documents import save_workbook
from tests.experiments.test_inside import CLEAR

SAFARIS_ENTER = """box => {
  box.dispatchEvent(new CompositionEvent('compositionend', { bubbles: true, data: box.value }));
  const enter = { key: 'Enter', keyCode: 229, bubbles: true, cancelable: true };
  return box.dispatchEvent(new KeyboardEvent('keydown', enter));
}"""


def type_into(page, name, text):
    box(page, name).clear()
    box(page, name).press_sequentially(text)
    box(page, name).blur()


def test_a_decimal_comma_is_one_and_a_value_out_of_range_is_refused(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    seed = 2**53 + 1
    for name, typed in (
        ("alpha", "0,07"),
        ("temperature", "0,7"),
        ("seed", f"{seed:,}"),
        ("max_new_tokens", "3"),
    ):
        type_into(page, name, typed)
    saved = download(compare(page, "Hello"), "Run (JSON)", tmp_path)
    request = json.loads(saved.read_bytes())["request"]
    assert request["setting"]["alpha"] == 0.07
    assert request["temperature"] == 0.7
    assert request["seed"] == seed

    for typed, cause in (
        ("7", "must be from -1 to 1, not 7"),
        ("0,0,7", "must be a finite number, not '0,0,7'"),
    ):
        type_into(page, "alpha", typed)
        start(page, "compare")
        expect(job_in(page, "compare")).to_contain_text(cause)
        expect(box(page, "alpha")).to_have_value(typed)

    type_into(page, "alpha", "-0,25")
    box(page, "alpha").press("ArrowUp")
    reload(page)
    expect(box(page, "alpha")).to_have_value("-0.24")


@pytest.fixture
def chat(visit, tiny_app, models):
    page = visit(tiny_app)
    switch_model(page, models[1])
    open_panel(page, "chat")
    box(page, "chat_max_new_tokens").fill("3")
    return page


def test_the_enter_that_ends_a_composition_sends_nothing(chat):
    box(chat, "chat_message").fill("東京")
    assert box(chat, "chat_message").evaluate(SAFARIS_ENTER), "The page took the key for itself."
    box(chat, "chat_message").fill("東京は")
    box(chat, "chat_message").press("Enter")
    expect(result(chat, "chat").locator(".by-you .written")).to_have_text(["東京は"])


def test_ones_own_system_prompt_comes_back_after_the_examples(chat):
    box(chat, "chat_system").fill("Speak as a sailor.")
    for example in chat.locator("[data-opening]").all()[:2]:
        example.click()
        expect(result(chat, "chat").locator(".turn")).to_have_count(1)
        expect(job_row(chat, "chat")).to_have_count(0)
        expect(box(chat, "chat_system")).not_to_have_value("Speak as a sailor.")
    reload(chat)
    press(chat, "New conversation")
    expect(chat.locator("#chat-start-slot")).to_contain_text(
        "The next turn has the system prompt Speak as a sailor."
    )


def test_a_sheet_is_previewed_its_columns_are_chosen_and_its_marks_are_overruled(
    visit, tiny_app, tmp_path
):
    page = visit(tiny_app)
    open_panel(page, "list")
    rows = [
        ["Topic", "Asked", "Should say"],
        ["Travel", "Is <b>it</b> far?", "yes"],
        ["Food", "Is it hot?", "no"],
    ]
    give_file(page, "list_files", save_workbook(tmp_path / "quiz.xlsx", Quiz=rows))
    preview = page.locator("#list-preview-slot")
    expect(preview).to_contain_text("no column with a usual name")
    press(preview, "Use “Asked”")
    expect(preview).to_contain_text("Not used from quiz.xlsx: “Topic”, “Should say”.")
    press(preview, "Mark against “Should say”")
    expect(preview.locator("td")).to_have_text(
        ["1", "Is <b>it</b> far?", "yes", "2", "Is it hot?", "no"]
    )

    box(page, "alpha").fill("0")
    listed = run(page, "list")
    expect(listed).to_contain_text("Not used from quiz.xlsx: “Topic”.")
    first, second = listed.locator(".mark").all()
    press(first, "Mark as right")
    expect(first).to_contain_text("✓ Right, by your mark")
    expect(first.get_by_role("button", name="Undo")).to_be_focused()
    expect(listed.locator(".marks")).to_contain_text(
        "the plain side got 1 right and the recirculated 1"
    )
    reload(page)
    press(second, "Mark as right")
    expect(listed.locator(".marks")).to_contain_text("Of 2 questions, the plain side got 2 right")
    press(first, "Undo")
    expect(listed.locator(".marks")).to_contain_text("the plain side got 1 right")
    table = pd.read_csv(download(listed, "Table (CSV)", tmp_path))
    assert table["recirculated_is_right"].tolist()[1] is True
    assert table["marked_by_you"][1] == "plain and recirculated"
    expect(history(page)).to_have_count(1)


def test_pasted_cells_are_previewed_and_a_long_list_is_refused(visit, tiny_app):
    page = visit(tiny_app)
    open_panel(page, "list")
    preview = page.locator("#list-preview-slot")
    box(page, "list_pasted").fill('"Two\nlines?"\tSo\n---\nWhy not?\t4')
    expect(preview.locator("td")).to_have_text(["1", "Two lines?", "So", "2", "Why not?", "4"])
    box(page, "list_pasted").fill("Why?\n" * 101)
    expect(preview).to_contain_text("too many prompts: the limit is 100")


def test_the_meter_shows_what_it_read_and_is_of_the_word_that_was_asked_for(visit, tiny_app):
    page = visit(tiny_app)
    open_panel(page, "meter")
    box(page, "inside_text").fill("The bank of the river was near the other bank today.")
    meter = run(page, "meter")
    expect(meter.locator(".unread")).to_have_text("of the river was near the other bank today.")
    press(meter, "…near the other bank")
    expect(meter.locator(".unread")).to_have_text("today.")

    box(page, "word").fill("pen")
    for side, (name, sentences) in enumerate(CLEAR, 1):
        box(page, f"sense_{side}").fill(name)
        box(page, f"sentences_{side}").fill(sentences)
    start(page, "meter")
    expect(job_in(page, "meter")).to_contain_text("Your word “pen” is not in the text")
    press(page.get_by_role("group", name="Texts to try"), "bank")
    expect(meter.locator(".of-text")).not_to_contain_text("today")
    expect(job_in(page, "meter")).to_have_count(0)
    expect(box(page, "word")).to_have_value("pen")


def test_a_click_in_the_tour_runs_at_the_tours_setting(visit, tiny_app):
    page = visit(tiny_app)
    open_panel(page, "tour")
    expect(note_above(page, "tour")).to_contain_text("Recorded with HuggingFaceTB/SmolLM2")
    # The server would keep a tour of the usual setting, and show it to other tests.
    box(page, "alpha").fill("0.1")
    tour = run(page, "tour")
    setting = tour.locator(".of-setting").inner_text()
    box(page, "alpha").fill("0.5")
    tour.get_by_text("4. Outside").click()
    tour.locator(".tokens .picked").click()
    expect(result(page, "ripple").locator(".of-setting")).to_have_text(setting)
    box(page, "inside_text").fill("A sentence of my own, by the bank of a stream.")
    expect(run(page, "ripple").locator(".label")).to_contain_text(
        re.compile(f"{setting}.*my own", re.S)
    )
    press(page, "Back to mine")
    expect(box(page, "alpha")).to_have_value("0.5")
