"""An explorable's size, and how soon it answers in Chromium. It is of the shipped recording."""

import statistics
import tempfile
from pathlib import Path

from recirc_core.bench.browser import blank_page
from recirc_core.bench.report import Results
from recirc_core.bench.testbed import Figures, medians
from recirc_core.present.explorable import explorable_html
from recirc_core.storage.explorables import shipped_demo

_CLICKS = 30
# Each of these two resolves to the milliseconds until the frame after a change has been drawn.
_UNTIL_USABLE = """
window.untilUsable = new Promise((resolve) => {
  const stopTheClock = () => resolve(performance.now());
  const afterPaint = () => requestAnimationFrame(() => setTimeout(stopTheClock));
  const watched = { subtree: true, attributeFilter: ["data-ready"] };
  new MutationObserver(afterPaint).observe(document, watched);
});
"""
_UNTIL_ANSWERED = """async (element, key) => {
  await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  const changed = new Promise((resolve) => {
    const watched = { subtree: true, attributes: true };
    new MutationObserver(resolve).observe(document.querySelector("#strengths"), watched);
  });
  const began = performance.now();
  if (key) element.dispatchEvent(new KeyboardEvent("keydown", { key }));
  else element.click();
  await changed;
  await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  return performance.now() - began;
}"""


def explorable(repeats: int) -> Results:
    """Measure the file for one prompt, with no tour."""
    demo = shipped_demo()
    one_prompt = demo.model_copy(update={"prompts": demo.prompts[:1], "tour": None})
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "explorable.html"
        file.write_text(explorable_html(one_prompt), encoding="utf-8")
        megabytes = file.stat().st_size / 1e6
        laps = [_seconds_in_a_new_browser(file) for _ in range(repeats)]
    maps = one_prompt.prompts[0].maps
    return {
        "explorable-size": {f"{len(maps[0].cells)} × {len(maps)} cells": megabytes},
        "explorable": medians(laps),
    }


def _seconds_in_a_new_browser(file: Path) -> Figures:
    with blank_page() as page:
        page.add_init_script(_UNTIL_USABLE)
        page.goto(file.as_uri())
        usable = page.evaluate("untilUsable")
        cells = page.locator(".loop-grid [data-loop]:not(.picked)").element_handles()
        clicks = [cell.evaluate(_UNTIL_ANSWERED) for cell in cells[:: len(cells) // _CLICKS]]

        # Each step is to a strength that has still to be unpacked.
        slider = page.locator(".strength-range input")
        below = page.locator(".reading:has(~ .reading.at)").count()
        steps = [slider.evaluate(_UNTIL_ANSWERED, "ArrowLeft") for _ in range(below)]
    milliseconds = {
        "usable": usable,
        "click": statistics.median(clicks),
        "slowest click": max(clicks),
        "slider's step": statistics.median(steps),
    }
    return {name: figure / 1000 for name, figure in milliseconds.items()}
