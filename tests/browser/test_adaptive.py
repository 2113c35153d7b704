"""Training on the page, and taking the mixer away."""

import re

import pytest
from playwright.sync_api import expect

from recirc_core import load_mixer
from recirc_core.storage import save_mixer
from tests.browser.helpers import box, choose, click_cells, compare, download, open_tab, read_chart, running_app, upload


def test_a_visitor_trains_a_mixer_and_brings_it_to_another_server(visit, tiny_app, checkpoint, mixer, tmp_path):
    page, other = visit(tiny_app), visit(tiny_app)
    click_cells(page, (5, 1))
    open_tab(page, "Train a mixer")
    page.get_by_label("Steps").click()
    page.get_by_role("option", name="200").click()
    expect(page.locator("#train")).to_contain_text("for 5→1")
    page.locator("#train").click()
    expect(page.locator("#loss-curve")).to_contain_text("Training loss")
    page.locator("#stop-training").click()
    expect(page.locator("#train-status")).to_contain_text("Stopped")
    drawn = read_chart(page, "loss-curve", "plot.data[0].y")
    page.locator("#keep-mixer").click()
    expect(page.locator("#train-verdict")).to_contain_text("on bundled held-out passages")
    expect(page.locator("#by-position")).to_contain_text("16 to 127")
    saved = download(page, "Download it", tmp_path)
    curve = load_mixer(saved).curve
    assert [a - b for a, b in zip(curve.trained, curve.plain, strict=True)][: len(drawn)] == pytest.approx(drawn)
    assert len(curve.trained) < 200

    page.locator("#use-mixer").click()
    expect(page.locator("#train-status")).to_contain_text("It is chosen")
    open_tab(page, "Compare")
    compare(page, "The river bank")
    expect(page.locator("#headline")).to_contain_text("5→1 with a mixer trained on bundled tuning passages")
    expect(page.locator("#token-deltas-strengths")).to_contain_text("The mixer chose strengths")
    page.get_by_role("button", name="Get a link").click()
    expect(page.locator("#link")).to_contain_text("only a mixer that the owner offers")
    other.get_by_role("radio", name="Adaptive").check()
    expect(other.locator("#origin")).to_contain_text("no mixer for this model")

    save_mixer(mixer, tmp_path / "mixers" / "owners")
    models = f"{checkpoint()},{checkpoint('phi')}"
    with running_app(tmp_path, RECIRC_MODELS=models, SPACE_ID="owner/space") as address:
        later = visit(address)
        later.get_by_role("radio", name="Adaptive").check()
        compare(later, "The owner's")
        later.get_by_role("button", name="Get a link").click()
        linked = visit(box(later, "link").input_value().replace("https://huggingface.co/spaces/owner/space", address))
        expect(linked.get_by_role("radio", name="Adaptive")).to_be_checked()
        expect(box(linked, "mixer")).to_have_value(re.compile("^4→1"))

        upload(later, "open-mixer", saved)
        expect(box(later, "mixer")).to_have_value(re.compile("^5→1"))
        compare(later, "The river bank")
        assert later.locator("#answers").text_content() == page.locator("#answers").text_content()
        click_cells(later, (3, 0))
        expect(later.get_by_role("radio", name="Fixed")).to_be_checked()

        choose(later, "model", checkpoint("phi"))
        expect(later.locator("#model-status")).to_contain_text(checkpoint("phi"))
        later.get_by_role("radio", name="Adaptive").check()
        upload(later, "open-mixer", saved)
        expect(later.locator("#status")).to_contain_text("This mixer was trained for")
        open_tab(later, "Train a mixer")
        expect(later.get_by_text("switched training off")).to_be_visible()
        later.close()
        linked.close()
