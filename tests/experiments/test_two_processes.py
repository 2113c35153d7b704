"""Commands that two processes share give the results of one process."""

import json

import pytest

from tests.browser.helpers import free_port
from tests.forking import forked
from tests.release.record import differences

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("two_processes")]

COMMANDS = {
    "task": "task context --sweep --stride 2 --alpha 0.2 --limit 1",
    "looping": "looping --max-tokens 20 --window 10 --stride 2",
    "screen": "sweep --screen --max-tokens 30 --window 10",
    "tune": "tune --max-tokens 10 --window 10 --stride 2 --task-limit 0",
}
# Starting takes longer than the commands do, so one pair of processes runs them all.
RUN_COMMANDS = """
import json, sys
from unittest import mock
from recirc_core.cli import main

with mock.patch("torch.distributed.destroy_process_group"):
    for arguments in json.loads(sys.argv[1]):
        try:
            main(arguments)
        except SystemExit as ended:
            assert not ended.code, ended.code
sys.modules["torch"].distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def divided(checkpoint, tmp_path_factory):
    """Each command's result from two processes, set up as `accelerate launch` sets them up."""
    flags = ["--model", checkpoint(), "--device", "cpu", "--json"]
    commands = json.dumps([command.split() + flags for command in COMMANDS.values()])
    folder = tmp_path_factory.mktemp("divided")
    environment = {
        "RECIRC_HOME": str(folder / "home"),
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }

    def process(rank):
        arguments = ["-c", RUN_COMMANDS, commands]
        return forked(arguments, folder / rank, RANK=rank, LOCAL_RANK=rank, **environment)

    with process("0") as first, process("1") as second:
        first.join(timeout=300)
        second.join(timeout=10)
    assert (first.exitcode, second.exitcode) == (0, 0)
    assert (folder / "1").read_text() == ""
    printed = (folder / "0").read_text(encoding="utf-8").splitlines()
    return dict(zip(COMMANDS, map(json.loads, printed), strict=True))


@pytest.fixture
def alone(recirc):
    return lambda name: recirc(*COMMANDS[name].split(), "--json")


def test_a_tasks_map(alone, divided):
    expected = alone("task")["best"]
    best = divided["task"]["best"]
    assert best["margin_change"] == pytest.approx(expected["margin_change"], abs=1e-5)
    assert best["setting"] == expected["setting"]
    assert best["flipped"] == expected["flipped"]


def test_looping(alone, divided):
    expected = alone("looping")
    for kind in ("recirculation", "looping"):
        changes = [cell["change_percent"] for cell in divided["looping"][kind]["cells"]]
        expected_changes = [cell["change_percent"] for cell in expected[kind]["cells"]]
        assert changes == pytest.approx(expected_changes, abs=1e-3)


def test_a_screen(alone, divided):
    expected = [cell["slope_percent"] for cell in alone("screen")["cells"]]
    slopes = [cell["slope_percent"] for cell in divided["screen"]["cells"]]
    assert slopes == pytest.approx(expected, abs=1e-3)


def test_a_race(alone, divided):
    expected = alone("tune")
    for name in ("setting", "contenders", "held_out", "control"):
        assert differences(expected[name], divided["tune"][name]) == []
