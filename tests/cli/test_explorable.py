"""`recirc explorable`, and what its file holds."""

import base64
import gzip
import re
import shutil
from pathlib import Path

import pytest

from recirc_core.cli import main
from recirc_core.present.single_file import import_map
from recirc_core.serving.catalog import FALLBACK
from recirc_core.storage.explorables import shipped_demo
from recirc_core.storage.showcases import shipped_showcases


def all_text_in(file):
    """The file's own text, and all that is packed in it."""
    html = file.read_text("utf-8")
    packed = re.findall(r'type="application/gzip" id="[^"]+">([^<]+)<', html)
    return html + "".join(gzip.decompress(base64.b64decode(part)).decode() for part in packed)


@pytest.mark.slow
def test_the_file_holds_each_prompt_and_names_the_model_but_not_its_path(
    recirc, checkpoint, tmp_path
):
    out = tmp_path / "new" / "file.html"
    prompts = ["One boat", "--prompt", "Two ships", "--prompt", "One boat"]
    flags = ["--alpha", 0.5, "--alpha", -0.3, "--max-new-tokens", 3, "--out", out, "--json"]
    recorded = recirc("explorable", *prompts, *flags)
    assert [len(prompt["maps"]) for prompt in recorded["prompts"]] == [2, 2]

    loop = ["--source", 4, "--destination", 1, "--alpha", 0.5]
    run = recirc("compare", "Two ships", *loop, "--max-new-tokens", 3, "--json")
    cells = recorded["prompts"][1]["maps"][1]["cells"]
    (cell,) = (cell for cell in cells if (cell["source"], cell["destination"]) == (4, 1))
    assert cell["answer"] == "".join(run["answers"]["recirculated"]["pieces"])

    text = all_text_in(out)
    folder = Path(checkpoint())
    assert f"with {folder.name} on CPU" in text
    assert recorded["provenance"]["revision"][:12] in text
    assert recorded["provenance"]["date"] in text
    assert str(folder.parent) not in text
    assert "Try your own question" not in text


@pytest.mark.slow
def test_a_relative_path_is_not_taken_for_a_name_on_the_hub(
    recirc, checkpoint, tmp_path, monkeypatch
):
    shutil.copytree(checkpoint(), tmp_path / "secret-client" / "model")
    monkeypatch.chdir(tmp_path)
    recirc("explorable", "A", "--model", "secret-client/model", "--alpha", 1, "--max-new-tokens", 1)
    assert "secret-client" not in all_text_in(tmp_path / "explorable.html")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to record"),
        (["a boat", "--source", 3], "both --source and --destination"),
        (["a boat " * 100], "600 characters in a prompt. This one has 700"),
        (["--showcases"], "has no showcases"),
        (["--demo"], "takes only --out and --live"),
        (["a boat", "--out", "."], "not an ordinary file"),
    ],
)
def test_a_mistake_is_refused_before_the_model_loads(recirc, capsys, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        recirc("explorable", *arguments)
    assert "Loading" not in capsys.readouterr().err


def test_the_shipped_recording_agrees_with_the_shipped_showcases():
    demo = shipped_demo()
    showcases = shipped_showcases(FALLBACK).recorded
    for prompt, showcase in zip(demo.prompts, showcases, strict=True):
        assert prompt.opening == showcase.setting
        (found,) = (found for found in prompt.maps if found.alpha == showcase.setting.alpha)
        answers = [cell.answer for cell in showcase.recording.answer_map.cells]
        assert [cell.answer for cell in found.cells] == answers


@pytest.mark.slow
def test_the_demo_is_written_with_no_model(tmp_path, monkeypatch):
    monkeypatch.delattr("recirc_core.cli.explorable.choose_model")
    out = tmp_path / "demo.html"
    with pytest.raises(SystemExit) as ended:
        main(["explorable", "--demo", "--out", str(out), "--live", "https://example.org/?a=1&b=2"])
    assert not ended.value.code
    html = out.read_text("utf-8")
    assert 'href="https://example.org/?a=1&amp;b=2"' in html
    assert all(prompt.showcase.title in html for prompt in shipped_demo().prompts)


def test_its_scripts_know_nothing_of_the_server_or_the_controls():
    scripts = import_map("explorable/main.js").keys()
    assert {"loop-grid.js", "strength-slider.js", "chart.js"} <= scripts
    assert not scripts & {"server.js", "controls.js", "storage.js"}
