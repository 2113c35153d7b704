"""What users have stored must open in every later release.

Never edit a sample: add one for each new version.
"""

import io
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from recirc_core import Loops, Recirculation, load_mixer
from recirc_core.data.overlap import sketch
from recirc_core.models.checkpoints import fetch
from recirc_core.paths import bundled
from recirc_core.present import tables
from recirc_core.present.plots.heatmap import colour_limit, layer_map
from recirc_core.results.mixers import MixerCard
from recirc_core.results.presets import Preset
from recirc_core.results.requests import Request
from recirc_core.results.runs import Run
from recirc_core.results.showcases import Showcases
from recirc_core.storage.files import read_record
from recirc_core.storage.links import from_link, to_link
from recirc_core.storage.mixers import save_mixer
from recirc_core.storage.presets import PREPARED, preset_for, save_preset
from recirc_core.ui.features.maps import map_entry
from recirc_core.ui.results.drawing import draw_view
from tests import tiny

SAMPLES = Path(__file__).parents[1] / "samples"
GEMMA = "google/gemma-3-1b-pt"
LINKED = Request(
    prompt="Is 1+1 = 2? 🦀\n#yes & no",
    setting=Recirculation(11, 4, 0.15, "convex", 10),
    temperature=0.8,
    seed=7,
    bos=False,
)


def sample_json(name):
    return json.loads((SAMPLES / name).read_bytes())


def sample_link(name):
    return (SAMPLES / name).read_text().strip()


def sample_preset():
    return read_record(SAMPLES / "preset-v1.json", Preset)


def preset_with_a_map(model, **provenance_changes):
    heatmap = sample_preset().heatmap
    provenance = heatmap.provenance.model_copy(update=provenance_changes)
    return Preset(model=model, heatmap=heatmap.model_copy(update={"provenance": provenance}))


@pytest.mark.parametrize(
    "path",
    [*SAMPLES.glob("run-*.json"), *SAMPLES.glob("preset-*.json")],
    ids=lambda path: path.stem,
)
def test_a_sample_opens_whole(path):
    opened = read_record(path, Run if path.stem.startswith("run") else Preset)
    assert opened.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_bytes())


def test_the_sample_mixer_opens_whole(tmp_path):
    sample = SAMPLES / "mixer-v1"
    card = read_record(sample / "mixer.json", MixerCard)
    assert card.model_dump(mode="json", exclude_unset=True) == sample_json("mixer-v1/mixer.json")

    save_mixer(load_mixer(sample), tmp_path)
    assert read_record(tmp_path / "mixer.json", MixerCard).model_dump() == card.model_dump()
    weights = (sample / "mixer.safetensors").read_bytes()
    assert (tmp_path / "mixer.safetensors").read_bytes() == weights


def test_the_hash_by_which_stored_mixers_tell_overlap_is_unchanged():
    assert sketch([range(16)]) == {3858025501972993485}


def test_the_sample_link_opens_whole():
    assert from_link(sample_link("link-v1.txt"), None) == (GEMMA, LINKED)
    assert from_link(to_link("a/b", LINKED), None) == ("a/b", LINKED)
    assert from_link("?__theme=dark", None) is None


def test_only_several_loops_or_passes_need_a_link_of_version_2():
    loops = Loops([LINKED.setting, Recirculation(7, 2, -0.05)], 2)
    several = LINKED.model_copy(update={"setting": loops})
    assert from_link(sample_link("link-v2.txt"), None) == (GEMMA, several)
    assert from_link(to_link("a/b", several), None) == ("a/b", several)
    assert to_link("a/b", LINKED).startswith("?v=1&")
    assert to_link("a/b", several).startswith("?v=2&")


def test_a_link_of_version_1_has_one_second_pass_whatever_it_says():
    fields = "source=4&destination=1&alpha=0.1&passes=3"
    _, version_1 = from_link(f"?v=1&{fields}", None)
    _, version_2 = from_link(f"?v=2&{fields}", None)
    assert version_1.setting == Recirculation(4, 1, 0.1)
    assert version_2.setting == Loops([Recirculation(4, 1, 0.1)], 3)


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ("?v=3", "version 3"),
        ("?v=2&loops=4:1", "must be written as"),
        ("?v=2&loops=4:1:0&passes=x", "damaged"),
        ("?v=1&source=1&destination=2&alpha=0", "must be above"),
        ("?v=1&source=2", "damaged"),
    ],
)
def test_a_bad_link_names_its_cause(link, cause):
    with pytest.raises(ValueError, match=cause):
        from_link(link, None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "newer release"),
        ({"format": "other"}, "not a saved run"),
        ({"score": 1}, "damaged: score"),
    ],
)
def test_a_bad_run_names_its_cause(tmp_path, change, cause):
    (tmp_path / "run.json").write_text(json.dumps(sample_json("run-v1.json") | change))
    with pytest.raises(ValueError, match=cause):
        read_record(tmp_path / "run.json", Run)


