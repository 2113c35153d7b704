"""Starting the app, and the steps that a visitor takes on its page."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import expect

from recirc_core.ui.server.browser_cache import scripts_folder
from tests.forking import forked

APP = Path(__file__).parents[2] / "app.py"
SCRIPTS = f"/recirc/{scripts_folder()}"
# The tabs to open, one within the other, to reach each kind of result.
TABS = {
    "compare": ["Compare"],
    "answer_map": ["Compare", "This question"],
    "strengths": ["Compare", "This question"],
    "map": ["Compare", "Ordinary text"],
    "tour": ["Look inside", "Tour"],
    "meter": ["Look inside", "Sense meter"],
    "lens": ["Look inside", "Lens"],
    "ripple": ["Look inside", "Ripple"],
    "odds": ["Compare"],
    "explorable": ["Compare"],
    "chat": ["Chat"],
    "chat_odds": ["Chat"],
    "list": ["Judge"],
    "vote": ["Judge"],
    "find": ["Judge"],
    "score": ["Lab", "Your own text"],
    "curve": ["Lab", "Find a setting"],
    "search": ["Lab", "Find a setting"],
    "experiment": ["Lab", "Experiments"],
    "train": ["Lab", "Train a mixer"],
}

# The folds stay open, so a later page of the same visitor is left as it is.
OPEN_EVERYTHING = """async (scripts) => {
  const { app } = await import(`${scripts}/server.js`);
  if (document.querySelector("#open-settings").ariaExpanded === "true") return;
  for (const name of ["settings", "examples", ...app.folds, ...Object.keys(app.features)]) {
    recirc.setFold(name, true);
  }
  recirc.set({ map_tab: "Ordinary text", list_source: "Your own list" });
}"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_app(home, command=(APP,), port=None, fresh=True, **environment):
    """Run the app and give its address. A traceback in its log fails the test.

    It starts in a `fresh` interpreter, as a user's does, or else sooner, in a forked one.
    """
    port = port or free_port()
    defaults = {"RECIRC_HOME": str(home), "RECIRC_MODELS": "", "PYTHONUNBUFFERED": "1"}
    log = home / "server.log"
    start_server = _fresh_server if fresh else _forked_server
    with start_server(command, port, log, defaults | environment) as is_running:
        deadline = time.monotonic() + 120
        while "public link" not in log.read_text():
            assert is_running(), log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/"
    assert "Traceback" not in log.read_text(), log.read_text()


@contextmanager
def _fresh_server(command, port, log, environment):
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, *command],
            cwd=APP.parent,
            env=os.environ | environment | {"GRADIO_SERVER_PORT": str(port)},
            stdout=output,
            stderr=output,
        )
    try:
        yield lambda: server.poll() is None
    finally:
        if server.poll() is None:
            # ZeroGPU's workers would outlive the server.
            for worker in psutil.Process(server.pid).children(recursive=True):
                worker.kill()
        server.kill()
        server.wait()


@contextmanager
def _forked_server(command, port, log, environment):
    # Gradio has read GRADIO_SERVER_PORT before the fork.
    with forked([*command, "--port", port], log, errors=log, **environment) as server:
        yield server.is_alive


def box(page, name):
    """The text box of the control with this name."""
    return page.locator(f"#{name} :is(textarea, input)").first


def ready(page):
    page.wait_for_selector("body[data-ready]", state="attached", timeout=120_000)
    page.wait_for_selector("recirc-panel .result", state="attached")


def open_everything(page):
    """Make the page as an expert keeps it: every fold open, on the map for ordinary text."""
    page.evaluate(OPEN_EVERYTHING, SCRIPTS)
    page.wait_for_selector("#settings")


def turn_dark(page):
    """Change the system's theme, which the page follows."""
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("body.dark", state="attached")


def leave(page):
    """Do what closing the tab does, but keep it for the next test."""
    if page.url.startswith("http"):
        page.evaluate("addEventListener('pagehide', () => sessionStorage.clear())")
    page.goto("about:blank")


def reload(page):
    page.reload()
    ready(page)


def result(page, kind):
    """The finished result that is on show, or else what History holds of an unfinished one."""
    return page.locator(f"#{kind}-panel .shown .result")


def note_above(page, kind):
    """The line above a result that says it is stored, or is for other values of the controls."""
    return page.locator(f"#{kind}-panel .standing")


def job_in(page, kind):
    return page.locator(f"#{kind}-panel .job")


def job_row(page, kind):
    """The job's row that is in sight: in its panel, or else in the tray."""
    return page.locator(f".job[data-kind={kind}]").filter(visible=True)


def expect_all(locator, *phrases):
    for phrase in phrases:
        expect(locator).to_contain_text(phrase, use_inner_text=True)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def start(page, kind):
    page.locator(f"#start-{kind}").click()


