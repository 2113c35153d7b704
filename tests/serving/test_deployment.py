"""`recirc deploy` against a stand-in for the Hub."""

import json
import threading
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from recirc_core.cli import main
from recirc_core.data.dataset import TUNING_PASSAGES
from recirc_core.paths import bundled
from recirc_core.results.presets import Preset
from recirc_core.results.runs import Run
from recirc_core.serving import space_files
from recirc_core.serving.catalog import FALLBACK
from recirc_core.storage.files import read_record
from recirc_core.storage.mixers import load_mixer, save_mixer
from recirc_core.storage.presets import PREPARED, preset_for, save_preset
from tests.forking import output_of
from tests.release.record import SAMPLES
from tests.serving.space_hub import READ_TOKEN, TOKEN, SpaceHub

MODEL = "own/gated"
PRIVATE_NAME = "patients-2026.csv"
# These are paths in the Space.
SAVED_PRESET = "presets/presets/own--gated.json"
PREPARED_PRESET = "presets/prepared/own--gated.json"


@pytest.fixture
def hub(monkeypatch):
    with SpaceHub() as hub:
        threading.Thread(target=lambda: hub.serve_forever(poll_interval=0.01), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.delenv("RECIRC_SPACE_TOKEN", raising=False)
        yield hub
        hub.shutdown()


@pytest.fixture
def deploy_whole_app(hub, capsys):
    """Run the command, and return all that it says, which must hold no token."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["deploy", *arguments])
        output = "".join(capsys.readouterr()) + str(ended.value.code or "")
        assert TOKEN not in output
        assert READ_TOKEN not in output
        return output

    return run


@pytest.fixture
def deploy(deploy_whole_app, monkeypatch):
    """Deploy with one empty file in place of the app's several hundred, which take a second."""
    monkeypatch.setattr(space_files, "_copy_app", lambda folder: (folder / "app.py").touch())
    return deploy_whole_app


def on_private_file(measured):
    text = measured.text.model_copy(update={"name": PRIVATE_NAME})
    return measured.model_copy(update={"text": text})


@pytest.fixture
def owners_mixer(mixer, home):
    """The folder of a mixer for MODEL that was trained and judged on a private file."""
    changes = {
        "base": mixer.base.model_copy(update={"model": MODEL}),
        "data": mixer.data.model_copy(update={"name": PRIVATE_NAME}),
        "held_out": tuple(on_private_file(evaluation) for evaluation in mixer.held_out),
    }
    folder = home / "mixers" / "mine"
    save_mixer(mixer.model_copy(update=changes), folder)
    return folder


@pytest.fixture
def shipped_preset():
    return preset_for(FALLBACK, 30)


@pytest.fixture
def example():
    return read_record(SAMPLES / "run-v1.json", Run)


@pytest.fixture
def owners_preset(shipped_preset, example):
    """The file of a preset that was tuned on a private file. Idle work has copied its map."""
    heatmap = on_private_file(shipped_preset.heatmap)
    save_preset(Preset(model=MODEL, heatmap=heatmap, example=example), PREPARED)
    settings = shipped_preset.settings
    return save_preset(Preset(model=MODEL, settings=settings, heatmap=heatmap, example=example))


def owners_files(hub):
    """Return what the Space holds beyond the presets and mixers that ship."""
    presets = [name for name in hub.files if name.startswith("presets/")]
    return {name for name in presets if not (bundled("presets").parent / name).exists()}


def names_the_private_file(hub):
    return any(PRIVATE_NAME.encode() in content for content in hub.files.values())


def download(hub, folder):
    for name, content in hub.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


PRINT_WHAT_THE_SPACE_FINDS = """
import gc
gc.disable()  # The imports are much quicker without it.
from recirc_core.serving.catalog import configured_mixers
from recirc_core.storage.presets import preset_for
print(preset_for("own/gated", 30).heatmap.provenance.date)
for mixer in configured_mixers():
    print(mixer.base.model)
"""


@pytest.mark.slow
def test_a_space_gets_the_app_and_runs_with_what_was_chosen(
    deploy_whole_app, hub, shipped_preset, owners_mixer, tmp_path
):
    heatmap = shipped_preset.heatmap
    on_bundled_text = {"text": heatmap.text.model_copy(update={"name": TUNING_PASSAGES.name})}
    provenance = heatmap.provenance.model_copy(update={"model": MODEL})
    heatmap = heatmap.model_copy(
        update={"screen": None, "provenance": provenance, **on_bundled_text}
    )
    preset = Preset(model=MODEL, settings=shipped_preset.settings, heatmap=heatmap)
    prepared_file = save_preset(preset, PREPARED)
    output = deploy_whole_app(
        "a/b", "--model", MODEL, "--hardware", "cpu-basic", "--mixer", str(owners_mixer)
    )
    assert "Deployed" in output
    assert "own/gated won't load until the Space has a secret" in output
    assert hub.posts["hardware"]["flavor"] == "cpu-basic"
    assert hub.posts["variables"]["value"] == MODEL
    assert "secrets" not in hub.posts
    assert json.loads(hub.files[PREPARED_PRESET]) == json.loads(prepared_file.read_bytes())
    assert "recirc_core/old.py" not in hub.files
    assert hub.files["README.md"].startswith(b"---\n")

    printed = output_of(
        ["-c", PRINT_WHAT_THE_SPACE_FINDS],
        tmp_path,
        cwd=download(hub, tmp_path / "space"),
        RECIRC_HOME=str(tmp_path / "wiped"),
    )
    assert set(printed.split()) == {str(heatmap.provenance.date), MODEL, FALLBACK}


@pytest.mark.slow
def test_the_shipped_mixers_are_deployed_unchanged(deploy_whole_app, hub):
    deploy_whole_app("a/b")
    shipped = list(bundled("presets").rglob("*.safetensors"))
    assert shipped
    for path in shipped:
        name = path.relative_to(bundled("presets").parent).as_posix()
        assert hub.files[name] == path.read_bytes()


def test_a_deleted_preset_is_not_published_through_its_prepared_copy(
    deploy, hub, owners_preset, example
):
    owners_preset.unlink()
    private_request = example.request.model_copy(update={"prompt": PRIVATE_NAME})
    private_example = example.model_copy(update={"request": private_request})
    save_preset(Preset(model="own/other", example=private_example), PREPARED)
    deploy("a/b", "--model", MODEL, "--model", "own/other")
    assert json.loads(hub.files[PREPARED_PRESET])["model"] == MODEL
    assert not names_the_private_file(hub)


@pytest.mark.slow
@pytest.mark.usefixtures("owners_mixer", "owners_preset")
class TestWithAMixerAndAPreset:
    @pytest.mark.parametrize("visibility", [None, "public", "protected"])
    def test_nothing_is_published_unasked(self, deploy, hub, visibility):
        hub.visibility = visibility
        output = deploy("a/b", "--model", MODEL)
        assert owners_files(hub) == set()
        assert not names_the_private_file(hub)
        assert "The Space is public. Anyone will be able to download" in output
        assert "Keeping back your mixer" in output
        assert "Keeping back your preset" in output

    def test_what_is_published_has_no_file_names_and_no_sketch(
        self, deploy, hub, owners_mixer, tmp_path
    ):
        output = deploy("a/b", "--model", MODEL, "--presets", "--mixer", str(owners_mixer))
        assert not names_the_private_file(hub)
        assert json.loads(hub.files[SAVED_PRESET])["heatmap"]["text"]["name"] == "the owner's text"
        assert all(f"  {name}\n" in output for name in owners_files(hub))

        (card,) = [name for name in owners_files(hub) if name.endswith("mixer.json")]
        published = load_mixer(download(hub, tmp_path / "space") / card)
        original = load_mixer(owners_mixer)
        assert original.training_sketch
        assert not published.training_sketch
        assert f"as {published.short_digest}" in output
        assert all(map(torch.equal, published.network.parameters(), original.network.parameters()))

    @pytest.mark.parametrize(
        ("visibility", "flags"), [(None, ["--private"]), ("public", ["--private"]), ("private", [])]
    )
    def test_a_private_space_gets_everything_and_is_private_first(
        self, deploy, hub, owners_mixer, visibility, flags
    ):
        hub.visibility = visibility
        assert "The Space is private" in deploy("a/b", "--model", MODEL, *flags)
        assert hub.visibilities_at_upload == {"private"}
        assert SAVED_PRESET in hub.files
        assert (owners_mixer / "mixer.safetensors").read_bytes() in hub.files.values()

    def test_nothing_is_uploaded_to_a_space_that_could_not_be_made_private(self, deploy, hub):
        assert "only an admin" in deploy("a/locked", "--model", MODEL, "--private")
        assert hub.visibilities_at_upload == set()

    def test_deploying_again_removes_what_is_no_longer_chosen(self, deploy, hub, owners_mixer):
        hub.files["notes.md"] = b"The owner put this here."
        deploy("a/b", "--model", MODEL, "--presets", "--mixer", str(owners_mixer))
        published = owners_files(hub)
        assert len(published) == 5
        _, _, announced = deploy("a/b", "--dry-run").partition("no longer chosen")
        assert all(name in announced for name in published)
        assert f"prepared for {MODEL}." in deploy("a/b")
        assert owners_files(hub) == set()
        assert "notes.md" in hub.files

    def test_a_named_mixer_for_another_model_is_refused(self, deploy, hub, owners_mixer):
        assert "which is not offered" in deploy("a/b", "--mixer", str(owners_mixer))
        assert hub.visibilities_at_upload == set()


def fine_grained(*permissions):
    scopes = {"global": [], "scoped": [{"permissions": permissions}]}
    return {"role": "fineGrained", "fineGrained": scopes}


@pytest.mark.parametrize("access", [{"role": "read"}, fine_grained("repo.content.read")])
def test_a_token_that_can_only_read_is_stored(deploy, hub, monkeypatch, access):
    hub.access[READ_TOKEN] = access
    monkeypatch.setenv("RECIRC_SPACE_TOKEN", READ_TOKEN)
    deploy("a/b", "--model", MODEL, "--store-token")
    assert hub.posts["secrets"] == {"key": "HF_TOKEN", "value": READ_TOKEN}


@pytest.mark.parametrize(
    "access", [{"role": "write"}, fine_grained("repo.content.read", "repo.write"), {}]
)
def test_a_token_that_may_write_is_never_stored(deploy, hub, monkeypatch, access):
    hub.access[READ_TOKEN] = access
    monkeypatch.setenv("RECIRC_SPACE_TOKEN", READ_TOKEN)
    assert "can do more than read" in deploy("a/b", "--store-token")
    assert hub.posts == {}


def test_deploying_again_keeps_the_hardware_and_the_models(deploy, hub):
    assert "Deployed" in deploy("a/b")
    assert "hardware" not in hub.posts
    assert "variables" not in hub.posts


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a/b", "--dry-run", "--private"], "nothing was changed"),
        (["a/b", "--store-token"], "needs a token that can only read"),
        (["a/b", "--model", "own/closed"], "can't read own/closed"),
        (["a/b", "--hardware", "abacus"], "no hardware called"),
        (["a/b", "--model", "/a/folder"], "can't use a local folder"),
        (["nameless"], "OWNER/NAME"),
    ],
)
def test_a_dry_run_or_a_refusal_changes_nothing(deploy, hub, arguments, words):
    files = dict(hub.files)
    assert words in deploy(*arguments)
    assert hub.files == files
    assert hub.posts == {}
    assert hub.visibility == "public"


