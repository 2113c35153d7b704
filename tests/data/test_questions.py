"""Lists of questions, in the forms that people have them."""

import datetime
import gzip
import json

import openpyxl
import pandas as pd
import pytest

from recirc_core.data.questions import pasted_file, read_questions
from recirc_core.data.reader import read_file
from recirc_core.data.tables import UnclearColumn
from recirc_core.results.messages import MultipleChoice, Question
from tests.documents import save_workbook

ROWS = [
    {"question": 'Why, then, say "no"?', "answer": "NA"},
    {"question": "Two\nlines?", "answer": "007"},
    {"question": "Où est le café?", "answer": None},
]
QUESTIONS = [
    Question(prompt=row["question"], expected=[row["answer"]] if row["answer"] else [])
    for row in ROWS
]
FRAME = pd.DataFrame(ROWS)
SAVERS = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "indexed.csv": FRAME.to_csv,
    "semicolons.csv": lambda path: FRAME.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "unicode.txt": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "a.csv.gz": FRAME.to_csv,
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": FRAME.to_parquet,
    "a.parquet.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "columns.json": FRAME.to_json,
    "index.json": lambda path: FRAME.to_json(path, orient="index"),
    "split.json": lambda path: FRAME.to_json(path, orient="split"),
    "table.json": lambda path: FRAME.to_json(path, orient="table"),
    "lists.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "wrapped.json": lambda path: path.write_text(json.dumps({"name": "Quiz", "examples": ROWS})),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
}


def read_pasted(text):
    return read_questions(pasted_file(text), 100)


@pytest.fixture
def read_saved(tmp_path):
    """Return a function that saves a text as a file, and reads its questions."""

    def read(content, *columns, name="a.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return read_questions(read_file(tmp_path / name), 100, *columns)

    return read


def as_tuples(question_list):
    return [(question.prompt, *question.expected) for question in question_list.questions]


@pytest.mark.parametrize("name", SAVERS)
def test_every_kind_of_file_gives_the_same_list(tmp_path, name):
    SAVERS[name](tmp_path / name)
    assert read_questions(read_file(tmp_path / name), 100).questions == QUESTIONS


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet.gz"])
def test_a_table_is_read_within_the_extractors_limits(tmp_path, extractor_process, name):
    SAVERS[name](tmp_path / name)
    assert read_questions(read_file(tmp_path / name), 100).questions == QUESTIONS


@pytest.mark.parametrize("header", ["", "Question\tAnswer\n", "My quiz\t\n\t\nQuestion\tAnswer\n"])
def test_pasted_cells_give_the_same_list(header):
    cells = 'Why, then, say "no"?\tNA\r\n"Two\nlines?"\t007\r\n---\r\nOù est le café?\t\r\n'
    assert read_pasted(header + cells).questions == QUESTIONS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello\nHi, you\nWell, then", [("Hello",), ("Hi, you",), ("Well, then",)]),
        ('"Hello," she said.\n"Why?"', [('"Hello," she said.',), ('"Why?"',)]),
        ('{"a": 1} is what?\n[1, 2] is what?', [('{"a": 1} is what?',), ("[1, 2] is what?",)]),
        ("Write a prompt\nName a cat", [("Write a prompt",), ("Name a cat",)]),
        ("Translate this, text and all\nWhy?", [("Translate this, text and all",), ("Why?",)]),
        ("My questions\n\nPrompt\nWhy?", [("Why?",)]),
        ("What is a poem?\ttext\nWhy?\tSo", [("What is a poem?", "text"), ("Why?", "So")]),
        ("Questions\nWhy?\n***\nHow?", [("Why?",), ("How?",)]),
        ("1\tWhat is 2+2?\t4\n2\tWho?\tKim", [("What is 2+2?", "4"), ("Who?", "Kim")]),
        ("| Question | Answer |\n|---|---|\n| Why? | So |", [("Why?", "So")]),
        ("```csv\nprompt,expected\nWhy?,So|Thus\n```", [("Why?", "So", "Thus")]),
        ("1+1\ttwo\n2+2\tfour", [("1+1", "two"), ("2+2", "four")]),
        ("Question\tQuestion Text\tAnswer\n1\tWhy?\tSo", [("Why?", "So")]),
        (
            "Prompt\tAnswer\nWhy?\tSo\nPrompt\tAnswer\nHow?\tThus\n\nTotal: 2",
            [("Why?", "So"), ("How?", "Thus")],
        ),
        (
            "Geography quiz\nWhere is Lima?\tPeru\nAnd Bern?\tAlps",
            [("Where is Lima?", "Peru"), ("And Bern?", "Alps")],
        ),
        ('["Why?", "How?"]', [("Why?",), ("How?",)]),
    ],
)
def test_a_typed_list_is_read_as_it_was_meant(text, expected):
    assert as_tuples(read_pasted(text)) == expected


