"""The features' declarations, and the routes that hand them to the browser. No model is loaded."""

import re

import pytest
from gradio.routes import App
from starlette.testclient import TestClient

from recirc_core.paths import bundled
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.service import Service
from recirc_core.ui.feature import all_features
from recirc_core.ui.page import Page
from recirc_core.ui.server.browser_cache import scripts_folder
from recirc_core.ui.server.routes import private_routes

SCRIPTS = bundled("assets") / "scripts"


@pytest.fixture(scope="module")
def client(checkpoint, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECIRC_HOME", str(tmp_path_factory.mktemp("home")))
        service = Service(Catalog([checkpoint()]))
        page = Page(service)
    routes = [private_routes(service, page.calls)]
    yield TestClient(App.create_app(page.blocks, app_kwargs={"routes": routes}))
    service.close()


def ask(client, route, **arguments):
    return client.post(f"/recirc/{route}", json=arguments).json()


@pytest.fixture(scope="module")
def hello(client):
    return ask(client, "hello")["value"]


def test_every_feature_with_a_result_has_a_tab_and_every_named_script_is_served(client, hello):
    assert hello["features"].keys() == all_features().keys()
    for kind, feature in hello["features"].items():
        assert bool(feature["tabs"]) == feature["hasResult"], kind
        assert set(feature["largeControls"]) <= hello["labels"].keys()
        if feature["script"]:
            address = f"/recirc/{scripts_folder()}/features/{feature['script']}"
            assert client.get(address).status_code == 200


def test_the_subtabs_come_in_the_order_of_their_sections(hello):
    assert hello["menus"]["inside_tab"] == ["Tour", "Sense meter", "Lens", "Ripple"]
    assert hello["features"]["curve"]["tabs"] == {"tab": "Lab", "lab_tab": "Find a setting"}


def test_the_general_scripts_name_no_kind():
    kinds = "|".join(all_features())
    named = re.compile(rf'[kK]ind [!=]== "|#({kinds})-panel|(start|panelKey|featureOf)\("')
    assert [
        path.name for path in SCRIPTS.glob("*.js") if named.search(path.read_text("utf-8"))
    ] == []


@pytest.mark.slow
def test_the_status_has_what_each_feature_adds(client, hello):
    status = ask(client, "status", controls=hello["defaults"], mixers=[], known=[])["value"]
    assert "data-example" in status["slots"]["examples"]
    assert status["updates"]["start_train"]["value"].startswith("Train a mixer for ")
    assert status["stored"]["map"].keys() == {"id", "entry", "html"}


def test_a_view_escapes_what_it_is_given(client):
    label = {"title": "<i>", "model": "<i>"}
    result = {"steps": 1, "curve": {}, "warnings": ["<i>"]}
    entry = {"id": "a", "kind": "train", "label": label, "result": result}
    html = ask(client, "draw", entry=entry)["value"]
    assert "<i>" not in html
    assert re.search(r'class="message warning"\s*>\s*&lt;i&gt;', html)


@pytest.mark.parametrize(
    ("route", "arguments", "problem"),
    [
        ("holds", {}, "The server could not read that: path: Field required."),
        ("link", {"address": "?x=1"}, "The link was not opened. It has no version."),
        (
            "token",
            {"tokens": [], "index": 0},
            "Something went wrong on the server (IndexError). "
            "Try again, or reload the page: your work is kept.",
        ),
    ],
)
def test_a_call_that_fails_replies_with_a_problem(client, route, arguments, problem):
    assert ask(client, route, **arguments) == {"problem": problem}


def test_a_page_of_another_login_is_refused(client):
    assert client.post("/recirc/holds?login=", json={"path": ""}).json() == {"value": False}
    assert client.post("/recirc/holds?login=ada", json={"path": ""}).status_code == 401


def test_a_changed_script_is_served_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("recirc_core.ui.server.browser_cache.bundled", lambda name: tmp_path)
    script = tmp_path / "scripts" / "features" / "one.js"
    script.parent.mkdir(parents=True)
    folders = []
    for text in ("let a;", "let b;", "let a;"):
        script.write_text(text)
        folders.append(scripts_folder.__wrapped__())
    assert folders[0] == folders[2] != folders[1]