@contextmanager
def listening(page, **listeners):
    """Listen to these events of a page for a while. Its tab will go on to other tests."""
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        yield
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)


@contextmanager
def until_begun(page):
    """Wait afterwards for the end of the stream that begins a job.

    A network cut before then makes Gradio reload the page.
    """
    ended = []
    deadline = time.monotonic() + 60

    def note(request):
        ended.append(request)

    with listening(page, requestfinished=note, requestfailed=note):
        yield
        while not any("/queue/data" in request.url for request in ended):
            assert time.monotonic() < deadline
            page.wait_for_timeout(20)


def run(page, kind, timeout=None):
    """Start a job, and wait for its result to be on show."""
    earlier_ids = result(page, kind).evaluate_all("all => all.map(result => result.dataset.entry)")
    start(page, kind)
    not_earlier = "".join(f":not([data-entry='{entry_id}'])" for entry_id in earlier_ids)
    fresh = page.locator(f"#{kind}-panel .shown .result{not_earlier}")
    # Unlike `expect`, this takes no snapshot of the whole page at each look.
    fresh.wait_for(timeout=timeout or 60_000)
    expect(job_in(page, kind)).to_have_count(0)
    return result(page, kind)


def chart_in(page, kind, number=0):
    return page.locator(f"#{kind}-panel .chart").nth(number)


def read_chart(chart, expression):
    """Evaluate a JavaScript expression in which `plot` is what Plotly has drawn."""
    expect(chart.locator(".main-svg").first).to_be_visible()
    return chart.evaluate(f"plot => {expression}")


def point(chart, x, y):
    """Where a chart's coordinates are on the screen."""
    left, right = read_chart(chart, "plot.layout.xaxis.range")
    bottom, top = read_chart(chart, "plot.layout.yaxis.range")
    chart.evaluate("plot => plot.scrollIntoView({ block: 'center' })")
    bounds = chart.locator(".nsewdrag").bounding_box()
    return (
        bounds["x"] + bounds["width"] * (x - left) / (right - left),
        bounds["y"] + bounds["height"] * (top - y) / (top - bottom),
    )


def measured_cells(page):
    values = "plot.data.filter(trace => trace.coloraxis).flatMap(trace => trace.z.flat())"
    return read_chart(chart_in(page, "map"), f"{values}.filter(z => z !== null).length")


def screened_cells(page):
    dots = "plot.data.filter(trace => trace.name?.endsWith('dots')).flatMap(trace => trace.x)"
    return read_chart(chart_in(page, "map"), f"{dots}.filter(x => x !== null).length")


def outlined_loops(page):
    corners = "plot.layout.shapes.map(shape => [shape.y0, shape.x0].map(Math.ceil))"
    return read_chart(chart_in(page, "map"), corners)


def expect_pair(page, source, destination):
    expect(box(page, "source")).to_have_value(str(source))
    expect(box(page, "destination")).to_have_value(str(destination))
    expect(page.locator("#diagram-slot svg")).to_contain_text(f"source {source}")
    assert outlined_loops(page) == [[source, destination]]


def click_cell(page, source, destination):
    page.mouse.click(*point(chart_in(page, "map"), destination, source))


def click_cells(page, *pairs):
    """Click each cell, and see that it becomes the setting."""
    for source, destination in pairs:
        click_cell(page, source, destination)
        expect_pair(page, source, destination)


def compare(page, prompt):
    box(page, "prompt").fill(prompt)
    expect(run(page, "compare").locator(".of-text")).to_contain_text(" ".join(prompt.split())[:60])
    return result(page, "compare")


def choose(page, dropdown, option):
    box(page, dropdown).click()
    page.get_by_role("option", name=option, exact=True).click()


def switch_model(page, name):
    choose(page, "model", name)
    expect(page.locator("#model-in-brief-slot bdi")).to_have_text(Path(name).name)


def open_tab(page, *names):
    for name in names:
        page.get_by_role("tab", name=name, exact=True).click()


def open_panel(page, kind):
    open_tab(page, *TABS[kind])


def history(page):
    """Open History, and give its rows."""
    if page.locator("#history").is_hidden():
        page.locator("#open-history").click()
    return page.locator("#entries li")


def link_of(page, kind="compare"):
    result(page, kind).get_by_text("Get a link").click()
    field = result(page, kind).get_by_label("Link to this result")
    expect(field).not_to_have_value("")
    return field.input_value()


def upload(page, button, path):
    with page.expect_file_chooser() as chooser:
        page.locator(f"#{button}").click()
    chooser.value.set_files(path)


def give_file(page, name, path):
    page.locator(f"#{name} input[type=file]").first.set_input_files(path)


def download(within, button, folder):
    with within.page.expect_download() as started:
        within.get_by_role("button", name=button).first.click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path