def test_a_line_of_unusual_spaces_is_blank():
    text = "\N{NO-BREAK SPACE}\nWhy?\n\N{IDEOGRAPHIC SPACE}\nHow?"
    assert as_tuples(read_pasted(text)) == [("Why?",), ("How?",)]


def message(role, content):
    return {"role": role, "content": content}


EARLIER = [message("user", "Hi"), message("assistant", "Hello")]
FOLLOW_UP = Question(prompt="Why?", system="Be brief.", messages=EARLIER)
LETTERED = Question(
    prompt="Which?\n\nA. Rome\nB. Bern",
    expected=["B", "Bern"],
    multiple_choice=MultipleChoice(stem="Which?", choices=["Rome", "Bern"], right=1),
)
WHY_SO = Question(prompt="Why?", expected=["So", "Thus"])


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {
                "id": 7,
                "category": "travel",
                "turns": ["Name a port.", "And another?"],
                "reference": ["Callao", "Ilo"],
            },
            Question(prompt="Name a port.", expected=["Callao"]),
        ),
        (
            {
                "instruction": "Translate into French.",
                "input": "The door is open.",
                "output": "La porte est ouverte.",
            },
            Question(
                prompt="Translate into French.\n\nThe door is open.",
                expected=["La porte est ouverte."],
            ),
        ),
        (
            {"messages": [message("user", [{"type": "text", "text": "Hello"}])]},
            Question(prompt="Hello"),
        ),
        (
            {"messages": [message("system", "Be brief."), *EARLIER, message("user", "Why?")]},
            FOLLOW_UP,
        ),
        ({"system": "Be brief.", "messages": EARLIER, "prompt": "Why?"}, FOLLOW_UP),
        (
            {
                "system": "Be brief.",
                "history": [["Hi", "Hello"]],
                "instruction": "Why?",
                "input": "",
            },
            FOLLOW_UP,
        ),
        (
            {"custom_id": "a", "body": {"messages": [message("user", "Why?")]}},
            Question(prompt="Why?"),
        ),
        (
            {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So"}]},
            Question(prompt="Why?"),
        ),
        ({"contents": [{"role": "user", "parts": [{"text": "Why?"}]}]}, Question(prompt="Why?")),
        ({"input": [message("user", "Why?")], "ideal": ["So", "Thus"]}, WHY_SO),
        ({"question": "Why?", "answer": {"value": "So", "aliases": ["Thus"]}}, WHY_SO),
        ({"Question": "Why?", "Correct Answers": "So; Thus"}, WHY_SO),
        ({"QUESTION": "Why?", "ANSWERS": "So; Thus"}, WHY_SO),
        ({"User prompt": "Why?", "Answer 1": "So", "Answer 2": "Thus"}, WHY_SO),
        ({"q": "Why?", "ground_truth": "['So', 'Thus']"}, WHY_SO),
        (
            {
                "context": "Kim ran.",
                "question": "Who ran?",
                "answers": {"text": ["Kim"], "answer_start": [0]},
            },
            Question(prompt="Kim ran.\n\nWho ran?", expected=["Kim"]),
        ),
        (
            {"question": "Sum?", "answer": "2+2 is 4.\n#### 4"},
            Question(prompt="Sum?", expected=["4"]),
        ),
        ({"question": "Is it?", "answer": False}, Question(prompt="Is it?", expected=["False"])),
        ({"question": "Sum?", "target": 0}, Question(prompt="Sum?", expected=["0"])),
        (
            {"question": "Sort them.", "answer": "[1, 2]"},
            Question(prompt="Sort them.", expected=["[1, 2]"]),
        ),
        ({"question": "Which?", "choices": ["Rome", "Bern"], "answer": 1}, LETTERED),
        ({"question": "Which?", "options": ["Rome", "Bern"], "answer": "Bern"}, LETTERED),
        (
            {
                "question": "Which?",
                "choices": {"text": ["Rome", "Bern"], "label": ["A", "B"]},
                "answerKey": "B",
            },
            LETTERED,
        ),
        (
            {
                "Question": "Which?",
                "Answer 1": "Rome",
                "Answer 2": "Bern",
                "Correct answer": "Bern",
            },
            LETTERED,
        ),
        ({"question": "Which?", "answer0": "Rome", "answer1": "Bern", "label": 1}, LETTERED),
        ({"question": "Which?", "options": "Rome, Bern", "answer": "B"}, LETTERED),
        ({"question": "Which?", "options": "['Rome' 'Bern']", "answer": 1}, LETTERED),
        ({"prompt": "Hi", "messages": EARLIER}, Question(prompt="Hi")),
        ({"Question": "Which?", "Option A": "Rome", "Option B": "Bern", "Answer": "b"}, LETTERED),
    ],
)
def test_the_usual_forms_of_data_sets_are_read_from_json_and_from_a_sheet(
    read_saved, row, expected
):
    assert read_saved(json.dumps(row), name="a.jsonl").questions == [expected]
    if "body" not in row:
        assert read_saved(pd.DataFrame([row]).to_csv(index=False)).questions == [expected]


