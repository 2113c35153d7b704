"""Training on the page, and taking the mixer away."""

import re

import pytest
from playwright.sync_api import expect

from recirc_core import load_mixer
from recirc_core.storage.mixers import save_mixer
from tests.browser.helpers import (
    box,
    chart_in,
    choose,
    click_cells,
    compare,
    download,
    history,
    job_in,
    leave,
    link_of,
    note_above,
    open_panel,
    open_tab,
    press,
    read_chart,
    reload,
    result,
    run,
    start,
    switch_model,
    upload,
)
from tests.browser.small_app import gated_app


def test_a_stopped_training_goes_on_with_its_own_options_and_replaces_no_mixer(
    visit, tiny_app, gate, tmp_path
):
    page = visit(tiny_app, charts=True)
    open_panel(page, "train")
    choose(page, "steps", "5")
    first = download(run(page, "train"), "Download it", tmp_path)
    choose(page, "steps", "15")
    gate.hold(after="Trained 3 of")
    start(page, "train")
    expect(job_in(page, "train")).to_contain_text("Trained 3 of 15")
    press(job_in(page, "train"), "Stop")
    expect(job_in(page, "train")).to_contain_text("Stopped")
    drawn = read_chart(chart_in(page, "train"), "plot.data[0].y")
    expect(result(page, "train").locator(".of-setting")).to_have_text("4→2, 5 steps")
    gate.release()
    choose(page, "steps", "200")
    press(job_in(page, "train"), "Go on")
    expect(result(page, "train").locator(".of-setting")).to_have_text("4→2, 15 steps")
    expect(note_above(page, "train")).to_contain_text("not for the steps")
    second = download(result(page, "train"), "Download it", tmp_path)
    curve = load_mixer(second).curve
    changes = [trained - plain for trained, plain in zip(curve.trained, curve.plain, strict=True)]
    assert changes[:3] == pytest.approx(drawn)
    assert first.name != second.name

    history(page).last.get_by_label("Name").fill("The short one")
    page.keyboard.press("Escape")
    reload(page)
    page.get_by_role("radio", name="Adaptive").check()
    choose(page, "mixer", "The short one: 4→2, 5 steps on bundled tuning passages (model-written)")
    expect(page.get_by_role("option")).to_have_count(0)
    open_tab(page, "Compare")
    digest = load_mixer(first).digest
    expect(compare(page, "Mine").locator(".of-setting")).to_contain_text(f"mixer {digest[:6]}")


def test_a_visitor_brings_a_mixer_to_another_server(visit, tiny_app, checkpoint, mixer, tmp_path):
    page = visit(tiny_app, charts=True)
    other = visit(tiny_app)
    click_cells(page, (5, 1))
    open_panel(page, "train")
    choose(page, "steps", "5")
    expect(page.locator("#start-train")).to_contain_text("for 5→1")
    trained = run(page, "train")
    expect(trained).to_contain_text("on bundled held-out passages")
    expect(chart_in(page, "train", 1)).to_contain_text("16 to 127")
    saved = download(trained, "Download it", tmp_path)
    press(trained, "Use this mixer")
    expect(note_above(page, "train")).to_be_hidden()
    open_tab(page, "Compare")
    answers = compare(page, "The river bank").locator(".answers").text_content()
    expect(page.locator(".strengths")).to_contain_text("The mixer chose strengths")
    result(page, "compare").get_by_text("Get a link").click()
    expect(page.get_by_text("only a mixer that the owner offers")).to_be_visible()
    other.get_by_role("radio", name="Adaptive").check()
    expect(other.locator("#origin-slot")).to_contain_text("no mixer for this model")

    save_mixer(mixer, tmp_path / "mixers" / "owners")
    with gated_app(tmp_path, checkpoint(), checkpoint("phi"), SPACE_ID="owner/space") as address:
        later = visit(address, charts=True)
        later.get_by_role("radio", name="Adaptive").check()
        expect(box(later, "mixer")).to_have_value(re.compile("4→1"))
        compare(later, "The owner's")
        linked = visit(link_of(later).replace("https://huggingface.co/spaces/owner/space", address))
        expect(linked.get_by_role("radio", name="Adaptive")).to_be_checked()
        expect(box(linked, "mixer")).to_have_value(re.compile("4→1"))

        upload(later, "open-mixer", saved)
        expect(box(later, "mixer")).to_have_value(re.compile("5→1"))
        assert compare(later, "The river bank").locator(".answers").text_content() == answers
        open_panel(later, "experiment")
        later.get_by_role("radio", name="Merely running layers twice").check()
        start(later, "experiment")
        expect(job_in(later, "experiment")).to_contain_text("needs a fixed strength")
        open_tab(later, "Compare")
        click_cells(later, (3, 0))
        expect(later.get_by_role("radio", name="Fixed")).to_be_checked()

        switch_model(later, checkpoint("phi"))
        later.get_by_role("radio", name="Adaptive").check()
        upload(later, "open-mixer", saved)
        expect(later.locator("#notices")).to_contain_text("This mixer was trained for")
        open_panel(later, "train")
        expect(later.get_by_text("switched training off")).to_be_visible()
        leave(later)
        leave(linked)
