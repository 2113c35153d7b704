"""The experiments of the Lab, and adding an experiment or a feature in one file."""

import json
import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

from recirc_core import Recirculation
from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.registry.experiment import all_experiments
from recirc_core.serving.space_files import gather
from tests.browser.helpers import (
    APP,
    box,
    chart_in,
    download,
    history,
    note_above,
    open_panel,
    open_tab,
    read_chart,
    reload,
    result,
    run,
    running_app,
)
from tests.browser.small_app import FEW_ITEMS
from tests.forking import output_of

EXAMPLES = APP.parent / "docs" / "examples"

JUDGED_ON_OTHER_ITEMS = re.compile(f"{FEW_ITEMS} items.*had no part in choosing it", re.S)
# Words that only each experiment's own result has.
SIGNS = {
    "Instruction game": f"{FEW_ITEMS} items of the instruction game",
    "Contextualization": f"{FEW_ITEMS} items of contextualization",
    "Multiple choice": "24 items of bundled questions, acc",
    "Word problems": "8 items of bundled sums, acc",
    "Perplexity over corpora": "LongPPL",
    "Which tokens matter": "Kinds of word",
    "Heatmap on the instruction game": JUDGED_ON_OTHER_ITEMS,
    "Heatmap on contextualization": JUDGED_ON_OTHER_ITEMS,
    "Looping control": "with looping",
}


def run_entry(page, title):
    page.locator(f"#experiment input[value='{title}']").check()
    expect(result(page, "experiment")).to_have_count(0)
    return run(page, "experiment")


def test_each_experiment_is_one_click(visit, tiny_app):
    entries = [entry for experiment in all_experiments() for entry in experiment.pages]
    assert SIGNS.keys() == {entry.title for entry in entries}
    page = visit(tiny_app, charts=True)
    open_panel(page, "experiment")
    for title, sign in SIGNS.items():
        shown = run_entry(page, title)
        for words in (title, sign, "The paper's result"):
            expect(shown).to_contain_text(words, use_inner_text=True)
        if title == "Word problems":
            assert not re.search(r"exact_match|\(0%\)", shown.inner_text())
    expect(chart_in(page, "experiment", 1)).to_contain_text("Looping")
    end_of_scale = "plot.layout.coloraxis.cmax"
    recirculation, looping = (chart_in(page, "experiment", number) for number in (0, 1))
    assert read_chart(recirculation, end_of_scale) == read_chart(looping, end_of_scale)


@pytest.fixture(scope="module")
def extended_copy(tmp_path_factory):
    """A copy of the app with two more files, which are those that docs/architecture.md shows."""
    app = tmp_path_factory.mktemp("extended") / "app"
    gather(app, [], [])
    shutil.copy(EXAMPLES / "winners.py", app / "recirc_core" / "registry")
    shutil.copy(EXAMPLES / "most_helped.py", app / "recirc_core" / "ui" / "features")
    return app


@pytest.fixture(scope="module")
def extended_app(extended_copy, checkpoint):
    environment = {"RECIRC_MODELS": checkpoint(), "RECIRC_IDLE_WORK": "off"}
    command = [extended_copy / "app.py"]
    with running_app(extended_copy.parent, command, fresh=False, **environment) as address:
        yield address


@pytest.mark.xdist_group("extended_app")
def test_an_experiment_in_one_file_has_a_command_a_page_entry_and_exports(
    visit, extended_copy, extended_app, checkpoint, model, tmp_path
):
    table = tmp_path / "printed.csv"
    command = ["-m", "recirc_core.cli", "winners", "--model", checkpoint()]
    command += ["--max-tokens", "200", "--json", "--csv", table]
    printed = json.loads(output_of(command, tmp_path, cwd=extended_copy))
    ids = model.tokenizer.plain_prompt(HELD_OUT_PASSAGES.texts[0]).ids[:200]
    setting = Recirculation(**printed["setting"])
    is_better = model.token_losses(ids, setting) < model.token_losses(ids, None)
    assert printed["better"] == is_better.sum()

    page = visit(extended_app, charts=True)
    open_panel(page, "experiment")
    shown = run_entry(page, "Winners and losers")
    expect(shown).to_contain_text(f"{printed['better']} of 199 tokens")
    saved = json.loads(download(shown, "Result (JSON)", tmp_path).read_bytes())
    assert saved | {"provenance": None} == printed | {"provenance": None}
    assert download(shown, "Table (CSV)", tmp_path).read_bytes() == table.read_bytes()
    assert list(pd.read_csv(table)["Tokens"]) == list(printed["groups"])
    expect(chart_in(page, "experiment")).to_contain_text("Who gains")


@pytest.mark.xdist_group("extended_app")
def test_a_feature_in_one_file_has_a_tab_a_result_a_history_entry_and_a_download(
    visit, extended_app, tmp_path
):
    page = visit(extended_app)
    open_tab(page, "Lab", "Most helped")
    box(page, "most_helped_text").fill("<b>The key</b> was moved from the red box to the blue one.")
    shown = run(page, "most_helped")
    expect(shown.locator(".of-text")).to_contain_text("<b>The key</b> was moved")

    saved = download(shown, "Result (JSON)", tmp_path)
    tokens = json.loads(saved.read_bytes())["tokens"]
    assert (saved.name, len(tokens)) == ("most-helped.json", 5)
    changes = [f"{change:+.3f} nats" for _, change in tokens]
    expect(shown.locator("td:last-child")).to_have_text(changes)

    box(page, "most_helped_text").fill("Another text.")
    expect(note_above(page, "most_helped")).to_contain_text("not for the text that you have now")
    open_tab(page, "Compare")
    reload(page)
    expect(history(page)).to_have_count(1)
    history(page).get_by_role("button", name="Open").click()
    expect(shown).to_be_visible()
    expect(shown.locator("td:last-child")).to_have_text(changes)