def test_whatever_is_left_out_is_message():
    row = {"id": 7, "category": "travel", "turns": ["Name a port in Peru.", "And in Chile?"]}
    assert read_pasted(json.dumps(row)).notes == [
        "Not used from your pasted list: “id”, “category”.",
        "Only the first turn is asked. Left out: 1 later turn, in 1 row of your pasted list.",
    ]
    assert (
        "last reply is left out of 1 row" in read_pasted(json.dumps({"messages": EARLIER})).notes[0]
    )
    assert "1 line above the header" in read_pasted("My quiz\n\nprompt\nWhy?").notes[0]


def test_an_unused_column_can_be_chosen_for_the_expected_answers(read_saved):
    table = "User prompt,Should say\nWhy?,So\n"
    assert as_tuples(read_saved(table)) == [("Why?",)]
    assert read_saved(table).spare_columns == {"Should say": "“Should say”"}
    assert as_tuples(read_saved(table, None, "Should say")) == [("Why?", "So")]


@pytest.mark.parametrize(
    ("table", "cause", "choice", "prompts"),
    [
        ("prompt,prompt\nWhy?,How?\n", "several columns.*column 1.*column 2", "2", ["How?"]),
        (
            "text,question\nKim ran.,Who?\n",
            "several columns.*“text”, “question”",
            "question",
            ["Who?"],
        ),
        ("id,category,asked\n1,travel,Why?\n", "no column with a usual name", "asked", ["Why?"]),
        (
            "Hello\nWhy?\n",
            "“Hello”, which may be a header or the first prompt",
            "1",
            ["Hello", "Why?"],
        ),
        ("Hello\nWhy?\n", "If the first row is no header", "Hello", ["Why?"]),
        ("travel,Why is it far?\nfood,How?\n", "no header", "2", ["Why is it far?", "How?"]),
    ],
)
def test_a_doubt_offers_the_columns_that_settle_it(read_saved, table, cause, choice, prompts):
    with pytest.raises(UnclearColumn, match=cause) as doubt:
        read_saved(table)
    assert choice in doubt.value.options
    assert [question.prompt for question in read_saved(table, choice).questions] == prompts


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "User prompt\n", "empty"),
        ("a.csv", "prompt,expected\n", "empty"),
        ("a.csv", "prompt,answer,answer\nWhy?,So,Thus\n", "two columns called “answer”"),
        ("a.csv", "question,A,B,C,answer\nWhich?,x,y,z,1\n", "names no choice for certain"),
        ("a.csv", "question,options,answer\nWhich?,x|y|z,2\n", "names no choice for certain"),
        ("a.csv", "question,A,B,C,answer\nWhich?,the,is,a,a\n", "names no choice for certain"),
        (
            "a.jsonl",
            '{"prompt": "a", "expected": "b"}\n{"expected": "c"}',
            "no user's message to answer in line 2",
        ),
        (
            "a.jsonl",
            '{"messages": [{"role": "tool", "content": "a"}]}',
            "Message 1 of line 1 of a.jsonl needs a role",
        ),
        (
            "a.jsonl",
            '{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}',
            "'image_url'.*only text",
        ),
        ("a.jsonl", '{"prompt": {"en": "Why?"}, "id": 1}', "“prompt” must be text"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "Line 2 .* not valid JSON"),
    ],
)
def test_a_bad_list_names_its_cause(read_saved, name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_saved(text, name=name)


def test_a_workbook_is_read_as_it_shows(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["These are our questions."])
    sheet = workbook.create_sheet("Quiz")
    sheet.append(["Question", "Answer"])
    answers = {
        "33%": (1 / 3, "0%"),
        "007": (7, "000"),
        "0.3": (0.1 + 0.2, "General"),
        "TRUE": (True, "General"),
        "1969-07-20": (datetime.datetime(1969, 7, 20), "d/m/yy"),
        "9:30": (datetime.time(9, 30), "h:mm"),
    }
    for value, number_format in answers.values():
        sheet.append(["What?", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    workbook.save(tmp_path / "a.xlsx")
    question_list = read_questions(read_file(tmp_path / "a.xlsx"), 100)
    assert as_tuples(question_list) == [("What?", shown) for shown in answers]
    assert "Only the sheet “Quiz” of a.xlsx was read, and not “Sheet”" in question_list.notes[0]


@pytest.mark.parametrize(
    "rows",
    [
        [["Quiz for year 5"], [], ["Question"], ["Why?"], ["How?"]],
        [["Geography quiz"], ["Why?", "So"], ["How?", "Thus"]],
        [["Question", "Answer"], ["Why?", "So", "Check this one"], ["How?", "Thus"]],
    ],
)
def test_a_sheets_rows_may_differ_in_width(tmp_path, rows):
    question_list = read_questions(read_file(save_workbook(tmp_path / "a.xlsx", Quiz=rows)), 100)
    assert [question.prompt for question in question_list.questions] == ["Why?", "How?"]
    assert question_list.notes


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Context", "Question"], ["Tom is 5.", "How old?"], [None, "Who?"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "a.xlsx")
    assert as_tuples(read_questions(read_file(tmp_path / "a.xlsx"), 100))[1] == (
        "Tom is 5.\n\nWho?",
    )


def test_a_formula_needs_its_result(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", Quiz=[["Question", "Answer"], ["Sum?", "=2+2"]])
    with pytest.raises(ValueError, match="formula in B2 that was never calculated"):
        read_file(path)


@pytest.mark.parametrize(
    ("name", "opening", "row", "damage"),
    [
        ("a.csv", "prompt,expected\n", "Why?,So\n", '"unclosed'),
        ("a.jsonl", "", '{"prompt": "Why?"}\n', "{"),
        ("a.json", "[", '{"prompt": "Why?"},', "{"),
    ],
)
def test_a_long_list_is_refused_at_the_first_row_over_the_limit(
    read_saved, name, opening, row, damage
):
    """Parsing any further would find the damage, and name that."""
    with pytest.raises(ValueError, match="too many prompts: the limit is 100"):
        read_saved(opening + row * 101 + damage, name=name)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_packed_table_is_read_only_as_far_as_its_refusal_and_never_cut_short(tmp_path, name):
    def read(prompts):
        if name == "a.xlsx":
            rows = [[prompt or "---"] for prompt in prompts]
            save_workbook(tmp_path / name, Quiz=[["prompt"], *rows])
        else:
            pd.DataFrame({"prompt": prompts}).to_parquet(tmp_path / name)
        return read_file(tmp_path / name, most_rows=100)

    assert len(read_questions(read(["Why?", None] * 100), 100).questions) == 100
    long = read(["Why?"] * 300)
    assert long.text.count("Why?") < 120
    with pytest.raises(ValueError, match="too many prompts"):
        read_questions(long, 100)


@pytest.mark.slow
def test_a_small_parquet_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    pd.DataFrame({"prompt": ["a" * 2**20] * 30}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="once it is unpacked"):
        read_file(tmp_path / "a.parquet")
