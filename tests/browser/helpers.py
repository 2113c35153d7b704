import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import expect

APP = Path(__file__).parents[2] / "app.py"


def chromium_path():
    """An installed browser, or None for Playwright's own."""
    installed = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    return os.environ.get("CHROMIUM") or next(filter(None, installed), None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_app(home, command=(APP,), **environment):
    port = free_port()
    own = {"RECIRC_HOME": str(home), "RECIRC_MODELS": "", "GRADIO_SERVER_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    log = home / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, *command], cwd=APP.parent, env=os.environ | own | environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 120
        while "public link" not in log.read_text():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/"
    finally:
        for process in psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []:
            process.kill()  # ZeroGPU's workers
        server.kill()
        server.wait()
    assert "Traceback" not in log.read_text(), log.read_text()


def box(page, name):
    return page.locator(f"#{name} :is(textarea, input)").first


def point(page, chart, x, y):
    """Where a chart's coordinates are on the screen."""
    area = page.locator(f"#{chart} .nsewdrag")
    area.scroll_into_view_if_needed()
    bounds = area.bounding_box()
    (left, right), (bottom, top) = read_chart(page, chart, "[plot.layout.xaxis.range, plot.layout.yaxis.range]")
    return (
        bounds["x"] + bounds["width"] * (x - left) / (right - left),
        bounds["y"] + bounds["height"] * (top - y) / (top - bottom),
    )


def read_chart(page, chart, expression):
    return page.locator(f"#{chart} .chart").evaluate(f"plot => {expression}")


def measured_cells(page):
    return read_chart(
        page, "heatmap", "plot.data.filter(t => t.coloraxis).flatMap(t => t.z.flat()).filter(z => z !== null).length"
    )


def expect_pair(page, source, destination):
    expect(box(page, "source")).to_have_value(str(source))
    expect(box(page, "destination")).to_have_value(str(destination))
    expect(page.locator("#diagram svg")).to_contain_text(f"source {source}")
    assert read_chart(page, "heatmap", "plot.layout.shapes.map(s => [s.y0, s.x0].map(Math.ceil))") == [
        [source, destination]
    ]


def click_cells(page, *pairs):
    for source, destination in pairs:
        page.mouse.click(*point(page, "heatmap", destination, source))
        expect_pair(page, source, destination)


def compare(page, prompt):
    box(page, "prompt").fill(prompt)
    page.locator("#compare").click()
    expect(page.locator("#headline")).to_contain_text(prompt[:60])
    expect(page.locator("#status")).to_contain_text("Done")


def choose(page, dropdown, option):
    box(page, dropdown).click()
    page.get_by_role("option", name=option, exact=True).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def upload(page, button, path):
    with page.expect_file_chooser() as chooser:
        page.locator(f"#{button}").click()
    chooser.value.set_files(path)


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path
