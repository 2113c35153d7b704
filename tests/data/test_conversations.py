import json

import pytest

from recirc_core.data import TextFile
from recirc_core.data.conversations import Question, pasted_questions, questions_of, read_messages, transcript_in

TURNS = [("system", "Be brief."), ("user", "One"), ("assistant", "Two\n\nlines"), ("user", "Three?")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
ASKED = Question(prompt="Three?", system="Be brief.", messages=MESSAGES[1:3])


@pytest.mark.parametrize(
    "text",
    [
        "System: Be brief.\nUser: One\nAssistant: Two\n\nlines\nUser: Three?\nAssistant:",
        "\n**system:** Be brief.\r\n\r\n**Customer:** One\r\n**Agent**: Two\r\n\r\nlines\r\n### Human:\r\nThree?",
        "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in TURNS),
    ],
)
def test_a_transcript_gives_its_turns(text):
    assert Question.ending(transcript_in(text)) == ASKED


@pytest.mark.parametrize(
    "text", ["", "User: alone", "Read this:\nUser: a\nAI: b", "User: a\nUser: b", "The user: a. AI: b"]
)
def test_other_text_is_no_transcript(text):
    assert transcript_in(text) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (".csv", 'Notes\n\nQuestion;Expected;System\n"Why, then?";4;Be brief.\n;;\nHow?;;\n'),
        (".tsv", "prompt\tanswer\tsystem\nWhy, then?\t4\tBe brief.\nHow?"),
        (
            ".jsonl",
            '{"prompt": "Why, then?", "expected": 4, "system": "Be brief."}\n\n{"prompt": "How?", "expected": null}',
        ),
    ],
)
def test_a_list_keeps_each_prompt_with_its_own_expected_answer(kind, text):
    expected = [Question(prompt="Why, then?", expected="4", system="Be brief."), Question(prompt="How?")]
    assert questions_of(TextFile("a" + kind, kind, text)) == expected
    assert questions_of(TextFile("a" + kind, kind, f"```{kind[1:]}\n{text}\n```\n")) == expected
    assert pasted_questions(text.removeprefix("Notes")) == expected


def test_a_line_about_a_computer_opens_no_turn():
    said = "It is broken.\nModel: XPS 13\nSystem: Windows 11"
    assert [each.content for each in transcript_in(f"Customer: {said}\nAgent: Oh.")] == [said, "Oh."]


def test_conversations_end_at_the_last_message_of_the_user():
    answered = [*MESSAGES, {"role": "assistant", "content": "Four"}]
    lines = [
        {"messages": MESSAGES},
        {"messages": answered},
        {"prompt": "Five"},
        {"messages": MESSAGES[:3], "prompt": "Three?"},
    ]
    assert pasted_questions("\n".join(map(json.dumps, lines))) == [ASKED, ASKED, Question(prompt="Five"), ASKED]
    assert pasted_questions("Prompt\nOne, two") == [Question(prompt="One, two")]
    assert pasted_questions('One\n{"a": 1} is what?\n\nA\tB') == [
        Question(prompt=each) for each in ("One", '{"a": 1} is what?', "A\tB")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"messages": "hi"}', "line 1 of a.jsonl are not valid JSON"),
        ('{"messages": [{"role": "tool", "content": "a"}]}', "Message 1 of line 1 of a.jsonl needs a role"),
        ('{"messages": [{"role": "user", "content": [1]}]}', "needs text"),
        ('{"prompt": "a", "expected": "b"}\n{"expected": "c"}', "no user's message to answer in line 2"),
        ('{"prompt": "a", "expected": ["b"]}', "expected must be text"),
        ('{"text": "a", "question": "b", "answer": "c"}', "no single column of prompts"),
        ('{"asked": "a", "expected": "b"}', "Name the column to use: 'asked'"),
    ],
)
def test_a_bad_row_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        questions_of(TextFile("a.jsonl", ".jsonl", text))


@pytest.mark.parametrize(("text", "cause"), [("[", "not valid JSON"), ('{"role": "user"}', "must hold a list")])
def test_a_bad_file_of_messages_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_messages(TextFile("a.json", ".jsonl", text))
