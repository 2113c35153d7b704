"""The waits that people meet: for the command's help, for the server, and after a click.

Each starts the real program in a process of its own, with an empty folder for what it stores.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from recirc_core.bench.browser import blank_page
from recirc_core.bench.testbed import Figures, Testbed, medians
from recirc_core.bench.workload import Workload
from recirc_core.errors import InputError
from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.context import Context
from recirc_core.present.control_values import values_of_request
from recirc_core.results.requests import PAGE_ANSWER_TOKENS, Request
from recirc_core.storage.cache import DiskCache

if TYPE_CHECKING:
    from playwright.sync_api import Page

_RECIRC = [sys.executable, "-m", "recirc_core.cli"]
_PORT_POLL_SECONDS = 0.02
_LONGEST_WAIT_MILLISECONDS = 600_000
_LONGEST_ERROR = 300
# After a change, the page stores it and asks the server for its status.
_SETTLING_MILLISECONDS = 1000

# The page times itself, since watching it from outside would take the cores that are measured.
_COMPARE = """() => new Promise((resolve, reject) => {
  const panel = document.querySelector("#compare-panel");
  const began = performance.now();
  const elapsed = () => (performance.now() - began) / 1000;
  // A recorded result may come into the panel too, so the times are kept by the result's id.
  const firstShown = {};
  const wholeShown = {};
  let ownId;
  const observer = new MutationObserver(look);
  function look() {
    const result = panel.querySelector(".result");
    if (result) firstShown[result.dataset.entry] ??= elapsed();
    if (result?.querySelector(".speed")) wholeShown[result.dataset.entry] ??= elapsed();
    if (!(ownId in wholeShown)) return;
    observer.disconnect();
    resolve([firstShown[ownId], wholeShown[ownId]]);
  }
  document.addEventListener("recirc-job-ended", ({ detail: job }) => {
    if (job.kind !== "compare") return;
    if (job.state !== "done") reject(new Error(job.message));
    ownId = job.id;
    look();
  });
  observer.observe(panel, { childList: true, subtree: true, attributeFilter: ["data-entry"] });
  document.querySelector("#start-compare").click();
})"""


def command_line(repeats: int) -> Figures:
    """Time the help, and the refusal of a flag that does not exist."""
    commands = {"help": ["--help"], "a mistake": ["compare", "--no-such-flag"]}

    def seconds(arguments: list[str]) -> float:
        started = time.perf_counter()
        subprocess.run([*_RECIRC, *arguments], capture_output=True)
        return time.perf_counter() - started

    laps = [{name: seconds(command) for name, command in commands.items()} for _ in range(repeats)]
    return medians(laps)


def start(workload: Workload, repeats: int) -> Figures:
    """Time a start of the server, for a visitor who compares as soon as the page lets them."""

    def lap() -> Figures:
        with blank_page() as page:
            started = time.perf_counter()
            with _server(workload) as address:
                _open(page, address)
                usable = time.perf_counter() - started
                _enter(page, workload, _request(workload, number=0))
                clicked = time.perf_counter() - started
                first_word, _ = page.evaluate(_COMPARE)
        return {"usable page": usable, "first live token": clicked + first_word}

    return medians([lap() for _ in range(repeats)])


def click(testbed: Testbed) -> dict[str, Figures]:
    """Time comparisons on the page, in turn with the model's own work for the same ones."""
    workload = testbed.workload
    first_words = []
    whole_results = []
    with blank_page() as page, _server(workload) as address:
        _open(page, address)
        for number in range(1 + testbed.repeats):
            request = _request(workload, number)
            _enter(page, workload, request)
            page.wait_for_timeout(_SETTLING_MILLISECONDS)
            first_word, whole_result = page.evaluate(_COMPARE)
            page.wait_for_timeout(_SETTLING_MILLISECONDS)
            own_first_word, own_whole_result = _own_work(testbed, request)
            first_words.append({"the model's own work": own_first_word, "page": first_word})
            whole_results.append({"the model's own work": own_whole_result, "page": whole_result})
    # The first comparison waited for the model to load.
    return {"first-word": medians(first_words[1:]), "whole-result": medians(whole_results[1:])}


def _request(workload: Workload, number: int) -> Request:
    """Return a request whose prompt no other number has, so that nothing comes from a cache."""
    prompt = f"Tell a long story about a lighthouse that stood for {number + 2} centuries."
    return Request(prompt=prompt, setting=workload.setting, max_new_tokens=PAGE_ANSWER_TOKENS)


def _own_work(testbed: Testbed, request: Request) -> tuple[float, float]:
    """Return the seconds until both sides have a token, and until the comparison is whole."""
    started = testbed.now()
    job = run_request(Context(testbed.model, DiskCache(None)), request)
    with_tokens = [testbed.now() for progress in job if progress.so_far]
    return with_tokens[0] - started, testbed.now() - started


def _open(page: "Page", address: str) -> None:
    page.set_default_timeout(_LONGEST_WAIT_MILLISECONDS)
    page.goto(address)
    page.wait_for_selector("body[data-ready]", state="attached")


def _enter(page: "Page", workload: Workload, request: Request) -> None:
    """Set the controls. The map is turned away from the question, or it would be computed next."""
    values = values_of_request(workload.name, request) | {"map_tab": "Ordinary text"}
    page.evaluate("(values) => recirc.set(values)", values)


@contextmanager
def _server(workload: Workload) -> Iterator[str]:
    """Run the server on loopback, and give its address once it listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        own = {"RECIRC_HOME": home, "RECIRC_IDLE_WORK": "off", "GRADIO_SERVER_NAME": host}
        others = {name: text for name, text in os.environ.items() if not name.startswith("RECIRC_")}
        command = [*_RECIRC, "serve", "--model", workload.name, "--port", str(port)]
        with subprocess.Popen(command, env=others | own, stdout=log, stderr=log) as server:
            try:
                while not _is_listening(host, port):
                    if server.poll() is not None:
                        log.seek(0)
                        raise InputError(f"The server ended: {log.read()[-_LONGEST_ERROR:]}")
                    time.sleep(_PORT_POLL_SECONDS)
                yield f"http://{host}:{port}/"
            finally:
                server.kill()


def _is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
