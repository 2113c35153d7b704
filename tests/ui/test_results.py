"""Entries of History, with no browser and no model."""

import json

import pytest

from recirc_core.results.runs import Run
from recirc_core.serving.catalog import Catalog
from recirc_core.storage.files import read_record
from recirc_core.ui.feature import all_features, feature_of
from recirc_core.ui.features.compare import run_entry
from recirc_core.ui.features.experiments import declared
from recirc_core.ui.results.drawing import draw
from recirc_core.ui.results.entries import result_of
from recirc_core.ui.server.downloads import download
from recirc_core.ui.server.importing import history_in
from recirc_core.ui.uploads import is_upload
from tests.release.record import SAMPLES

HISTORY = SAMPLES / "history-v1.json"


@pytest.fixture(scope="module")
def catalog(checkpoint):
    return Catalog([checkpoint()])


def as_stored(record):
    return record.model_dump(mode="json", exclude_unset=True)


def test_the_sample_history_opens_whole_and_has_every_kind():
    entries = history_in(HISTORY).entries
    stored_entries = json.loads(HISTORY.read_bytes())["entries"]
    kinds = {kind for kind, feature in all_features().items() if feature.result is not None}
    assert {entry.kind for entry in entries} == kinds
    for entry, stored in zip(entries, stored_entries, strict=True):
        result = result_of(entry)
        assert entry.model_dump(mode="json") | {"result": as_stored(result)} == stored
        if entry.kind == "experiment":
            _, parsed = declared(result)
            assert as_stored(parsed) == stored["result"]["result"]


@pytest.mark.slow
def test_every_entry_of_the_sample_history_is_drawn_and_has_its_downloads(catalog):
    for entry in history_in(HISTORY).entries:
        assert entry.label.model in draw(catalog, entry)
        for name in feature_of(entry).downloads:
            _, content = download(catalog, [entry], name)
            assert content


@pytest.mark.parametrize(
    ("name", "words"), [("conversation-v1", "Both sides go on from"), ("vote-v1", "No verdict")]
)
def test_a_saved_conversation_or_vote_opens_whole(catalog, tmp_path, name, words):
    path = SAMPLES / f"{name}.json"
    stored = json.loads(path.read_bytes())
    (entry,) = history_in(path).entries
    assert as_stored(result_of(entry)) == stored
    assert words in draw(catalog, entry)

    newer = tmp_path / "newer.json"
    newer.write_text(json.dumps(stored | {"version": 2}))
    with pytest.raises(ValueError, match="newer release"):
        history_in(newer)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1,"entries"', '"version":2,"entries"', "newer release"),
        ('"kind":"map"', '"kind":"movie"', "Nothing was imported, because of entry.*'movie'"),
        ('"plain_perplexity"', '"other"', "Nothing was imported.*damaged"),
        ("}\n]", "", "damaged or cut short"),
    ],
)
def test_a_bad_history_names_its_cause(tmp_path, old, new, cause):
    path = tmp_path / "history.json"
    path.write_text(HISTORY.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=cause):
        history_in(path)


@pytest.mark.parametrize("name", ["run-v1.json", "run-v1-adaptive.json"])
def test_a_released_run_becomes_an_entry_whole(name):
    (entry,) = history_in(SAMPLES / name).entries
    assert result_of(entry) == read_record(SAMPLES / name, Run)


def test_a_bfloat16_run_gives_its_rounding_and_warns_only_if_it_was_stored_without(catalog):
    text = (SAMPLES / "run-v1.json").read_text(encoding="utf-8")
    in_float32 = Run.model_validate_json(text)
    without_rounding = Run.model_validate_json(text.replace("float32", "bfloat16"))
    score = without_rounding.score.model_copy(update={"token_rounding": 0.07})
    with_rounding = without_rounding.model_copy(update={"score": score})

    assert "within rounding" not in draw(catalog, run_entry(in_float32))
    assert "within rounding" in draw(catalog, run_entry(without_rounding))
    html = draw(catalog, run_entry(with_rounding))
    assert "within rounding" not in html
    assert "up to about 0.07 nats" in html


def test_a_run_that_shared_its_steps_says_so_and_claims_no_speed_of_its_own(catalog):
    stored = json.loads((SAMPLES / "run-v1.json").read_bytes())
    assert "server was busy" not in draw(catalog, run_entry(Run.model_validate(stored)))

    shared = {"tokens": 3, "other_jobs": 7, "tokens_per_second": 12.5}
    for answer in stored["answers"].values():
        answer["timing"] |= {"tokens_per_second": None, "shared": shared}
    html = draw(catalog, run_entry(Run.model_validate(stored)))
    assert "server was busy" in html
    assert "12.5 tokens/s, shared" in html
    assert "“decode”" not in html


def test_a_page_can_name_no_file_but_an_upload(tmp_path, monkeypatch):
    uploads = tmp_path / "uploads"
    uploads.mkdir()
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(uploads))
    upload = uploads / "mine.txt"
    upload.touch()
    secret = tmp_path / "secret.txt"
    secret.touch()

    assert is_upload(str(upload))
    for path in (secret, uploads / ".." / "secret.txt", uploads, ""):
        assert not is_upload(str(path))
