"""The visitor's work is in their browser."""

import json
from operator import itemgetter

import pandas as pd
from playwright.sync_api import expect

from tests.browser.helpers import (
    SCRIPTS,
    box,
    click_cells,
    compare,
    download,
    expect_pair,
    history,
    note_above,
    press,
    reload,
    result,
    switch_model,
    upload,
)
from tests.release.record import SAMPLES

NO_STORAGE = "indexedDB.open = () => { throw new DOMException('Denied', 'SecurityError'); }"
FULL_STORAGE = """const put = IDBObjectStore.prototype.put;
IDBObjectStore.prototype.put = function (value, key) {
  if (key.startsWith('result:')) throw new DOMException('Full', 'QuotaExceededError');
  return put.call(this, value, key);
}"""

FILL_THE_NOTICES = """async (scripts) => {
  const { notify } = await import(`${scripts}/notices.js`);
  for (const text of ["1", "2"]) notify(text, { lasting: true });
  notify("The newest");
}"""


def test_results_are_kept_named_pinned_deleted_and_set_side_by_side(visit, tiny_app, tmp_path):
    page = visit(tiny_app, charts=True)
    click_cells(page, (5, 1))
    press(compare(page, "The first"), "Pin")
    click_cells(page, (3, 0))
    compare(page, "The second")
    second, first = history(page).all()
    second.get_by_label("Name").fill("My favourite")
    page.keyboard.press("Enter")
    press(first, "Delete")
    expect(history(page)).to_have_count(1)
    press(page, "Undo")
    expect(first.locator("[data-pin]")).to_have_text("Pinned")

    reload(page)
    expect(note_above(page, "compare")).to_contain_text("My favourite")
    expect(history(page)).to_contain_text(["The second", "The first"])
    for row in (first, second):
        row.get_by_label("Choose this result").check()
    table = download(page.locator("#history"), "Table of comparisons", tmp_path)
    assert list(pd.read_csv(table)["source"]) == [5, 3]
    press(page, "Side by side")
    left = page.locator("#beside .result").nth(0)
    right = page.locator("#beside .result").nth(1)
    expect(left).to_contain_text("5→1")
    expect(right.locator(".bars")).to_be_visible()
    assert left.bounding_box()["x"] + left.bounding_box()["width"] < right.bounding_box()["x"]

    press(page, "Back to the list")
    page.get_by_label("Pinned only").check()
    press(history(page), "Open")
    expect(result(page, "compare").locator(".of-text")).to_have_text("“The first”")
    expect(box(page, "prompt")).to_have_value("The first")
    expect_pair(page, 5, 1)
    expect(note_above(page, "compare")).to_be_hidden()


def test_a_replaced_prompt_can_be_undone_however_many_notices_follow(visit, tiny_app):
    page = visit(tiny_app)
    box(page, "prompt").fill("Half a thought")
    press(page, "A story")
    expect(result(page, "compare")).to_contain_text("lighthouse")
    page.evaluate(FILL_THE_NOTICES, SCRIPTS)
    expect(page.locator("#notices .notice")).to_contain_text(["Undo", "1", "2", "The newest"])
    press(page, "Undo")
    expect(box(page, "prompt")).to_have_value("Half a thought")


def test_a_saved_run_opens_again_as_stored(visit, tiny_app, tmp_path):
    page = visit(tiny_app, charts=True)
    later = visit(tiny_app, charts=True)
    click_cells(page, (5, 1))
    saved = download(compare(page, "Keep this one"), "Run (JSON)", tmp_path)
    saved.write_text(saved.read_text("utf-8").replace('"seed":0', f'"seed":{2**63 - 1}'), "utf-8")
    history(later)
    upload(later, "import", download(result(page, "compare"), "Tokens (CSV)", tmp_path))
    expect(later.locator("#notices")).to_contain_text("tokens.csv is not a saved History or run")
    upload(later, "import", saved)
    expect(box(later, "prompt")).to_have_value("Keep this one")
    expect(later.locator("#notices")).to_be_empty()
    expect_pair(later, 5, 1)
    saved_again = download(result(later, "compare"), "Run (JSON)", tmp_path / "again")
    assert saved_again.read_bytes() == saved.read_bytes()


