"""The lines that take a setting elsewhere are run: those on the page, and those in the docs."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from recirc_core import Loops, Recirculation, load
from recirc_core.cli import main
from recirc_core.results.runs import Run
from tests.browser.helpers import APP, box, switch_model

ONE_LOOP = Recirculation(3, 1, 0.6)
SEVERAL = Loops([Recirculation(2, 0, 0.3, "convex", 4), Recirculation(3, 1, 0.6, ramp=2)], passes=2)


def copied(page, kind):
    snippet = page.locator(f".snippet[data-kind={kind}]")
    snippet.get_by_role("button").click()
    expect(snippet.get_by_role("button")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize(("chats", "setting"), [(False, ONE_LOOP), (True, SEVERAL)])
def test_all_three_give_the_answer_of_the_pages_setting(
    visit, tiny_app, models, capsys, chats, setting
):
    page = visit(tiny_app)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    if chats:
        switch_model(page, models[chats])
    typed = {"source": "3", "destination": "1", "beta": "1", "ramp": "0", "alpha": "0.6"}
    if setting is SEVERAL:
        typed |= {"other_loops": "2:0:0.3:convex:4", "ramp": "2", "passes": "2"}
    for name, text in typed.items():
        box(page, name).fill(text)
    last_change = "--passes 2" if chats else "--loop 3:1:0.6"
    expect(page.locator(".snippet[data-kind=command]")).to_contain_text(last_change)

    names = {}
    exec(copied(page, "python"), names)
    assert names["setting"] == setting
    prompt = "Why does bread rise?" if chats else "Bread rises because"
    answers = load(models[chats]).compare(prompt, setting).answers
    assert answers.parting is not None

    program, *arguments = shlex.split(copied(page, "command"))
    assert program == "recirc"
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--json"])
    run = Run.model_validate_json(capsys.readouterr().out)
    assert run.answers.recirculated.ids == answers.recirculated.ids

    exec(copied(page, "client"), {})
    assert capsys.readouterr().out == answers.recirculated.text + "\n"


def test_the_examples_in_the_docs_run_on_the_real_model(real_app, capsys):
    text = (APP.parent / "docs" / "elsewhere.md").read_text("utf-8")
    within_transformers, as_a_client = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(within_transformers, {})
    assert capsys.readouterr().out.count("Bread rises because") == 2

    exec(as_a_client.replace("http://127.0.0.1:7860/", real_app), {})
    assert capsys.readouterr().out.lower().count("bread") >= 2
