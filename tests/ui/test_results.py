"""Entries of History, with no browser and no model."""

import json
import re

import pytest

from recirc_core.experiments import Bars
from recirc_core.serving.catalog import Catalog
from recirc_core.storage import Run, read_record
from recirc_core.ui.plots.figures import bar_chart
from recirc_core.ui.results.drawing import download, draw
from recirc_core.ui.results.entries import history_in, run_entry
from recirc_core.ui.results.kinds import KINDS, declared, result_of
from recirc_core.ui.results.views import explained
from recirc_core.ui.server.uploads import is_upload
from tests.release.record import SAMPLES

HISTORY = SAMPLES / "history-v1.json"


@pytest.fixture(scope="module")
def catalog(checkpoint):
    return Catalog([checkpoint()])


def test_the_sample_history_opens_whole_and_has_every_kind(catalog):
    entries, stored = history_in(HISTORY).entries, json.loads(HISTORY.read_bytes())["entries"]
    assert {entry.kind for entry in entries} == KINDS.keys()
    for entry, original in zip(entries, stored, strict=True):
        result = result_of(entry)
        assert (
            entry.model_dump(mode="json") | {"result": result.model_dump(mode="json", exclude_unset=True)} == original
        )
        if entry.kind == "experiment":
            assert declared(result)[1].model_dump(mode="json", exclude_unset=True) == original["result"]["result"]
        assert entry.label.model in draw(catalog, entry)
        assert all(download(catalog, [entry], what)[1] for what in KINDS[entry.kind].downloads)


@pytest.mark.parametrize(("name", "words"), [("conversation-v1", "Both sides go on from"), ("vote-v1", "No verdict")])
def test_a_saved_conversation_or_vote_opens_whole(catalog, tmp_path, name, words):
    stored = json.loads((SAMPLES / f"{name}.json").read_bytes())
    (entry,) = history_in(SAMPLES / f"{name}.json").entries
    assert result_of(entry).model_dump(mode="json", exclude_unset=True) == stored
    assert words in draw(catalog, entry)
    (tmp_path / "newer.json").write_text(json.dumps(stored | {"version": 2}))
    with pytest.raises(ValueError, match="newer release"):
        history_in(tmp_path / "newer.json")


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
    (tmp_path / "history.json").write_text(HISTORY.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=cause):
        history_in(tmp_path / "history.json")


def test_a_released_run_becomes_an_entry_whole():
    for name in ("run-v1.json", "run-v1-adaptive.json"):
        (entry,) = history_in(SAMPLES / name).entries
        assert result_of(entry) == read_record(SAMPLES / name, Run)


def test_a_bfloat16_run_says_that_small_deltas_are_rounding(catalog):
    text = (SAMPLES / "run-v1.json").read_text(encoding="utf-8")
    runs = [Run.model_validate_json(text.replace("float32", dtype)) for dtype in ("float32", "bfloat16")]
    assert ["within rounding" in draw(catalog, run_entry(run)) for run in runs] == [False, True]


def test_a_bar_that_is_too_short_to_judge_has_no_error_bar():
    figure = bar_chart(Bars("", "", {"judged": (1, (0.5, 2)), "short": (3, None)}))
    assert (figure.data[0].error_y.array, figure.data[0].error_y.arrayminus) == ((1, None), (0.5, None))


def test_a_term_is_explained_once_and_the_rest_stays_text():
    html = explained("<b>Nats, more nats, and BOS in nature")
    assert re.findall(r">(\w+)</dfn>", html) == ["Nats", "BOS"]
    assert html.startswith("&lt;b&gt;")


def test_a_page_can_name_no_file_but_an_upload(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(uploads := tmp_path / "uploads"))
    uploads.mkdir()
    for path in (uploads / "mine.txt", tmp_path / "secret.txt"):
        path.touch()
    named = [uploads / "mine.txt", tmp_path / "secret.txt", uploads / ".." / "secret.txt", uploads, ""]
    assert [is_upload(str(path)) for path in named] == [True, False, False, False, False]
