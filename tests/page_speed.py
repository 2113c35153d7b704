"""Decoding on the page against decoding in a script, taking turns.

Run it as `python -m tests.page_speed MODEL SOURCE DESTINATION`.
"""

import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import expect, sync_playwright

from recirc_core import Recirculation
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.jobs import finish
from recirc_core.models.loading import load
from recirc_core.results.requests import Request
from recirc_core.storage.cache import MemoryCache
from tests.browser.helpers import box, result, running_app
from tests.load import page_at

PROMPT = "Here is a long story about a lighthouse. Once upon a time"
# The difference between a short and a long answer leaves out what every comparison costs.
SHORT_TOKENS = 16
LONG_TOKENS = 144
REPEATS = 11

# The page times itself, since watching it from here would take the cores that are being measured.
TIME_A_COMPARISON = """() => new Promise((resolve) => {
  const shownEntry = () => document.querySelector("#compare-panel .shown .result")?.dataset.entry;
  const entryBefore = shownEntry();
  const started = performance.now();
  new MutationObserver((_, observer) => {
    if (!shownEntry() || shownEntry() === entryBefore) return;
    observer.disconnect();
    resolve((performance.now() - started) / 1000);
  }).observe(document.querySelector("#compare-panel"), { childList: true, subtree: true });
  document.querySelector("#start-compare").click();
})"""


class Lap(NamedTuple):
    seconds: float
    reported_tokens_per_second: float


def on_the_page(page, tokens):
    box(page, "max_new_tokens").fill(str(tokens))
    page.wait_for_timeout(1000)
    seconds = page.evaluate(TIME_A_COMPARISON)
    speed = result(page, "compare").locator(".timing td").last.text_content()
    page.wait_for_timeout(1000)
    return Lap(seconds, float(speed.split()[0]))


def in_a_script(context, setting, tokens):
    request = Request(prompt=PROMPT, setting=setting, max_new_tokens=tokens)
    started = time.perf_counter()
    run = finish(run_request(context, request))
    seconds = time.perf_counter() - started
    assert max(len(answer.ids) for _, answer in run.answers) == tokens, "The model stopped early."
    return Lap(seconds, run.answers.recirculated.timing.tokens_per_second)


def measure(page, context, setting):
    box(page, "prompt").fill(PROMPT)
    for name in ("source", "destination", "alpha"):
        box(page, name).fill(str(getattr(setting, name)))
    candidates = {
        "page": partial(on_the_page, page),
        "script": partial(in_a_script, context, setting),
    }
    figures = defaultdict(list)
    for _ in range(1 + REPEATS):
        token_seconds = {}
        for name, compare in candidates.items():
            short = compare(SHORT_TOKENS)
            long = compare(LONG_TOKENS)
            token_seconds[name] = (long.seconds - short.seconds) / (LONG_TOKENS - SHORT_TOKENS)
            figures[f"{name}, a token of both answers"].append(token_seconds[name])
            figures[f"{name}, as the timing panel says"].append(1 / long.reported_tokens_per_second)
        # The ratio is taken within a repeat, since a shared machine's speed drifts.
        figures["page against script"].append(token_seconds["page"] / token_seconds["script"])
    # The first repeat only warms up, and leaves the scores in both caches.
    return {name: round(statistics.median(values[1:]), 4) for name, values in figures.items()}


def main(model, source, destination):
    expect.set_options(timeout=120_000)
    context = Context(load(model), MemoryCache())
    setting = Recirculation(int(source), int(destination), 0.07)
    with (
        tempfile.TemporaryDirectory() as home,
        sync_playwright() as playwright,
        running_app(Path(home), RECIRC_MODELS=model, RECIRC_IDLE_WORK="off") as address,
        page_at(playwright, address) as page,
    ):
        print(json.dumps(measure(page, context, setting), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:4])