def test_every_kind_of_result_and_six_hundred_runs_go_in_and_come_out(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    sample = json.loads((SAMPLES / "history-v1.json").read_bytes())
    run_of_sample = next(entry for entry in sample["entries"] if entry["kind"] == "compare")
    sample["entries"] += [
        run_of_sample | {"id": f"copy-{number}", "pinned": not number} for number in range(600)
    ]
    task = next(
        entry for entry in sample["entries"] if entry["label"]["title"] == "Multiple choice"
    )
    flip = {
        "prompt": "Why?",
        "right_answer": "Because",
        "plain": "No",
        "recirculated": "Because",
        "gained": True,
    }
    task["result"]["result"]["flipped"] = [flip]
    (tmp_path / "many.json").write_text(json.dumps(sample, indent=1), "utf-8-sig")
    history(page)
    upload(page, "import", tmp_path / "many.json")
    expect(page.locator("#notices")).to_contain_text(f"Imported {len(sample['entries'])} of")
    reload(page)
    expect(history(page)).to_have_count(len(sample["entries"]))
    exported = json.loads(download(page.locator("#history"), "Export all", tmp_path).read_bytes())
    by_id = itemgetter("id")
    assert sorted(exported["entries"], key=by_id) == sorted(sample["entries"], key=by_id)

    # Their model is not offered here, so they open beside History and leave the panels alone.
    page.get_by_label("Find a result").fill("search")
    press(history(page), "Open")
    expect(page.locator("#beside .verdict")).to_contain_text("held-out text")
    expect(result(page, "search")).to_have_count(0)
    press(page, "Back to the list")
    page.get_by_label("Find a result").fill("multiple choice")
    press(history(page), "Open")
    page.locator(".flip summary").click()
    expect(page.get_by_text("Right answer: Because")).to_be_visible()


def test_two_tabs_each_come_back_to_their_own_choices(visit, tiny_app, models):
    page = visit(tiny_app)
    other = visit(tiny_app, context=page.context)
    box(page, "prompt").fill("Here")
    switch_model(other, models[1])
    box(other, "prompt").fill("There")
    for tab, model, prompt in ((page, models[0], "Here"), (other, models[1], "There")):
        reload(tab)
        expect(box(tab, "model")).to_have_value(model)
        expect(box(tab, "prompt")).to_have_value(prompt)


def test_forgetting_reaches_every_tab_and_an_export_brings_all_back(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    usual = box(page, "prompt").input_value()
    other = visit(tiny_app, context=page.context)
    answer = compare(page, "A secret").locator(".plain .written").text_content()
    expect(history(page)).to_have_count(1)
    for words, count in (("no such thing", 0), (answer.split()[-1], 1), ("4->2", 1)):
        page.get_by_label("Find a result").fill(words)
        expect(history(page)).to_have_count(count)
    exported = download(page.locator("#history"), "Export all", tmp_path)
    expect(history(other)).to_contain_text("A secret")
    expect(other.locator("#where-kept")).to_contain_text("kept in this browser")
    press(other, "Forget everything")
    press(other, "Yes, forget it all")
    for tab in (page, other):
        expect(box(tab, "prompt")).to_have_value(usual)
        expect(tab.locator("#open-history")).to_have_text("History")
    assert "A secret" not in json.dumps(page.context.storage_state(indexed_db=True))
    history(page)
    upload(page, "import", exported)
    expect(history(page)).to_contain_text("A secret")
    expect(box(page, "prompt")).to_have_value("A secret")


def test_without_storage_the_page_works_and_says_so(visit, tiny_app, tmp_path):
    for script, warning in (
        (NO_STORAGE, "nothing will be kept"),
        (FULL_STORAGE, "your newest work is not kept"),
    ):
        page = visit(tiny_app, script=script)
        compare(page, "For now")
        expect(page.locator("#storage-problem")).to_contain_text(warning, use_inner_text=True)
        press(history(page), "Pin")
        exported = download(page.locator("#history"), "Export all", tmp_path)
        (entry,) = json.loads(exported.read_bytes())["entries"]
        assert entry["result"]["request"]["prompt"] == "For now"
        reload(page)
        expect(history(page)).to_have_count(0)
