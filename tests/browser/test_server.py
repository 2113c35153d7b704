"""The server as others reach it: its endpoints, what it keeps to itself, a login, and ZeroGPU."""

import json
import re
import urllib.error
import urllib.request
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

import openai
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from recirc_core import Loops, Recirculation
from recirc_core.data.dataset import TUNING_PASSAGES
from tests.browser.helpers import (
    SCRIPTS,
    box,
    compare,
    free_port,
    job_in,
    leave,
    link_of,
    open_panel,
    ready,
    reload,
    run,
    running_app,
    start,
)

SETTING = {"source": 4, "destination": 1, "alpha": 0.5}


@pytest.fixture(scope="module")
def client(tiny_app):
    return Client(tiny_app, verbose=False, analytics_enabled=False)


def status_of(address, content=None):
    body = json.dumps(content).encode() if content else None
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_named_endpoints(client, model):
    endpoints = client.view_api(return_format="dict")["named_endpoints"]
    assert list(endpoints) == ["/compare", "/score", "/models"]
    prompt_ids = model.tokenizer.prompt("Hello").ids
    text = TUNING_PASSAGES.texts[0]

    run = client.predict(prompt="Hello", **SETTING, api_name="/compare")
    expected_ids = model.generate(prompt_ids, Recirculation(**SETTING), 48)
    assert run["answers"]["recirculated"]["ids"] == expected_ids
    score = client.predict(text, **SETTING, max_tokens=200, api_name="/score")
    assert score["change"]["tokens"] == 199

    extensions = {"loops": "5:2:-0.1", "passes": 2}
    run = client.predict(prompt="Hello", **SETTING, **extensions, api_name="/compare")
    loops = Loops([Recirculation(**SETTING), Recirculation(5, 2, -0.1)], 2)
    assert run["answers"]["recirculated"]["ids"] == model.generate(prompt_ids, loops, 48)
    score = client.predict(text, **extensions, max_tokens=200, control=True, api_name="/score")
    assert score["control"]["alone"]

    offered = client.predict(api_name="/models")
    assert [description.get("layers") for description in offered] == [6, 4, None, 4]


def test_the_endpoint_takes_a_conversation_and_choices(client, models):
    turns = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    ask = partial(
        client.predict,
        model=models[1],
        source=3,
        destination=1,
        alpha=0.2,
        max_new_tokens=3,
        api_name="/compare",
    )
    run = ask(messages=turns, system="Be brief.", choices=["Yes", "No"], repetition_penalty=1.3)
    assert run["request"]["system"] == "Be brief."
    assert run["request"]["messages"] == turns[:2]
    assert run["request"]["repetition_penalty"] == 1.3
    assert [choice["text"] for choice in run["choices"]] == ["Yes", "No"]
    with pytest.raises(AppError, match="nothing to answer"):
        ask(messages=turns[:2])
    with pytest.raises(AppError, match="list of texts"):
        ask(prompt="a", choices="Yes")


@pytest.mark.parametrize("endpoint", ["/compare", "/score"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"model": "/etc"}, "not offered"),
        ({"mixer": "/etc"}, "only a mixer that the owner offers"),
        ({"alpha": "NaN"}, "finite"),
        ({"alpha": 10**400}, "finite"),
        ({"source": 6}, "out of range"),
        ({"ramp": [1]}, "whole number"),
        ({"loops": "4:1"}, "must be written as"),
        ({"passes": 99}, "extra passes"),
        ({"prefill": "x"}, "prefill"),
    ],
)
def test_the_server_checks_every_value(client, endpoint, bad, cause):
    with pytest.raises(AppError, match=cause):
        client.predict("Hello", **SETTING | bad, api_name=endpoint)


def test_the_score_endpoint_speaks_of_its_own_arguments(client):
    with pytest.raises(AppError, match=r"^The text must be"):
        client.predict(None, **SETTING, api_name="/score")


def test_a_browser_may_keep_the_scripts_but_never_the_page(tiny_app):
    def lifetime(path):
        with urllib.request.urlopen(urljoin(tiny_app, path)) as response:
            return response.headers["Cache-Control"] or ""

    page = urllib.request.urlopen(tiny_app).read().decode()
    gradios_script = re.search(r"assets/[\w-]+\.js", page)[0]
    assert f"{SCRIPTS}/main.js" in page
    assert "immutable" in lifetime(gradios_script)
    assert "immutable" in lifetime(f"{SCRIPTS}/main.js")
    assert "max-age" not in lifetime("/")


