"""The page on tiny models that have no map."""

import re

import pandas as pd
from playwright.sync_api import expect

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from tests.browser.helpers import (
    box,
    choose,
    click_cells,
    compare,
    download,
    expect_pair,
    measured_cells,
    open_tab,
    point,
    read_chart,
    running_app,
    upload,
)
from tests.documents import page_of, save_pdf

HOSTILE = '=<img src="http://127.0.0.1:9/x"><b>${7*7}</b> {{value}} @children </script> <end_of_turn> 🦀 日本語'


def test_an_empty_map_can_be_picked_and_then_measured(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    expect(page.locator("#model-status")).to_contain_text("continues text")
    assert measured_cells(page) == 0
    click_cells(page, (5, 0), (2, 1), (4, 2))
    box(page, "source").fill("3")
    expect_pair(page, 3, 2)
    compare(page, "The river bank")
    expect(page.locator("#headline")).to_contain_text("3→2 at 0.07")
    expect(page.locator("#timing")).to_contain_text("tokens/s")

    page.locator("#measure").click()
    expect(page.locator("#heatmap")).to_contain_text("256 tokens of bundled tuning passages")
    expect(page.locator("#map-status progress")).to_have_count(0)
    assert measured_cells(page) == 15
    click_cells(page, (5, 4))
    page.get_by_role("button", name="About this map").click()
    assert len(pd.read_csv(download(page, "Download the map", tmp_path))) == 15


def test_bad_input_is_named_and_kept(visit, tiny_app):
    page = visit(tiny_app)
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
        page.locator("#compare").click()
        expect(page.locator("#status")).to_contain_text(cause)
        expect(box(page, name)).to_have_value(value)
        box(page, name).fill(before)


def test_each_visitor_has_their_own_model(visit, tiny_app, checkpoint):
    first, second = visit(tiny_app), visit(tiny_app)
    choose(first, "model", checkpoint(chats=True))
    expect(first.locator("#model-status")).to_contain_text("chats")
    choose(second, "model", "/no/such/model")
    expect(second.locator("#model-status")).to_contain_text("is not available")
    for page, model in ((first, checkpoint(chats=True)), (second, checkpoint())):
        expect(box(page, "model")).to_have_value(model)
        compare(page, "Hello there")
        expect(page.locator("#headline")).to_contain_text(model)
    expect(first.locator("#token-deltas")).to_contain_text("<start_of_turn>")


def test_everything_needed_works_by_keyboard(visit, tiny_app):
    page = visit(tiny_app)
    box(page, "source").press("ArrowUp")
    expect_pair(page, 5, 2)
    page.locator("#compare").press("Enter")
    expect(page.locator("#status")).to_contain_text("Done")
    page.locator("#token-deltas .tokens").press("ArrowRight")
    expect(page.locator("#token-deltas-rivals tr")).to_have_count(10)
    third = page.locator("#token-deltas .own").nth(2)
    third.click()
    expect(page.locator("#token-deltas-rivals p code")).to_have_text(third.text_content())


def test_text_stays_text_everywhere_that_it_goes(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    compare(page, HOSTILE)
    expect(page.locator("#headline")).to_contain_text(HOSTILE)
    assert "".join(page.locator("#token-deltas .own").all_text_contents()) == HOSTILE
    assert not any("<" in label for label in read_chart(page, "token-deltas-plot", "plot.data[0].hovertext"))
    assert pd.read_csv(download(page, "Tokens (CSV)", tmp_path))["token"][0] == "'="
    report = visit(download(page, "Report (HTML)", tmp_path).as_uri())
    expect(report.locator(".written").first).to_have_text(HOSTILE)
    expect(report.locator(".js-plotly-plot .bars")).to_be_visible()


def test_a_saved_run_opens_again_as_stored(visit, tiny_app, tmp_path):
    page, later = visit(tiny_app), visit(tiny_app)
    click_cells(page, (5, 1))
    compare(page, "Keep this one")
    saved = download(page, "Run (JSON)", tmp_path)
    (tmp_path / "other.json").write_text("[]")
    for path, words in ((tmp_path / "other.json", "not a saved run"), (saved, "Opened")):
        upload(later, "open-run", path)
        expect(later.locator("#take-away-status")).to_contain_text(words)
    expect(later.locator("#timing")).to_contain_text("not measured now")
    expect(box(later, "prompt")).to_have_value("Keep this one")
    expect_pair(later, 5, 1)
    assert download(later, "Run (JSON)", tmp_path / "again").read_bytes() == saved.read_bytes()


def test_a_link_works_on_a_new_server_whose_first_screen_fills_in(visit, tiny_app, checkpoint, tmp_path):
    page = visit(tiny_app)
    choose(page, "model", checkpoint(chats=True))
    expect(page.locator("#model-status")).to_contain_text("chats")
    click_cells(page, (5, 1))
    page.get_by_role("button", name="More options").click()
    page.get_by_label("Seed").fill("7")
    page.get_by_label("Temperature").fill("0.8")
    compare(page, HOSTILE + " & 100% + #1")
    page.get_by_role("button", name="Get a link").click()
    expect(box(page, "link")).to_have_value(re.compile(f"^{tiny_app}"))
    link = box(page, "link").input_value().removeprefix(tiny_app)

    with running_app(tmp_path, RECIRC_MODELS=f"{checkpoint('phi')},{checkpoint(chats=True)}") as address:
        waiting = visit(address + link.replace("model=", "model=not-offered"))
        expect(waiting.locator("#status")).to_contain_text("not offered here")
        expect(waiting.locator("#headline")).to_contain_text("Stored example")
        expect(waiting.locator("#heatmap")).to_contain_text("256 tokens")

        restored = visit(address + link)
        expect(box(restored, "prompt")).to_have_value(HOSTILE + " & 100% + #1")
        expect_pair(restored, 5, 1)
        restored.locator("#compare").click()
        expect(restored.locator("#status")).to_contain_text("Done")
        assert restored.locator("#answers").text_content() == page.locator("#answers").text_content()
        waiting.close()
        restored.close()


def test_the_visitors_own_text(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    page.get_by_role("button", name="More options").click()
    page.get_by_label("start-of-text token").uncheck()
    open_tab(page, "Your own text")
    page.locator("#score").click()
    expect(page.locator("#score-status")).to_contain_text("Your text is empty")

    rows = pd.DataFrame({"note": "a note", "body": HELD_OUT_PASSAGES.texts})
    rows.to_csv(tmp_path / "Mine.CSV", sep=";", index=False, encoding="utf-16")
    page.locator("#own-files input[type=file]").set_input_files(tmp_path / "Mine.CSV")
    expect(page.locator("#own-files .download")).to_be_visible()
    page.locator("#score").click()
    expect(page.locator("#score-status")).to_contain_text("several columns")
    page.get_by_label("Column that holds the text").fill("body")
    page.locator("#score").click()
    for words in ("% of Mine.CSV (UTF-16): 2,048 tokens", "noise", "tuned on this text", "inflates gains"):
        expect(page.locator("#text-deltas-summary")).to_contain_text(words)

    open_tab(page, "Compare")
    page.get_by_role("button", name="About this map").click()
    page.get_by_role("radio", name="Your own text").check()
    page.locator("#measure").click()
    expect(page.locator("#heatmap")).to_contain_text("of Mine.CSV (UTF-16), no BOS")


def test_an_upload_shows_what_was_read(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    open_tab(page, "Your own text")
    page.locator("#own-files input[type=file]").set_input_files(save_pdf(tmp_path / "a.pdf", page_of("<b>A café")))
    expect(page.locator("#own-files-preview q")).to_have_text("<b>A café")
    page.locator("#score").click()
    expect(page.locator("#text-deltas .tokens")).to_have_text("<b>A café")

    open_tab(page, "Pinned runs")
    (tmp_path / "list.txt").write_bytes("Да".encode("cp1251"))
    page.locator("#prompt-files input[type=file]").set_input_files(tmp_path / "list.txt")
    expect(page.locator("#prompt-files-preview")).to_contain_text("is in doubt")
    choose(page, "prompt-files-encoding", "Cyrillic (Windows-1251)")
    expect(page.locator("#prompt-files-preview")).to_contain_text("list.txt (Windows-1251)")
    page.locator("#run-list").click()
    expect(page.locator("#pinned td:first-child")).to_have_text(["Да"])


def test_the_strength_curve_and_the_search(visit, tiny_app):
    page = visit(tiny_app)
    open_tab(page, "Find a setting")
    page.locator("#draw-curve").click()
    expect(page.locator("#curve")).to_contain_text("4→2 at each strength")
    page.mouse.click(*point(page, "curve", 0.2, 0))
    expect(page.get_by_text("Using 4→2 at 0.2").filter(visible=True)).to_be_visible()

    expect(page.locator("#tune")).to_contain_text("(about")
    page.locator("#tune").click()
    expect(page.locator("#tune-status .verdict")).to_contain_text("held-out text")
    page.locator("#use-found").click()
    found = page.locator("#use-found").inner_text().split(" ", 1)[1].removesuffix(" anyway")
    expect(page.get_by_text(f"Using {found}").filter(visible=True)).to_be_visible()


def test_pinned_runs_and_a_list_of_prompts(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    compare(page, "Pinned first")
    page.get_by_role("button", name="Pin this run").click()
    expect(page.locator("#take-away-status")).to_contain_text("holds 1")
    open_tab(page, "Pinned runs")
    box(page, "prompt-list").fill(f"Second\n\n{'🦀' * 600}\n@third")
    page.locator("#run-list").click()
    expect(page.locator("#runs-status")).to_contain_text("Prompt 2 was left out")
    expect(page.locator("#pinned tr")).to_have_count(4)
    assert list(pd.read_csv(download(page, "Download the table", tmp_path))["prompt"]) == [
        "Pinned first",
        "Second",
        "'@third",
    ]
