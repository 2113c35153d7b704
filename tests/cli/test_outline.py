"""Help and mistakes come from the outline. `python -m tests.cli.test_outline` writes it anew."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from recirc_core.cli import main, outline
from recirc_core.cli.app import build_app

COMMANDS = json.loads(outline.FILE.read_text(encoding="utf-8"))["commands"]


@pytest.fixture(scope="module")
def both_apps():
    stored = json.loads(outline.FILE.read_text(encoding="utf-8"))
    return build_app(), outline.app_from(stored)


def test_the_outline_is_up_to_date():
    stored = outline.FILE.read_text(encoding="utf-8")
    assert stored == outline.outline_of(build_app()), "Run `make outline`."


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["compar"],
        ["compare", "--alpah", "1"],
        ["compare", "--source", "deep"],
        ["score", "--prefill", "fast"],
        ["serve", "--port", "0"],
        ["deploy"],
        *(pytest.param([name, "--help"], marks=pytest.mark.slow) for name in COMMANDS),
    ],
    ids=" ".join,
)
def test_the_outline_says_what_the_real_commands_say(both_apps, arguments):
    real, outlined = (CliRunner().invoke(app, arguments) for app in both_apps)
    assert "Usage" in real.output
    assert (outlined.output, outlined.exit_code) == (real.output, real.exit_code)


@pytest.mark.parametrize("arguments", [["compare", "--help"], ["compare", "--source", "deep"]])
def test_help_and_mistakes_import_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "recirc_core.cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Usage" in done.stdout + done.stderr
    assert " typer\n" in done.stderr
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score --alpha 7", "must be from -1 to 1, not 7"),
        ("explorable --alpha 0.1 --alpha 7", "must be from -1 to 1, not 7"),
        ("sweep --beta half", "must be a number"),
        ("score --source 3 --destination 9", "must be above the destination"),
        ("score --loop 14:4", "must be written as"),
    ],
)
def test_the_outline_refuses_a_setting_that_no_model_could_take(arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        outline.exit_unless_there_is_work(arguments.split())


def test_an_added_experiment_is_not_refused_by_the_outline(monkeypatch, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["winners"])
    assert "No such command" in capsys.readouterr().err
    (tmp_path / "winners.py").touch()
    monkeypatch.setattr(outline, "_REGISTRY", tmp_path)
    outline.exit_unless_there_is_work(["winners"])
    assert capsys.readouterr().err == ""


if __name__ == "__main__":
    outline.FILE.write_text(outline.outline_of(build_app()), encoding="utf-8")