def test_neither_uploads_nor_the_servers_files_are_handed_out(visit, tiny_app, tmp_path):
    page = visit(tiny_app)
    open_panel(page, "score")
    (tmp_path / "private.txt").write_text("For my eyes only")
    with page.expect_response("**/upload?*") as uploaded:
        page.locator("#own_files input[type=file]").set_input_files(tmp_path / "private.txt")
    for path in (*uploaded.value.json(), tmp_path / "private.txt"):
        assert Path(path).exists()
        assert status_of(f"{tiny_app}gradio_api/file={path}") == 403


def test_a_zero_gpu_space_behind_a_login_and_a_proxy(visit, new_profile, checkpoint, tmp_path):
    environment = {
        "RECIRC_LOGINS": "ada:open sesame,bob:open sesame",
        "RECIRC_MODELS": checkpoint(),
        "OMP_NUM_THREADS": "1",
        "SPACE_ID": "own/app",
        "http_proxy": f"http://127.0.0.1:{free_port()}",
        "no_proxy": "",
    }
    # The runs are for a completion, for the comparison, and for the whole list.
    command = ["-m", "tests.zero_gpu", "--runs=3"]
    context = new_profile()
    with running_app(tmp_path, command, fresh=False, **environment) as address:
        assert status_of(f"{address}gradio_api/call/compare", {"data": ["Hello", 4, 1, 0.5]}) == 401
        assert status_of(f"{address}v1/completions", {"model": checkpoint(), "prompt": "A"}) == 401
        with openai.OpenAI(base_url=f"{address}v1", api_key="ada:open sesame") as client:
            stream = client.completions.create(model=checkpoint(), prompt="A", stream=True)
            assert [chunk.choices[0].finish_reason for chunk in stream][-1]
        context.request.post(f"{address}login", form={"username": "ada", "password": "open sesame"})
        page = visit(address, context=context, charts=True)
        compare(page, "On the GPU")
        assert link_of(page).startswith("https://huggingface.co/spaces/own/app?v=1&")

        open_panel(page, "list")
        box(page, "list_pasted").fill("One\nTwo\nThree")
        expect(run(page, "list").locator("td:first-child .written")).to_have_text(
            ["One", "Two", "Three"]
        )
        box(page, "list_pasted").fill("Four")
        start(page, "list")
        expect(job_in(page, "list")).to_contain_text("as many GPU runs as ZeroGPU allows")
        reload(page)
        expect(job_in(page, "list").get_by_role("button", name="Go on")).to_be_visible()

        # Someone else signs in, in the same browser.
        page.goto("about:blank")
        for name, prompt, kept in (
            ("bob", "Last spring", "History"),
            ("ada", "On the GPU", "History (2)"),
        ):
            page.context.request.post(
                f"{address}login", form={"username": name, "password": "open sesame"}
            )
            page.goto(address)
            ready(page)
            expect(box(page, "prompt")).to_have_value(re.compile(f"^{prompt}"))
            expect(page.locator("#open-history")).to_have_text(kept)
            expect(page.locator(".job")).to_have_count(int(name == "ada"))
        for login, status in (("ada", 200), ("bob", 401)):
            reply = context.request.post(f"{address}recirc/holds?login={login}", data={"path": ""})
            assert reply.status == status
        assert status_of(f"{address}recirc/hello", {"": ""}) == 401
        leave(page)


def test_the_endpoints_take_their_arguments_in_the_released_order(client):
    setting = "source destination alpha model beta ramp"
    released = {
        "/compare": f"prompt {setting} max_new_tokens temperature seed prefill bos mixer".split(),
        "/score": f"text {setting} max_tokens prefill bos mixer".split(),
    }
    endpoints = client.view_api(return_format="dict")["named_endpoints"]
    for name, arguments in released.items():
        parameters = [parameter["parameter_name"] for parameter in endpoints[name]["parameters"]]
        assert parameters[: len(arguments)] == arguments
