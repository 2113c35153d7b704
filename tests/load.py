"""A bounded load test: `python -m tests.load MODEL OTHER_MODEL`.

It starts its own server on loopback, and prints a line of JSON for each measurement.
"""

import json
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
from gradio_client import Client
from gradio_client.exceptions import AppError
from playwright.sync_api import expect, sync_playwright

from recirc_core.bench.browser import chromium_path
from tests.browser.helpers import (
    chart_in,
    job_in,
    job_row,
    open_everything,
    open_panel,
    point,
    press,
    ready,
    running_app,
    start,
)

VISITORS = 20
MODEL_SWITCHES = 10
REQUESTS_AFTER_A_SWITCH = 20
TIMED_COMPARISONS = 3

# This times a click on the map, from the press of the mouse until its pair is painted. It runs in
# the page, since this process is busy with its clients.
STOPWATCH = """source => ({
  seconds: new Promise((resolve, reject) => {
    const time = (press) => {
      const stop = () => resolve((performance.now() - press.timeStamp) / 1000);
      const look = () => {
        if (document.querySelector("#source input").value == source) setTimeout(stop);
        else requestAnimationFrame(look);
      };
      requestAnimationFrame(look);
      setTimeout(() => reject(new Error("The click chose no pair.")), 10000);
    };
    addEventListener("pointerdown", time, { once: true, capture: true });
  }),
})"""


def connect(address):
    return Client(address, verbose=False, analytics_enabled=False)


def comparison(number, models, max_new_tokens=8):
    """Return the arguments of a call to the endpoint, which differ for each number."""
    return {
        "api_name": "/compare",
        "prompt": f"Visitor {number} says",
        "model": models[number % len(models)],
        "source": 4 + number % 2,
        "destination": 1 + number % 3,
        "alpha": 0.02 + 0.01 * (number % 20),
        "temperature": 0.7,
        "seed": number,
        "max_new_tokens": max_new_tokens,
    }


def answers_and_losses(run):
    answers = [side["ids"] for side in run["answers"].values()]
    losses = [round(token["recirculated"], 4) for token in run["score"]["tokens"]]
    return answers, losses


def time_clicks_on_the_map(page):
    seconds = []
    for source in (5, 4, 3) * 5:
        x, y = point(chart_in(page, "map"), 1, source)
        stopwatch = page.evaluate_handle(STOPWATCH, source)
        page.mouse.click(x, y)
        seconds.append(stopwatch.evaluate("stopwatch => stopwatch.seconds"))
        page.wait_for_timeout(500)
    return seconds


def wait_for_clicked_cells(page):
    """Each cell is measured by a job of its own, and between two of them no job is on show."""
    while True:
        expect(job_row(page, "map")).to_have_count(0)
        page.wait_for_timeout(1000)
        if job_row(page, "map").count() == 0:
            return


def crowd(address, models, page):
    """Have many visitors compare at once, and count who got what they would have got alone.

    Every fifth visitor stops, and a tab is closed in mid-answer.
    """
    clients = [connect(address) for _ in range(VISITORS)]

    def visit(number):
        job = clients[number].submit(**comparison(number, models))
        if number % 5 == 4:
            time.sleep(2)
            job.cancel()
            return "stopped"
        try:
            return answers_and_losses(job.result(timeout=600))
        except AppError as error:
            return "busy" if "busy" in str(error) else str(error)

    leaving_tab = page.context.browser.new_page()
    leaving_tab.goto(address)
    start(leaving_tab, "compare")
    expect(job_row(leaving_tab, "compare")).to_be_visible()
    with ThreadPoolExecutor(VISITORS) as threads:
        outcomes = threads.map(visit, range(VISITORS))
        leaving_tab.close()
        clicks = time_clicks_on_the_map(page)

    wait_for_clicked_cells(page)

    counts = {"as alone": 0, "stopped": 0, "busy": 0, "wrong": 0}
    for number, outcome in enumerate(outcomes):
        if outcome in ("stopped", "busy"):
            counts[outcome] += 1
        elif outcome == answers_and_losses(clients[0].predict(**comparison(number, models))):
            counts["as alone"] += 1
        else:
            counts["wrong"] += 1
    return counts | {"median click, s": statistics.median(clicks), "slowest click, s": max(clicks)}


