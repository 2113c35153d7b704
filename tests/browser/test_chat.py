"""Chat, answer odds and the blind vote."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import (
    box,
    chart_in,
    compare,
    history,
    job_in,
    job_row,
    note_above,
    open_panel,
    press,
    read_chart,
    reload,
    result,
    run,
    start,
    switch_model,
)


@pytest.fixture
def page(request, visit, tiny_app, models):
    """The page, on the model that chats and at a strength that parts the answers."""
    page = visit(tiny_app, **getattr(request, "param", {}))
    switch_model(page, models[1])
    box(page, "alpha").fill("0.9")
    return page


def open_chat(page):
    open_panel(page, "chat")
    box(page, "chat_max_new_tokens").fill("6")


def say(page, message):
    box(page, "chat_message").fill(message)
    box(page, "chat_message").press("Enter")
    expect(user_messages(page).last).to_have_text(message)
    expect(box(page, "chat_message")).to_have_value("")


def user_messages(page):
    return result(page, "chat").locator(".turn .by-you .written")


def downloaded(page, within, name):
    with page.expect_download() as saved:
        press(within, name)
    return saved.value.path()


def test_a_conversation_is_picked_reloaded_edited_and_retried_and_no_turn_is_lost(page):
    open_chat(page)
    box(page, "chat_system").fill("Be <b>brief</b>.")
    say(page, "One <end_of_turn>")
    chat = result(page, "chat")
    for words in ("Be <b>brief</b>.", "They first differ here", "Each side goes on from its own"):
        expect(chat).to_contain_text(words)
    say(page, "Two")
    expect(chat.locator(".turn").last).to_contain_text("from different histories")
    expect(box(page, "chat_message")).to_be_in_viewport()
    first, second = (int(count) for count in re.findall(r"which read (\d+)", chat.inner_text()))
    assert second < first
    press(chat.locator(".answer-card.recirculated").last, "Keep this answer for both sides")
    expect(chat).to_contain_text("Both sides go on from the recirculated side's")
    reload(page)
    box(page, "alpha").fill("0.8")
    say(page, "Three")
    expect(chat.locator(".turn").last).to_contain_text(
        re.compile("(They first differ here|identical).*at strength 0.8", re.S)
    )
    expect(chat.locator(".more")).to_contain_text(re.compile(r"Turn 3: \d→\d at 0\.8\."))
    expect(chat.locator(".of-setting")).to_have_text("a setting for each turn")
    saved = json.loads(downloaded(page, chat, "Result (JSON)").read_bytes())
    assert [turn["picked"] for turn in saved["turns"]] == [None, "recirculated", None]

    press(chat.locator(".turn").nth(1), "Edit")
    expect(box(page, "chat_message")).to_have_value("Two")
    expect(box(page, "chat_message")).to_be_in_viewport(ratio=1)
    expect(note_above(page, "chat")).to_contain_text("Branch at turn 2")
    say(page, "Two, edited")
    before = chat.get_attribute("data-entry")
    press(chat, "Retry")
    expect(chat).not_to_have_attribute("data-entry", before)
    expect(user_messages(page)).to_have_text(["One <end_of_turn>", "Two, edited"])
    expect(history(page).locator("[data-part-of=text]")).to_contain_text(
        ["to “Two, edited”", "to “Two, edited”", "to “Three”"]
    )


def test_a_cut_answer_is_continued_on_compare_and_in_chat(page):
    box(page, "max_new_tokens").fill("4")
    tokens = compare(page, "Hello").locator(".token-by-token .plain")
    beginning = tokens.text_content()
    press(result(page, "compare").locator(".answer-card.plain"), "Continue")
    expect(tokens).not_to_have_text(beginning)
    assert tokens.text_content().startswith(beginning.rstrip("\ufffd"))
    expect(box(page, "max_new_tokens")).to_have_value("8")

    open_chat(page)
    say(page, "One")
    before = result(page, "chat").get_attribute("data-entry")
    press(result(page, "chat").locator(".answer-card.plain"), "Continue")
    expect(result(page, "chat")).not_to_have_attribute("data-entry", before)
    saved = json.loads(downloaded(page, result(page, "chat"), "Result (JSON)").read_bytes())
    assert [turn["request"]["max_new_tokens"] for turn in saved["turns"]] == [12]


def test_a_turn_outlives_a_model_switch_and_a_stop_keeps_the_message(page, models, gate):
    open_chat(page)
    say(page, "One")
    gate.hold()
    box(page, "chat_message").fill("Two")
    start(page, "chat")
    press(job_row(page, "chat"), "Stop")
    expect(job_in(page, "chat")).to_contain_text("Stopped")
    expect(box(page, "chat_message")).to_have_value("Two")
    press(job_in(page, "chat"), "Start again")
    switch_model(page, models[0])
    expect(page.locator("#chat-start-slot")).to_contain_text("no chat template")
    expect(result(page, "chat")).to_have_count(0)
    reload(page)
    gate.release()
    expect(job_row(page, "chat")).to_have_count(0)
    switch_model(page, models[1])
    expect(user_messages(page)).to_have_text(["One", "Two"])


def test_a_transcript_is_imported_only_on_request_and_a_bundled_conversation_has_odds(page):
    transcript = "System: Be brief.\nUser: One\nAssistant: Two\nUser: Three"
    press(compare(page, transcript), "Import it into Chat as turns")
    expect(result(page, "chat").locator(".said .written")).to_have_text(["One", "Two"])
    expect(box(page, "chat_message")).to_have_value("Three")
    box(page, "chat_message").fill(transcript)
    expect(page.locator("#transcript-slot")).to_contain_text("Import it as turns")

    press(page, "A renamed thing")
    expect(user_messages(page)).to_have_text(
        ["What name should go on the new sign? Give only the name."]
    )
    odds = run(page, "chat_odds")
    expect(odds.locator(".of-text")).to_contain_text(
        "new sign? Give only the name.”, after a system prompt and 6 messages"
    )
    expect(odds.locator(".odds td:first-child")).to_have_text(["Marigold", "The Green Kettle"])
    say(page, "Something else")
    expect(odds).to_have_count(0)


@pytest.mark.parametrize("page", [{"charts": True}], indirect=True, ids=["with charts"])
def test_odds_and_going_on_from_another_token(page):
    box(page, "alpha").fill("0")
    shown = compare(page, "Hello")
    expect(shown).to_contain_text("came closest to parting")
    other = shown.locator(".parting [data-go-on]").last
    piece = json.loads(other.get_attribute("data-go-on"))
    other.click()
    expect(result(page, "compare").locator(".given")).to_have_count(2)
    assert result(page, "compare").locator(".given").first.text_content().endswith(piece.strip())
    press(result(page, "compare"), "Let them start by themselves")
    expect(result(page, "compare").locator(".of-text")).to_have_text("“Hello”")

    box(page, "choices").fill("Yes")
    start(page, "odds")
    expect(job_in(page, "odds")).to_contain_text("two or more")
    box(page, "choices").fill("Yes\n<i>No</i>")
    expect(run(page, "odds")).to_contain_text(re.compile("<i>No</i>.*Together they cover", re.S))
    assert read_chart(chart_in(page, "odds"), "plot.data.map(line => line.x.length)") == [7, 7]


def test_a_blind_vote_by_keyboard_survives_a_reload_and_ends_in_a_report(page):
    open_panel(page, "vote")
    press(page, "Keep it, and add another")
    box(page, "alpha").fill("0")
    expect(page.locator("#list-settings-slot")).to_contain_text(
        re.compile("at 0.9 ×.*present setting, .* at 0\\.", re.S)
    )
    box(page, "list_pasted").fill("prompt\texpected\nOne\tzebra\nTwo\t\nThree\t")
    run(page, "list")
    vote = run(page, "vote")
    expect(result(page, "list")).to_have_count(0)
    expect(vote).to_contain_text(
        re.compile("Pair 1 of 3.*3 identical pairs skipped.*can't give a verdict", re.S)
    )
    assert not re.search("plain|recirculated|data-download", vote.inner_html(), re.I)
    for key, then in (("l", "Pair 2"), ("Backspace", "Pair 1"), ("t", "Pair 2")):
        page.keyboard.press(key)
        expect(vote).to_contain_text(then)
        expect(vote.locator(".ballot:focus-within")).to_be_visible()
    page.keyboard.press("ArrowDown")  # This scrolls, and is no vote.
    reload(page)
    expect(vote).to_contain_text("Pair 2")
    expect(page.locator("#list-preview-slot")).to_contain_text("zebra")
    vote.get_by_role("button", name="A tie").dblclick(delay=150)
    expect(vote).to_contain_text("Pair 3")
    expect(vote.locator(".ballot:focus-within")).to_be_visible()
    liked = vote.locator(".answer-card .written").last.text_content().strip()
    for key, then in (("l", "That was the last"), ("Backspace", "Pair 3"), ("r", "was the last")):
        page.keyboard.press(key)
        expect(vote).to_contain_text(then)
        expect(vote.locator(".ballot:focus-within")).to_be_visible()
    assert not re.search("plain|recirculated|data-download", vote.inner_html(), re.I)
    press(vote, "Show the result")
    expect(vote.locator(".tally")).to_contain_text(
        [re.compile("No verdict: recirculation won .* tied 2"), "no pair"]
    )
    voted_for = vote.locator("td", has_text="Your vote").locator(".written")
    assert voted_for.text_content().strip() == liked
    expect(vote.locator("td.asked")).to_have_count(3)
    press(vote.locator(".mark").first, "Mark as right")
    expect(vote.locator(".mark").first).to_contain_text("by your mark")
    expect(vote.locator("td", has_text="Your vote")).to_have_count(1)
    sealed = json.loads(downloaded(page, vote, "Result (JSON)").read_bytes())["sealed"]
    for row in json.loads(base64.b64decode(sealed))["rows"]:
        assert len({side["timing"]["read_tokens"] for side in row["answers"].values()}) == 1
    report = downloaded(page, vote, "Report (HTML)").read_text()
    for words in ("No verdict", "1 question", "The cost in time", "Three"):
        assert words in report
