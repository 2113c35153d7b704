"""The explorable in a browser that has no network, and the live page within an article."""

import re
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from recirc_core.present.explorable import explorable_html
from recirc_core.storage.explorables import shipped_demo
from tests.browser.accessibility import expect_nothing_serious
from tests.browser.helpers import box, download, link_of, press, ready, reload, result, run

pytestmark = pytest.mark.xdist_group("explorable")  # One process draws the demo's file.


@pytest.fixture(scope="module")
def demo():
    whole = shipped_demo()
    return whole.model_copy(update={"prompts": whole.prompts[:2]})


@pytest.fixture(scope="module")
def demo_file(demo, tmp_path_factory):
    file = tmp_path_factory.mktemp("explorable") / "my demo.html"
    file.write_text(explorable_html(demo), "utf-8")
    return file


@pytest.fixture
def open_file(browser):
    """Opens a file with the network off. An error, or a request for anything else, fails."""
    faults = []
    contexts = []

    def open_page(file, fragment="", **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or faults.append(request))
        page.goto(file.as_uri() + fragment)
        ready(page)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def expect_cell(page, prompt, source, destination, alpha):
    """Expect all that shows to be of this cell of the recording."""
    (found,) = (found for found in prompt.maps if found.alpha == alpha)
    (cell,) = (c for c in found.cells if (c.source, c.destination) == (source, destination))
    expect(page.locator(".loop-grid .picked")).to_have_attribute(
        "data-loop", f"{source} {destination}"
    )
    expect(page.locator(".reading.at")).to_have_attribute("data-alpha", str(alpha))
    expect(page.locator(".reading.at")).to_have_attribute("data-answer", cell.answer)
    answer = page.locator(".recirculated .written")
    expect(answer).to_have_text(found.query.answer_start + cell.answer)
    titles = page.locator("#surprise .tokens span").evaluate_all("all => all.map(s => s.title)")
    assert [float(title.split()[0]) for title in titles] == list(cell.token_changes)
    changing = sum(map(found.changes_answer, found.cells))
    expect(page.locator(".loop-grid .changed")).to_have_count(changing)


def test_a_click_and_the_slider_show_what_was_recorded_and_the_address_keeps_it(
    open_file, demo, demo_file
):
    first, second = demo.prompts
    opening = first.opening
    page = open_file(demo_file)
    expect_cell(page, first, opening.source, opening.destination, opening.alpha)
    expect(page.locator("#is-it-better table")).to_be_visible()
    expect(page.locator("#speed")).to_contain_text(f"timed once, with the loop {opening}")
    expect(page.locator("#provenance")).to_contain_text(demo.provenance.revision[:12])

    page.locator(".loop-grid [data-loop='12 5']").click()
    expect_cell(page, first, 12, 5, opening.alpha)
    expect(page.locator("#is-it-better table, .is-right")).to_have_count(0)
    page.locator(".strength-range input").fill("0.22")
    expect_cell(page, first, 12, 5, 0.25)
    expect(page.locator(".strength-range input")).to_have_value("0.25")
    assert page.url.endswith("#source=12&destination=5&alpha=0.25")

    page.locator(".strength-range input").fill("0")
    expect(page.locator("#map .lead")).to_contain_text("no loop")
    expect(page.locator("#answers mark")).to_have_count(0)

    press(page, second.showcase.title)
    page.locator(".loop-grid [data-loop='20 3']").click()
    reload(page)
    expect_cell(page, second, 20, 3, second.opening.alpha)


@pytest.mark.parametrize(
    ("fragment", "notice", "shown"),
    [
        ("#source=12&destination=5&alpha=0.25", "", (12, 5, 0.25)),
        ("#source=12&destination=5&alpha=0.3", "strength that was not recorded", (12, 5, 0.25)),
        ("#source=5&destination=12&alpha=0.1", "no loop of this model", (26, 22, 0.1)),
    ],
)
def test_an_address_opens_its_cell_or_says_why_not(
    open_file, demo, demo_file, fragment, notice, shown
):
    page = open_file(demo_file, fragment)
    expect_cell(page, demo.prompts[0], *shown)
    expect(page.locator("#notice")).to_have_text(re.compile(notice or "^$"))