def test_a_refusal_by_the_hub_is_passed_on_without_the_token(deploy):
    assert "(the token) may not write here" in deploy("a/forbidden")


@pytest.fixture
def explorable_file(recirc, tmp_path):
    file = tmp_path / "mine.html"
    asked = ["A private boat", "--answer-start", "It", "--live", "https://example.org"]
    recirc("explorable", *asked, "--alpha", 0.5, "--max-new-tokens", 1, "--out", file)
    return str(file)


@pytest.mark.slow
def test_a_static_space_gets_the_file_alone_after_what_it_holds_is_listed(
    deploy, hub, explorable_file
):
    hub.visibility = None
    hub.files = {}
    listed = deploy("a/b", "--static", explorable_file, "--dry-run")
    for public in ("Anyone will be able to see", "'A private boat'", "'It'", "https://example.org"):
        assert public in listed
    assert hub.visibility is None

    assert "Deployed" in deploy("a/b", "--static", explorable_file)
    assert (hub.sdk, hub.visibility) == ("static", "public")
    assert not hub.posts.keys() & {"hardware", "secrets"}
    assert hub.files.keys() == {"index.html", "README.md"}
    assert hub.files["index.html"] == Path(explorable_file).read_bytes()
    assert b"\nsdk: static\n" in hub.files["README.md"]

    hub.visibilities_at_upload.clear()
    assert "replaces its index.html" in deploy("a/b", "--static", explorable_file, "--private")
    assert hub.visibilities_at_upload == {"private"}


@pytest.mark.slow
def test_neither_kind_of_space_replaces_the_other(deploy, hub, explorable_file):
    files = dict(hub.files)
    assert "a/b is a gradio Space" in deploy("a/b", "--static", explorable_file)
    hub.sdk = "static"
    assert "a/b is a static Space" in deploy("a/b")
    assert hub.files == files


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--static", __file__], "not an explorable"),
        (["--static", "missing.html"], "can't be read"),
        (["--static", "--hardware", "cpu-basic"], "runs no model"),
        ([__file__], "Add --static"),
    ],
)
def test_a_mistake_about_a_static_space_is_refused(deploy, hub, arguments, cause):
    assert cause in deploy("a/b", *arguments)
    assert not hub.visibilities_at_upload
