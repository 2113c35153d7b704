"""Makes the pictures in docs/images.

Run it as `python -m docs.figures screenshots`, or `python -m docs.figures tradeoff BENCHMARK.json`.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import plotly.express as px
from playwright.sync_api import Page, expect, sync_playwright

from recirc_core.bench.browser import chromium_path
from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.paths import bundled
from recirc_core.results.requests import Request
from recirc_core.serving.catalog import FALLBACK
from recirc_core.storage.links import to_link
from recirc_core.storage.mixers import load_mixer
from tests.browser.helpers import (
    box,
    choose,
    history,
    open_panel,
    press,
    result,
    run,
    running_app,
    start,
)

IMAGES = Path(__file__).parent / "images"
MARGIN_PIXELS = 8
PROMISED_ERROR_NATS = 0.005
QUIZ = """What is the capital of Peru?\tLima
How many days are in a week?\t7
Can penguins fly?\tNo"""
MESSAGES = [
    "My dog is called Biscuit. Name two games that we could play.",
    "What is my dog called?",
]


def save_region(page: Page, name: str, top: str, bottom: str | None = None) -> None:
    """Save the part of the page from the element `top` down to the element `bottom`."""
    # The page may still be scrolling to a result, and the clip is counted from its top.
    page.wait_for_timeout(1500)
    for notice in page.locator("#notices").get_by_role("button", name="OK").all()[::-1]:
        notice.click()
    page.evaluate("scrollTo({ top: 0, behavior: 'instant' })")
    first = page.locator(top).bounding_box()
    last = page.locator(bottom or top).bounding_box()
    assert first
    assert last
    clip = {
        "x": first["x"] - MARGIN_PIXELS,
        "y": first["y"] - MARGIN_PIXELS,
        "width": first["width"] + 2 * MARGIN_PIXELS,
        "height": last["y"] + last["height"] - first["y"] + 2 * MARGIN_PIXELS,
    }
    page.screenshot(path=IMAGES / name, full_page=True, clip=clip)


@contextmanager
def opened(page: Page, fold: str) -> Iterator[None]:
    page.evaluate("name => recirc.setFold(name, true)", fold)
    yield
    page.evaluate("name => recirc.setFold(name, false)", fold)


def picture_compare(page: Page, address: str) -> None:
    expect(page.locator(".loop-grid .picked")).to_be_visible()
    expect(page.locator(".job")).to_have_count(0)
    page.screenshot(path=IMAGES / "explorer.png")
    result(page, "compare").locator(".plain [data-index]").first.click()
    expect(page.locator(".alternatives form")).to_be_visible()
    save_region(page, "alternatives.png", "#compare-panel .answers", ".alternatives")

    with opened(page, "compare"):
        save_region(page, "results.png", "#compare-panel .more", "#compare-panel .parting")
    with opened(page, "settings"):
        choose(page, "preset", "Tuned for this model")
        save_region(page, "settings.png", "#settings")

    # The shipped mixer is not on offer, but a link can name it.
    mixer = load_mixer(bundled("presets") / "mixers" / "smollm2-135m-books")
    request = Request(prompt=box(page, "prompt").input_value(), setting=mixer)
    page.goto(address + to_link(FALLBACK, request))
    expect(page.locator("#setting-in-brief-slot")).to_contain_text("trained")
    page.get_by_role("tab", name="Ordinary text").click()
    with opened(page, "compare"):
        run(page, "compare")
        save_region(page, "adaptive.png", ".strengths")
    with opened(page, "settings"):
        page.get_by_role("radio", name="Fixed").check()


def picture_look_inside(page: Page) -> None:
    for view in ("meter", "lens", "ripple"):
        open_panel(page, view)
        run(page, view)
        first_chart = f"#{view}-panel recirc-chart >> visible=true >> nth=0"
        save_region(page, f"{view}.png", f"#{view}-panel", first_chart)


def picture_chat(page: Page) -> None:
    open_panel(page, "chat")
    turns = result(page, "chat").locator(".turn")
    for number, message in enumerate(MESSAGES, 1):
        box(page, "chat_message").fill(message)
        start(page, "chat")
        expect(turns).to_have_count(number)
    save_region(page, "chat.png", "#chat-panel")

    press(page, "A word with two meanings")
    expect(turns).to_have_count(1)
    with opened(page, "chat_odds-fold"):
        run(page, "chat_odds")
    save_region(page, "odds.png", "#chat_odds-panel", "#chat_odds-panel recirc-chart")


def picture_judge(page: Page) -> None:
    open_panel(page, "vote")
    run(page, "vote")
    save_region(page, "judge.png", "#vote-panel")

    page.get_by_role("radio", name="Small puzzles").check()
    run(page, "find", timeout=900_000)
    save_region(page, "find.png", "#find-panel")

    page.get_by_role("radio", name="Your own list").check()
    box(page, "list_pasted").fill(QUIZ)
    run(page, "list")
    save_region(page, "marks.png", "#list-panel")


def picture_lab(page: Page) -> None:
    open_panel(page, "curve")
    run(page, "curve")
    save_region(page, "curve.png", "#curve-panel")

    open_panel(page, "score")
    box(page, "own_pasted").fill(HELD_OUT_PASSAGES.texts[0])
    run(page, "score")
    save_region(page, "own-text.png", "#lab_tab", "#score-panel")

    open_panel(page, "experiment")
    page.get_by_role("radio", name="Following a rule", exact=True).check()
    run(page, "experiment")
    save_region(page, "experiment.png", "#experiment", "#experiment-panel")


def screenshots(page: Page) -> None:
    """Go through the page on the fallback model, and save a picture of each part."""
    with (
        tempfile.TemporaryDirectory() as home,
        running_app(Path(home), RECIRC_MODELS=FALLBACK, RECIRC_IDLE_WORK="off") as address,
    ):
        page.goto(address)
        picture_compare(page, address)
        picture_look_inside(page)
        picture_chat(page)
        picture_judge(page)
        picture_lab(page)
        press(history(page).last, "Pin")
        page.locator("#history").screenshot(path=IMAGES / "history.png")


def tradeoff(page: Page, benchmark: str) -> None:
    """Plot error against time, from the JSON of `recirc bench --parts tradeoff`."""
    rows = pd.DataFrame(json.loads(Path(benchmark).read_text())["tradeoff"])
    labels = {
        "seconds": "Seconds to score the text",
        "error": "Largest error in a token's loss (nats)",
        "chunk": "Tokens in a chunk",
    }
    figure = px.line(
        rows, "seconds", "error", color="chunk", symbol="chunk", text="rounds", labels=labels
    )
    figure.update_traces(textposition="top right", marker_size=9)
    figure.update_yaxes(type="log", dtick=1, exponentformat="power")
    figure.add_hline(PROMISED_ERROR_NATS, line_dash="dot")
    figure.update_layout(
        template="simple_white",
        width=900,
        height=460,
        title="Each point is labelled with its rounds",
    )
    page.set_content(figure.to_html(config={"displayModeBar": False}))
    page.locator(".main-svg").first.screenshot(path=IMAGES / "tradeoff.png")


if __name__ == "__main__":
    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path())
        make_pictures = {"screenshots": screenshots, "tradeoff": tradeoff}[sys.argv[1]]
        page = browser.new_page(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
        make_pictures(page, *sys.argv[2:])