def test_it_works_by_keyboard_on_a_phone_in_the_dark(open_file, demo, demo_file):
    page = open_file(demo_file, viewport={"width": 360, "height": 740}, color_scheme="dark")
    opening = demo.prompts[0].opening
    page.locator(".loop-grid").focus()
    for key in ("ArrowUp", "ArrowUp", "ArrowLeft", "Enter", "Tab", "Tab", "ArrowLeft"):
        page.keyboard.press(key)
    expect_cell(page, demo.prompts[0], opening.source + 1, opening.destination - 1, 0.25)
    expect(page.locator("body")).to_have_css("background-color", "rgb(2, 6, 23)")
    for fold in page.locator(".more > summary").all():
        fold.click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect_nothing_serious(page)


def test_the_tour_goes_step_by_step_with_its_charts_and_no_dead_button(open_file, demo_file):
    page = open_file(demo_file)
    expect_nothing_serious(page)
    press(page, "How it works, step by step")
    expect(page.locator("#tour .main-svg").first).to_be_visible()
    expect(page.locator("#first-screen")).to_be_hidden()
    expect_nothing_serious(page)
    for _ in range(4):
        page.locator("#tour [data-next]").filter(visible=True).click()
    expect(page.locator("#tour button").filter(visible=True)).to_have_count(0)
    reload(page)
    expect(page.locator("#tour h3").filter(visible=True)).to_contain_text("Over a whole text")


def test_its_snippet_works_in_a_sandboxed_frame_and_saves_a_picture_there(
    open_file, browser, demo, demo_file, tmp_path, file_server
):
    author = open_file(demo_file, "#source=12&destination=5&alpha=0.25")
    press(author, "Embed")
    snippet = author.get_by_label("HTML that embeds").input_value()
    assert str(demo_file.parent) not in snippet
    sandboxed = snippet.replace("<iframe", '<iframe sandbox="allow-scripts allow-downloads"')
    (tmp_path / "article.html").write_text(sandboxed)
    shutil.copy(demo_file, tmp_path)

    with browser.new_page(color_scheme="dark") as page:
        page.goto(f"{file_server}article.html")
        frame = page.locator("iframe").element_handle().content_frame()
        ready(frame)
        expect_cell(frame, demo.prompts[0], 12, 5, 0.25)
        frame.locator(".loop-grid [data-loop='20 3']").click()
        expect_cell(frame, demo.prompts[0], 20, 3, 0.25)
        saved = download(frame, "Save a picture", tmp_path)
    assert saved.name == "recirculation-20-to-3-at-0.25.png"
    with Image.open(saved) as picture:
        assert picture.size == (1920, 1080)
        assert picture.getpixel((0, 0)) == (255, 255, 255, 255)
        assert len(picture.getcolors(1920 * 1080)) > 500


def test_the_page_records_a_file_in_which_a_prompt_stays_text(visit, tiny_app, open_file, tmp_path):
    prompt = "</script><img src=x onerror=alert(1)> <!-- {{ 1 }}"
    page = visit(tiny_app)
    box(page, "prompt").fill(prompt)
    box(page, "explorable_live").fill("https://example.org")
    pair = f"{box(page, 'source').input_value()} {box(page, 'destination').input_value()}"
    file = download(run(page, "explorable"), "Save the file", tmp_path)

    explorable = open_file(file)
    expect(explorable.locator(".asked .written")).to_have_text(prompt)
    expect(explorable.locator("#surprise .tokens")).to_have_text(prompt)
    expect(explorable.locator("img")).to_have_count(0)
    expect(explorable.locator(".loop-grid .picked")).to_have_attribute("data-loop", pair)
    own_question = explorable.get_by_role("link", name="Try your own question")
    expect(own_question).to_have_attribute("href", "https://example.org/")
    assert download(explorable.main_frame, "Save a picture", tmp_path).stat().st_size > 10_000


def test_the_live_page_s_snippet_shows_only_its_question(visit, tiny_app, browser):
    page = visit(tiny_app)
    box(page, "prompt").fill("For an article")
    run(page, "compare")
    link = link_of(page)
    snippet = result(page, "compare").get_by_label("HTML that embeds").input_value()

    with browser.new_page() as article:
        article.set_content(snippet)
        article.goto(article.locator("iframe").get_attribute("src"))
        for _ in ("as linked", "after a reload"):
            ready(article)
            expect(box(article, "prompt")).to_have_value("For an article")
            expect(article.get_by_role("tab")).to_have_count(0)
            expect(article.locator("#open-settings")).to_be_hidden()
            whole = article.get_by_role("link", name="Open the whole explorer")
            assert whole.get_attribute("href") in (link, tiny_app)
            article.reload()
        ready(article)
        expect(run(article, "compare").locator(".answers")).to_be_visible()
