"""Makes the pictures in docs/images: `python -m docs.figures screenshots`, or `tradeoff BENCHMARK.json`."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import plotly.express as px
from playwright.sync_api import Page, expect, sync_playwright

from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.serving.catalog import FALLBACK
from tests.browser.helpers import box, chromium_path, open_tab, running_app

IMAGES = Path(__file__).parent / "images"


def screenshots(page: Page) -> None:
    def between(name: str, top: str, bottom: str) -> None:
        page.evaluate("scrollTo(0, 0)")
        page.wait_for_timeout(500)
        first, last = (page.locator(selector).bounding_box() for selector in (top, bottom))
        assert first
        assert last
        height = last["y"] + last["height"] - first["y"] + 16
        page.screenshot(
            path=IMAGES / name, full_page=True, clip={"x": 0, "y": first["y"] - 8, "width": 1366, "height": height}
        )

    with tempfile.TemporaryDirectory() as home, running_app(Path(home), RECIRC_MODELS=FALLBACK) as address:
        page.goto(address)
        expect(page.locator("#measure")).to_contain_text("about")
        between("explorer.png", "#masthead", "#answers")
        page.locator("#compare").click()
        expect(page.locator("#status")).to_contain_text("Done")
        page.locator("#token-deltas .own", has_text="bank").last.click()
        between("results.png", "#token-deltas-summary", "#timing")
        open_tab(page, "Find a setting")
        page.locator("#draw-curve").click()
        expect(page.locator("#curve")).to_contain_text("at each strength")
        between("curve.png", "#masthead", "#curve")
        open_tab(page, "Your own text")
        box(page, "own-text").fill(HELD_OUT_PASSAGES.texts[0])
        page.locator("#score").click()
        expect(page.locator("#text-deltas-summary")).to_contain_text("noise")
        between("own-text.png", "#masthead", "#text-deltas-summary")
        open_tab(page, "Experiments")
        page.get_by_role("radio", name="Instruction game", exact=True).check()
        page.locator("#run-study").click()
        expect(page.locator("#study-findings")).to_contain_text("accuracy")
        between("experiment.png", "#study", "#study-findings")
        open_tab(page, "Compare")
        page.get_by_role("radio", name="Adaptive").check()
        page.locator("#compare").click()
        expect(page.locator("#token-deltas-strengths")).to_contain_text("The mixer chose")
        between("adaptive.png", "#token-deltas-strengths", "#token-deltas-strengths")


def tradeoff(page: Page, benchmark: str) -> None:
    rows = pd.DataFrame(json.loads(Path(benchmark).read_text())["tradeoff"])
    labels = {
        "seconds": "Seconds to score the text",
        "error": "Largest error in a token's loss (nats)",
        "chunk": "Tokens in a chunk",
    }
    figure = px.line(rows, "seconds", "error", color="chunk", symbol="chunk", text="rounds", log_y=True, labels=labels)
    figure.update_traces(textposition="top right", marker_size=9).add_hline(0.005, line_dash="dot")
    figure.update_layout(template="simple_white", width=900, height=460, title="Each point is labelled with its rounds")
    page.set_content(figure.update_yaxes(dtick=1, exponentformat="power").to_html(config={"displayModeBar": False}))
    page.locator(".main-svg").first.screenshot(path=IMAGES / "tradeoff.png")


if __name__ == "__main__":
    expect.set_options(timeout=180_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path())
        make = {"screenshots": screenshots, "tradeoff": tradeoff}[sys.argv[1]]
        make(browser.new_page(viewport={"width": 1366, "height": 768}), *sys.argv[2:])
