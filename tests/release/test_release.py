"""What dc98064 offered still works, and gives what it gave. Later releases may add flags and keys."""

import json
import re

import pytest
from huggingface_hub import constants

from recirc_core import Recirculation, load_mixer
from recirc_core.cli.app import build_app
from recirc_core.serving.catalog import Catalog
from tests.release import record
from tests.release.record import differences

FLAGS, RESULTS = (
    json.loads((record.SAMPLES / "release-dc98064" / f"{name}.json").read_bytes()) for name in ("flags", "results")
)
NUMBER = re.compile(r"[−+-]?\d[\d,]*\.\d+(?:e[+-]\d+)?")


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    record.lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECIRC_HOME", "home")


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_as_it_was(command):
    assert differences(FLAGS[command], record.flags_of(build_app())[command]) == []


@pytest.mark.parametrize("name", RESULTS)
def test_every_command_gives_what_it_gave(name):
    old, new = RESULTS[name], record.outputs_of(record.COMMANDS[name])
    assert differences(old["json"], new["json"]) == []
    # The figures are held by the JSON, since a rounded one can tip over.
    for form in old.keys() - {"json"}:
        assert NUMBER.sub("#", new[form]).split() == NUMBER.sub("#", old[form]).split()


def test_unfinished_training_goes_on_from_its_step(monkeypatch):
    from torch.optim import AdamW

    steps, step = [], AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda self, *closure: steps.append(1) or step(self, *closure))
    record.run(*record.COMMANDS["resume"].split(), "--model", "model")
    assert (len(steps), load_mixer("home/mixers/unfinished").steps) == (12 - 5, 12)


def test_a_saved_preset_and_mixer_are_offered(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--own--model", "a" * 40
    for folder in ("refs", "snapshots"):
        (repository / folder).mkdir(parents=True)
    (tmp_path / "model").rename(repository / "snapshots" / commit)
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    offered, saved = (
        Catalog(["own/model"]).default,
        json.loads((tmp_path / "home/presets/own--model.json").read_bytes()),
    )
    assert offered.settings[0].setting == Recirculation(**saved["settings"][0]["setting"])
    assert [each.model_dump(mode="json") for each in (offered.heatmap, offered.example)] == [
        saved["heatmap"],
        saved["example"],
    ]
    assert [mixer.digest for mixer in offered.mixers] == [load_mixer("home/mixers/mine").digest]
