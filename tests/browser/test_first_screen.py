"""What a newcomer meets: one story that needs no click and no model, and that anyone can use."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.accessibility import expect_nothing_serious
from tests.browser.gate import Gate
from tests.browser.helpers import (
    SCRIPTS,
    TABS,
    box,
    download,
    history,
    job_in,
    leave,
    link_of,
    note_above,
    open_everything,
    open_panel,
    press,
    ready,
    reload,
    result,
    run,
    running_app,
    turn_dark,
    upload,
)
from tests.browser.proxy import Proxy
from tests.release.record import SAMPLES

CONTROLS_IN_SIGHT = """() => {
  const all = document.querySelectorAll("a, button, dfn, input, select, summary, textarea");
  return [...all]
    .filter((control) => control.checkVisibility({ visibilityProperty: true }))
    .filter((control) => !control.closest(".tab-wrapper, .loop-grid"))
    .filter((control) => control.getBoundingClientRect().top < innerHeight)
    .map((control) => control.ariaLabel ?? control.textContent.trim());
}"""
SHOW_EVERY_ENTRY = """async (scripts) => {
  const { entries } = await import(`${scripts}/history.js`);
  const { panelKey, setContents } = await import(`${scripts}/panel-contents.js`);
  for (const { id, kind } of entries.values()) setContents(panelKey(kind), { entry: id });
}"""
TERMS_OF_ART = ["alpha", "beta", "control", "held-out", "nats", "perplexity", "screen", "token"]


def recirculated_answer(page):
    return page.locator("#compare-panel .recirculated .written").filter(visible=True)


def test_the_first_screen_tells_the_whole_story_in_plain_words_with_ten_controls(visit, real_app):
    page = visit(real_app, width=1280, newcomer=True)
    expect(page.locator(".job")).to_have_count(0)
    for part in (
        ".two-passes",
        ".what-it-is a[href*='2608.17981']",
        ".plain mark.first",
        ".recirculated mark.first",
        ".is-it-better table",
        "#compare-panel .tokens",
        ".speed table",
        ".loop-grid",
        ".strength-range input",
    ):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator(".loop-grid .measured")).to_have_count(435)
    assert not page.evaluate("'Plotly' in window")
    controls = page.evaluate(CONTROLS_IN_SIGHT)
    assert 5 < len(controls) <= 10, controls
    words = (page.locator("#masthead").inner_text() + page.locator("#work").inner_text()).lower()
    assert [term for term in TERMS_OF_ART if term in words] == []

    dot = page.locator(".two-passes circle").first
    expect(dot).to_have_css("animation-name", "none")
    page.emulate_media(reduced_motion="no-preference")
    expect(dot).to_have_css("animation-name", "travel")

    page.emulate_media(reduced_motion="reduce")
    expect_nothing_serious(page)
    turn_dark(page)
    expect_nothing_serious(page, only_colours=True)


def test_the_slider_and_the_map_answer_with_no_server_and_a_comparison_catches_up(visit, real_app):
    with Proxy(real_app) as proxy:
        page = visit(proxy.address, newcomer=True)
        expect(page.locator(".job")).to_have_count(0)
        recorded = recirculated_answer(page).inner_text()
        plain = page.locator("#compare-panel .plain .written").inner_text()
        proxy.cut()
        page.locator(".strength-range input").fill("0")
        expect(recirculated_answer(page)).to_have_text(plain)
        assert plain != recorded

        cell = page.locator(".loop-grid .changed.toward").first
        cell.click()
        previewed = recirculated_answer(page).inner_text()
        assert previewed.split()[-1] in cell.get_attribute("title")
        proxy.mend()
        source, destination = cell.get_attribute("data-loop").split()
        setting = result(page, "compare").locator(".of-setting")
        expect(setting).to_contain_text(f"{source}→{destination} at")
        expect(recirculated_answer(page)).to_contain_text(previewed)
        press(job_in(page, "strengths"), "Stop")
        leave(page)


def test_every_showcase_opens_with_no_job_and_what_is_opened_stays_open(visit, real_app):
    page = visit(real_app, newcomer=True)
    page.get_by_text("More examples").click()
    showcases = page.locator("[data-showcase]").all()
    assert len(showcases) >= 4
    for showcase in showcases[::-1]:
        showcase.click()
        prompt = json.loads(showcase.get_attribute("data-showcase"))["prompt"]
        for kind in ("compare", "answer_map", "strengths"):
            expect(result(page, kind).locator(".of-text")).to_contain_text(prompt)
        expect(page.locator("recirc-panel.earlier")).to_have_count(0)
        expect(page.locator(".is-it-better .recirculated")).to_contain_text(["of 40", "of 40"])
    expect(page.locator("#open-history")).to_have_text("History")

    press(page.locator("#masthead"), "Settings")
    result(page, "compare").get_by_text("details").first.click()
    expect(result(page, "compare").locator(".bars")).to_be_visible()
    page.get_by_role("button", name="answer length").first.click()
    for _ in ("open", "close"):
        page.locator("#explorable-fold > button").click()
    reload(page)
    for part in ("#source", "#compare-panel .timing", "#max_new_tokens", ".chips.showcases"):
        expect(page.locator(part)).to_be_visible()
    expect(page.locator("#start-explorable")).to_be_hidden()


def test_a_model_with_no_recording_opens_on_a_labelled_one_while_it_loads(
    visit, checkpoint, tmp_path
):
    environment = {"RECIRC_MODELS": checkpoint(), "RECIRC_IDLE_WORK": "off"}
    command = ["-c", "from tests.browser import gate; gate.main()"]
    with Gate(tmp_path) as gate:
        gate.hold()
        with running_app(tmp_path, command, fresh=False, **environment) as address:
            page = visit(address, newcomer=True)
            expect(page.locator("#masthead .badge")).to_have_text("loading")
            for kind in ("compare", "answer_map", "strengths"):
                expect(note_above(page, kind)).to_contain_text("Recorded with HuggingFaceTB/Smol")
            own_loop = page.locator("#setting-in-brief-slot").inner_text()
            recorded = recirculated_answer(page).inner_text()
            page.locator(".strength-range input").fill("0")
            expect(recirculated_answer(page)).not_to_have_text(recorded)
            page.locator("[data-loop='29 10']").first.click()

            gate.release()
            expect(run(page, "compare").locator(".of-model")).to_have_text(checkpoint())
            expect(page.locator("#setting-in-brief-slot")).to_have_text(own_loop)
            expect(page.locator(".loop-grid .measured")).to_have_count(15)
            expect(page.locator("#first-screen .borrowed")).to_have_count(0)
            leave(page)


def test_axe_finds_nothing_serious_on_any_tab_with_every_kind_of_result_open(
    visit, tiny_app, models, tmp_path
):
    page = visit(tiny_app, charts=True)
    sample = (SAMPLES / "history-v1.json").read_text("utf-8")
    (tmp_path / "all.json").write_text(sample.replace("tests/samples/model", models[0]), "utf-8")
    history(page)
    upload(page, "import", tmp_path / "all.json")
    expect(page.locator("#notices")).to_contain_text("Imported")
    expect_nothing_serious(page)

    page.keyboard.press("Escape")
    page.evaluate(SHOW_EVERY_ENTRY, SCRIPTS)
    expect_nothing_serious_on_each_tab(page)

    turn_dark(page)
    expect_nothing_serious_on_each_tab(page, only_colours=True)
    history(page)
    expect_nothing_serious(page, only_colours=True)


def expect_nothing_serious_on_each_tab(page, **options):
    last_kinds = {tuple(names): kind for kind, names in TABS.items() if names != ["Compare"]}
    for kind in last_kinds.values():
        open_panel(page, kind)
        expect(result(page, kind)).to_be_visible()
        expect_nothing_serious(page, within="#tab", **options)


@pytest.fixture
def space_page(tiny_app, tmp_path, file_server):
    """A page of another origin that shows the app as a Space does: in a sandboxed frame, to which
    it passes on its own address."""
    allowed = "allow-downloads allow-forms allow-popups allow-same-origin allow-scripts"
    (tmp_path / "space.html").write_text(f"""
        <iframe sandbox="{allowed}" width="1300" height="3000"></iframe>
        <script>
          document.querySelector("iframe").src = "{tiny_app}" + location.search + location.hash;
        </script>
    """)
    return f"{file_server}space.html"


def test_history_links_and_downloads_work_in_a_frame_from_another_origin(
    browser, space_page, tiny_app, tmp_path
):
    def open_frame(address):
        page.goto("about:blank")
        page.goto(address)
        frame = page.locator("iframe").element_handle().content_frame()
        ready(frame)
        open_everything(frame)
        return frame

    page = browser.new_page()
    frame = open_frame(space_page)
    box(frame, "prompt").fill("In a frame")
    saved = download(run(frame, "compare"), "Run (JSON)", tmp_path)
    assert json.loads(saved.read_bytes())["request"]["prompt"] == "In a frame"
    link = link_of(frame).removeprefix(tiny_app)
    box(frame, "prompt").fill("Something else")

    frame = open_frame(space_page + link)
    expect(box(frame, "prompt")).to_have_value("In a frame")
    expect(history(frame)).to_contain_text(["In a frame"])
    page.close()
