"""`recirc deploy` against a stand-in for the Hub, on loopback."""

import base64
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from recirc_core.cli import main
from recirc_core.serving.catalog import FALLBACK
from recirc_core.storage import preset_for, save_mixer, save_preset
from recirc_core.storage.schemas import Preset

TOKEN = "hf_secret0123456789"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "closed" in self.path:
            self.reply({"error": "gated"}, 403, {"X-Error-Code": "GatedRepo"})
        elif self.path.endswith("/variables"):
            if variable := self.server.posts.get("variables"):
                self.reply({variable["key"]: {"value": variable["value"]}})
            else:
                self.reply({"error": "no such Space"}, 404, {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in self.path:
            self.reply([{"type": "file", "path": path, "size": 1, "oid": "0"} for path in self.server.files])
        else:
            self.reply({"id": "a/b", "sha": "0" * 40, "gated": "manual" if "gated" in self.path else False})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "forbidden" in self.path:
            self.reply({"error": f"{TOKEN} may not write here"}, 403)
        elif "/preupload/" in self.path:
            self.reply(
                {
                    "files": [
                        each | {"uploadMode": "regular", "shouldIgnore": False} for each in json.loads(body)["files"]
                    ]
                }
            )
        elif "/commit/" in self.path:
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    self.server.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del self.server.files[line["value"]["path"]]
            self.reply({"commitUrl": f"{constants.ENDPOINT}/spaces/a/b/commit/0", "commitOid": "0" * 40})
        else:
            self.server.posts[self.path.rsplit("/", 1)[1]] = json.loads(body)
            self.reply(
                {"url": f"{constants.ENDPOINT}/spaces/a/b", "stage": "BUILDING"} if "variables" not in self.path else {}
            )

    def reply(self, content, status=200, headers=None):
        self.send_response(status)
        for header in (headers or {}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.posts = {"recirc_core/old.py": b"", "presets/earlier.json": b""}, {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server
        server.shutdown()


@pytest.fixture
def deploy(hub, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["deploy", *arguments])
        said = "".join(capsys.readouterr()) + str(ended.value.code or "")
        assert TOKEN not in said
        return said

    return run


def test_a_space_gets_the_app_and_what_its_owner_prepared(deploy, hub, home, mixer, tmp_path):
    example = preset_for(FALLBACK, 30).example
    save_preset(Preset(model="own/gated", example=example), "prepared")
    for model in ("own/gated", "not/offered"):
        save_mixer(
            mixer.model_copy(update={"base": mixer.base.model_copy(update={"model": model})}),
            home / "mixers" / model[:3],
        )
    said = deploy("a/b", "--model", "own/gated", "--hardware", "cpu-basic")
    assert "Deployed" in said
    assert "own/gated won't load until the Space has a secret" in said
    assert hub.posts["hardware"]["flavor"] == "cpu-basic"
    assert hub.posts["variables"]["value"] == "own/gated"
    assert "secrets" not in hub.posts
    assert ("recirc_core/old.py" in hub.files, "presets/earlier.json" in hub.files) == (False, True)
    assert hub.files["README.md"].startswith(b"---\n")

    for name, content in hub.files.items():
        (tmp_path / "space" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "space" / name).write_bytes(content)
    script = "from recirc_core.storage import presets; from recirc_core.serving.catalog import configured_mixers as m\n"
    script += "print(presets.preset_for('own/gated', 30).example.prompt_tokens, *(each.base.model for each in m()))"
    wiped = os.environ | {"RECIRC_HOME": str(tmp_path / "wiped")}
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "space", env=wiped, text=True)
    assert found.split() == [str(example.prompt_tokens), "own/gated"]


def test_the_token_is_stored_only_when_asked(deploy, hub):
    deploy("a/b", "--model", "own/gated", "--store-token")
    assert hub.posts["secrets"] == {"key": "HF_TOKEN", "value": TOKEN}


def test_deploying_again_keeps_the_hardware_and_the_models(deploy, hub):
    assert "Deployed" in deploy("a/b")
    assert not {"hardware", "variables"} & set(hub.posts)


def test_deploying_from_another_machine_keeps_what_the_owner_tuned(deploy, hub, monkeypatch, tmp_path):
    model = "google/gemma-3-4b-pt"
    saved = save_preset(Preset(model=model, example=preset_for(FALLBACK, 30).example)).read_bytes()
    deploy("a/b", "--model", model)
    monkeypatch.setenv("RECIRC_HOME", str(tmp_path / "another"))
    assert f"prepared for {model}." in deploy("a/b")
    assert saved in hub.files.values()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a/b", "--dry-run"], "nothing was changed"),
        (["a/b", "--model", "own/closed"], "can't read own/closed"),
        (["a/b", "--hardware", "abacus"], "no hardware called"),
        (["a/b", "--model", "/a/folder"], "can't use a local folder"),
        (["nameless"], "OWNER/NAME"),
    ],
)
def test_a_dry_run_or_a_refusal_changes_nothing(deploy, hub, arguments, words):
    assert words in deploy(*arguments)
    assert (hub.posts, len(hub.files)) == ({}, 2)


def test_a_refusal_by_the_hub_is_passed_on_without_the_token(deploy):
    assert "(the token) may not write here" in deploy("a/forbidden")