@pytest.mark.parametrize(
    "field",
    ["score.provenance.date", "request.max_new_tokens", "request.seed", "request.setting.beta"],
)
def test_nothing_is_made_up_for_what_a_run_lacks(tmp_path, field):
    run = sample_json("run-v1.json")
    *parents, name = field.split(".")
    part = run
    for parent in parents:
        part = part[parent]
    del part[name]
    (tmp_path / "run.json").write_text(json.dumps(run))
    with pytest.raises(ValueError, match=f"damaged: .*{name}"):
        read_record(tmp_path / "run.json", Run)


def test_every_shipped_preset_is_found_by_its_models_name():
    shipped = [read_record(path, Preset) for path in bundled("presets").glob("*.json")]
    assert all(preset_for(preset.model, 48) == preset for preset in shipped)
    assert sum(named.published for preset in shipped for named in preset.settings) == 10
    assert preset_for(GEMMA, 26).settings[0].setting == Recirculation(10, 4, 0.07)


def test_the_owners_preset_comes_before_the_published_ones_if_it_helps():
    sample = sample_preset()
    for helps, published in ((True, [False, True, True]), (False, [True, True, False])):
        tuned = sample.settings[0].model_copy(update={"recommended": helps})
        save_preset(sample.model_copy(update={"model": GEMMA, "settings": [tuned]}))
        merged = preset_for(GEMMA, 30)
        assert [named.published for named in merged.settings] == published
        assert merged.heatmap == sample.heatmap


def test_a_damaged_preset_is_left_out():
    path = save_preset(sample_preset().model_copy(update={"model": GEMMA}))
    path.write_text("This is no preset.")
    assert [named.published for named in preset_for(GEMMA, 30).settings] == [True, True]


def test_a_preset_is_void_once_a_folder_holds_other_weights(checkpoint):
    save_preset(sample_preset().model_copy(update={"model": checkpoint()}))
    preset = preset_for(checkpoint(), 30)
    assert preset.heatmap is None
    assert preset.example is None
    assert preset.settings[0].label == "Untuned starting point"


@pytest.mark.parametrize("from_older_release", [False, True])
def test_a_preset_outlives_a_touched_config_but_not_new_weights(
    checkpoint, tmp_path, from_older_release
):
    folder = shutil.copytree(checkpoint(), tmp_path / "model")
    revision = "local-0123456789abcdef" if from_older_release else fetch(str(folder)).revision
    path = save_preset(preset_with_a_map(str(folder), revision=revision))
    os.utime(folder / "config.json", (1, 1))
    assert preset_for(str(folder), 30).heatmap

    tiny.build("gemma3").bfloat16().save_pretrained(folder)
    later = path.stat().st_mtime + 1  # File times are too coarse to be left to the clock.
    os.utime(folder / "model.safetensors", (later, later))
    assert preset_for(str(folder), 30).heatmap is None


@pytest.mark.parametrize(
    "change", [{}, {"engine": 0}, {"revision": "older"}, {"dtype": "bfloat16"}]
)
def test_a_prepared_map_is_dropped_once_the_model_would_give_another(change):
    running = sample_preset().heatmap.provenance
    save_preset(preset_with_a_map("a/b", **change), PREPARED)
    is_dropped = preset_for("a/b", 30, running).heatmap is None
    assert is_dropped == bool(change)


def test_csv_cells_never_start_like_a_formula():
    formulas = ["=1+1", " +1", "-x", "@a", "\tb"]
    cells = [*formulas, "plain, é"]
    written = tables.to_csv(pd.DataFrame({"text": cells, "delta": -0.5}))
    table = pd.read_csv(io.StringIO(written))
    assert list(table["text"]) == [f"'{formula}" for formula in formulas] + ["plain, é"]
    assert list(table["delta"]) == [-0.5] * len(cells)


def test_the_map_marks_published_settings_and_keeps_small_effects_visible():
    figure = layer_map(26, None, preset_for(GEMMA, 26).settings)
    (stars,) = figure.select_traces({"name": "published setting"})
    assert list(zip(stars.y, stars.x, strict=True)) == [(10, 4), (11, 4)]
    assert figure.layout.coloraxis.cmin == -figure.layout.coloraxis.cmax
    assert colour_limit([-0.2, 0.1, 0.2, 40, 900]) == colour_limit([0.001]) == 0.5


def test_a_link_that_lost_its_prompt_still_opens_its_setting():
    _, request = from_link("?v=1&source=4&destination=1&alpha=0.1", None)
    assert (request.prompt, request.setting) == ("", Recirculation(4, 1, 0.1))


def test_gemmas_published_map_is_whole_and_marked_as_not_ours():
    published = preset_for("google/gemma-3-1b-it", 26).heatmap
    assert len({(cell.source, cell.destination) for cell in published.cells}) == 26 * 25 / 2
    shown = draw_view(map_entry("google/gemma-3-1b-it", 26, published), published, settings=[])
    for words in ("Not ours", "ModelCloud/Recirculation", "arXiv, C4 and PG-19"):
        assert words in shown
    assert "too short" not in shown


def test_showcases_of_version_1_open_whole():
    showcases = read_record(SAMPLES / "showcases-v1.json", Showcases)
    assert showcases.model_dump(mode="json") == sample_json("showcases-v1.json")
    assert [showcase.holds for showcase in showcases.tried] == [True, False]
