import json
import re
import shutil
import subprocess
import sys

import pandas as pd
from playwright.sync_api import expect

from recirc_core import Recirculation
from recirc_core.data.dataset import HELD_OUT_PASSAGES
from recirc_core.experiments.registry import all_experiments
from recirc_core.serving.space_files import gather
from tests.browser.helpers import APP, download, open_tab, read_chart, running_app

EXAMPLE = APP.parent / "docs" / "examples" / "winners.py"

ONE_TOKEN = "Recirculate one token"
SIGNS = {
    "Instruction game": "200 items of instruction",
    "Contextualization": "36 items of context",
    "Multiple choice": "24 items of bundled questions",
    "Word problems": "8 items of bundled sums",
    "Perplexity over corpora": "LongPPL",
    "Which tokens matter": "Word classes",
    "Heatmap on the instruction game": re.compile("24 items.*Upper bound", re.S),
    "Heatmap on contextualization": re.compile("9 items.*Upper bound", re.S),
    "Looping control": "with looping",
}


def run(page, title):
    page.get_by_role("radio", name=title, exact=True).check()
    page.locator("#run-study").click()


def test_each_experiment_is_one_click(visit, tiny_app):
    assert {*SIGNS, ONE_TOKEN} == {entry.title for each in all_experiments() for entry in each.pages}
    page = visit(tiny_app)
    open_tab(page, "Experiments")
    for title, sign in SIGNS.items():
        run(page, title)
        expect(page.locator("#study-findings")).to_contain_text(sign, timeout=300_000)
        expect(page.locator("#study-findings")).to_contain_text("The paper's result")
    expect(page.locator("#study-chart-2")).to_contain_text("Looping")
    assert len({read_chart(page, f"study-chart-{number}", "plot.layout.coloraxis.cmax") for number in (1, 2)}) == 1

    run(page, ONE_TOKEN)
    page.locator("#study-tokens [data-index='7']").click()
    expect(page.locator("#study-findings")).to_contain_text("Recirculating only")
    expect(page.locator("#study-tokens .picked")).to_have_attribute("data-index", "7")


def test_an_experiment_in_one_file_has_a_command_a_page_entry_and_exports(visit, checkpoint, model, tmp_path):
    # A copy of the app with one more file, which is the one that docs/architecture.md shows.
    app = tmp_path / "app"
    gather(app, [], [])
    shutil.copy(EXAMPLE, app / "recirc_core" / "experiments")
    command = [sys.executable, "-m", "recirc_core.cli", "winners", "--model", checkpoint(), "--max-tokens", "200"]
    table = tmp_path / "printed.csv"
    printed = json.loads(subprocess.check_output([*command, "--json", "--csv", table], cwd=app))
    ids, setting = (
        model.tokenizer.plain_prompt(HELD_OUT_PASSAGES.texts[0]).ids[:200],
        Recirculation(**printed["setting"]),
    )
    assert printed["better"] == (model.token_losses(ids, setting) < model.token_losses(ids, None)).sum()

    with running_app(tmp_path, [app / "app.py"], RECIRC_MODELS=checkpoint(), RECIRC_IDLE_WORK="off") as address:
        page = visit(address)
        open_tab(page, "Experiments")
        run(page, "Winners and losers")
        expect(page.locator("#study-findings")).to_contain_text(f"{printed['better']} of 199 tokens")
        saved = json.loads(download(page, "Result (JSON)", tmp_path).read_bytes())
        assert saved | {"provenance": None} == printed | {"provenance": None}
        assert download(page, "Table (CSV)", tmp_path).read_bytes() == table.read_bytes()
        assert list(pd.read_csv(table)["Tokens"]) == list(printed["groups"])
        expect(page.locator("#study-chart-1")).to_contain_text("Who gains")
        page.close()