def time_comparisons(client, model, first_number, repeats=TIMED_COMPARISONS):
    """Return the median time and speed of greedy comparisons of 32 tokens."""
    seconds = []
    speeds = []
    for number in range(first_number, first_number + repeats):
        arguments = comparison(number, [model], max_new_tokens=32) | {"temperature": 0}
        started = time.perf_counter()
        run = client.predict(**arguments)
        seconds.append(time.perf_counter() - started)
        speeds.append(run["answers"]["plain"]["timing"]["tokens_per_second"])
    return {"seconds": statistics.median(seconds), "tokens/s": statistics.median(speeds)}


@contextmanager
def long_job(page, kind):
    """Keep a job of this kind running on the page."""
    open_panel(page, kind)
    start(page, kind)
    expect(job_row(page, kind)).to_contain_text(re.compile(r"\d of \d"))
    yield
    press(job_row(page, kind), "Stop")
    press(job_in(page, kind), "Dismiss")


def beside_long_jobs(address, models, page):
    """Time comparisons alone, beside a sweep and beside a training."""
    client = connect(address)
    timings = {"alone": time_comparisons(client, models[0], first_number=100)}
    with long_job(page, "map"):
        timings["beside a sweep"] = time_comparisons(client, models[0], first_number=110)
    with long_job(page, "train"):
        timings["beside training"] = time_comparisons(client, models[0], first_number=120)
    return timings


def taking_the_room(address, models, page):
    """Time a comparison while the memory holds only one model, and a sweep has that room."""
    with long_job(page, "map"):
        timing = time_comparisons(connect(address), models[1], first_number=130, repeats=1)
        expect(job_row(page, "map")).to_contain_text("Paused")
        expect(job_row(page, "map")).to_contain_text("Measured")
    return timing


def memory_after_each_switch(address, models):
    """Return the server's resident GiB after each model's turn.

    Its budget holds one model, so each switch reloads.
    """
    client = connect(address)
    children = psutil.Process().children()
    (server,) = [child for child in children if "app.py" in " ".join(child.cmdline())]
    sizes = []
    for turn in range(MODEL_SWITCHES + 1):
        requests = 1 if turn == 0 else REQUESTS_AFTER_A_SWITCH
        for number in range(requests):
            client.predict(**comparison(1000 * turn + number, [models[turn % 2]], max_new_tokens=2))
        sizes.append(round(server.memory_info().rss / 2**30, 2))
    return sizes


@contextmanager
def page_at(playwright, address):
    with playwright.chromium.launch(executable_path=chromium_path()) as browser:
        page = browser.new_context().new_page()
        page.goto(address)
        ready(page)
        open_everything(page)
        yield page


def report(title, measurement):
    print(json.dumps({title: measurement}), flush=True)


def measure_with_room_for_both(address, models, playwright):
    with page_at(playwright, address) as page:
        for number in range(len(models)):  # This loads each model.
            connect(address).predict(**comparison(200 + number, models))
        report("crowd", crowd(address, models, page))
        report("a comparison", beside_long_jobs(address, models, page))


def measure_with_room_for_one(address, models, playwright):
    report("memory", memory_after_each_switch(address, models))
    with page_at(playwright, address) as page:
        report("beside a sweep on another model", taking_the_room(address, models, page))


def main(models):
    expect.set_options(timeout=120_000)
    environment = {"RECIRC_MODELS": ",".join(models), "RECIRC_IDLE_WORK": "off"}
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        with running_app(Path(home), **environment) as address:
            measure_with_room_for_both(address, models, playwright)
        with running_app(Path(home), RECIRC_MEMORY_GIB="0.0001", **environment) as address:
            measure_with_room_for_one(address, models, playwright)


if __name__ == "__main__":
    main(sys.argv[1:3])
