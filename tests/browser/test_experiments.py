import re

from playwright.sync_api import expect

from recirc_core.ui.studies import ONE_TOKEN, STUDIES
from tests.browser.helpers import open_tab, read_chart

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


def run(page, study):
    page.get_by_role("radio", name=study, exact=True).check()
    page.locator("#run-study").click()


def test_each_experiment_is_one_click(visit, tiny_app):
    assert {*SIGNS, ONE_TOKEN} == set(STUDIES)
    page = visit(tiny_app)
    open_tab(page, "Experiments")
    for study, sign in SIGNS.items():
        run(page, study)
        expect(page.locator("#study-findings")).to_contain_text(sign, timeout=300_000)
        expect(page.locator("#study-findings")).to_contain_text("The paper's result")
    expect(page.locator("#study-chart-2")).to_contain_text("Looping")
    assert len({read_chart(page, f"study-chart-{number}", "plot.layout.coloraxis.cmax") for number in (1, 2)}) == 1

    run(page, ONE_TOKEN)
    page.locator("#study-tokens [data-index='7']").click()
    expect(page.locator("#study-findings")).to_contain_text("Recirculating only")
    expect(page.locator("#study-tokens .picked")).to_have_attribute("data-index", "7")
