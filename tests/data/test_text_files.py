import csv
import io
import json
import tracemalloc

import pytest

from recirc_core.data.dataset import prompts_of, texts_of
from recirc_core.data.items import items_of
from recirc_core.data.reader import MAX_FILE_BYTES, read_file

DOCUMENTS = ['Café, “naïve”; it said "no".', "Two\nlines\there", "=1+1"]


def table(delimiter=",", header=("id", "Text", "author"), above=""):
    buffer = io.StringIO()
    rows = [[number, text, "Someone"] for number, text in enumerate(DOCUMENTS)]
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows(
        [header, rows[0], [], ["", "", ""], *rows[1:]]
    )
    return above + buffer.getvalue()


FILES = {
    "comma.csv": table(),
    "semicolon.CSV": table(";"),
    "tab.csv": table("\t"),
    "titled.csv": table(";", above="sep=;\nMy passages, 2026\n\n"),
    "rows.JsonL": "\n\n".join(json.dumps({"id": "x", "text": text}, ensure_ascii=False) for text in DOCUMENTS),
}


def read(tmp_path, name, content, column=None, encoding=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return texts_of(read_file(tmp_path / name, encoding), column)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_way_of_saving_reads_the_same(tmp_path, encoding, ending):
    named = encoding if encoding == "cp1252" else None  # So few accents also fit other one-byte encodings.
    for name, content in FILES.items():
        assert read(tmp_path, name, content.replace("\n", ending).encode(encoding), None, named) == DOCUMENTS, name
    for name in ("a.TXT", "a.md"):
        content = "\n".join([" ", *DOCUMENTS, "  ", ""])
        assert read(tmp_path, name, content.replace("\n", ending).encode(encoding), None, named) == [
            "\n".join(DOCUMENTS)
        ]


@pytest.mark.parametrize(
    ("name", "content", "column", "expected"),
    [
        ("a.csv", "text\nOne, two; three\nFour\n", None, ["One, two; three", "Four"]),
        ("a.csv", "A first line\nA second, longer\n", None, ["A first line", "A second, longer"]),
        ("a.csv", "河在哪里\uff1f\n你好\n", None, ["河在哪里\uff1f", "你好"]),
        ("a.csv", "id, body\n1, Hello\n", None, ["Hello"]),
        ("a.tsv", 'id\ttext\n1\t"Hello," she said.\n', None, ['"Hello," she said.']),
        ("a.csv", "title;body\nHi;Hello\n", " Body", ["Hello"]),
        ("a.csv", "text\n" + "long" * 40_000, None, ["long" * 40_000]),
        ("a.jsonl", '"bare"\n{"text": null}\n{"text": "a\u2028b"}', None, ["bare", "a\u2028b"]),
        ("a.jsonl", '{"text": "half \\ud83e"}', None, ["half \ufffd"]),
        ("a.csv", "1,Why is the sky blue?\n2,Who are you?\n", None, ["Why is the sky blue?", "Who are you?"]),
        ("a.csv", "Hello, how are you?\nWho are you?\n", None, ["Hello, how are you?", "Who are you?"]),
        ("a.csv", "Who are you?,Me\nWhy?,So\n", "1", ["Who are you?", "Why?"]),
        ("a.csv", ",Customer question\n0,Why?\n", None, ["Why?"]),
    ],
    ids=range(13),
)
def test_the_text_column_is_found(tmp_path, name, content, column, expected):
    assert read(tmp_path, name, content, column) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "title,body\nHi,Hello\n", "several columns.*'title', 'body'"),
        ("a.csv", "id,kind,content\n1,text,Hello\n2,image,A cat\n", "several columns.*'kind', 'content'"),
        ("a.csv", "text,TEXT\nHi,Hello\n", "several columns"),
        ("a.jsonl", '{"q": "Hi", "a": "Hello"}', "several columns"),
        ("a.csv", "id,text\n1,Hello, world\n", "more cells than the header"),
        ("a.csv", 'id,text\n1,"Hello\n2,world\n', "quote"),
        ("a.csv", "a,b\n1,2\n", "no column of text"),
        ("a.jsonl", '{"text": "a"}\n{"text": ', "Line 2"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "Line 2 .* no text"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("a.txt", " \n", "empty"),
        ("a.csv", "text\n\n", "empty"),
        ("a.py", "words", "kind that can't be read. Use one of"),
        ("a.doc", b"\xd0\xcf\x11\xe0\0", "Save it as .docx"),
        ("a.xlsx", b"PK\3\4", "Save the sheet as CSV"),
        ("a.jpg", b"\xff\xd8\xff", "OCR"),
        ("a.txt.gz", b"\x1f\x8b", "Unpack it"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, name, content)


def test_a_first_prompt_is_never_taken_for_a_header_by_guess(tmp_path):
    def prompts(content, column=None):
        (tmp_path / "a.csv").write_text(content)
        return prompts_of(read_file(tmp_path / "a.csv"), column)

    with pytest.raises(ValueError, match=r"'Hello' may be the header.*number"):
        prompts("Hello\nWhy?\n")
    with pytest.raises(ValueError, match="lines above 'prompt'"):
        prompts("Write a poem\nprompt\nName a cat\n")
    assert prompts("Hi, you\nWhy?\n", "1") == ["Hi, you", "Why?"]
    assert prompts("question,2023\nWhy?,1\n") == ["Why?"]
    assert prompts("Hello\nWhy?\n", "1") == ["Hello", "Why?"]
    assert prompts("Hello\nWhy?\n", "Hello") == prompts("Questions\nWhy?\n") == ["Why?"]


def test_the_size_limit(tmp_path):
    assert len(read(tmp_path, "a.txt", b"a" * 10 * 2**20)[0]) == 10 * 2**20
    with pytest.raises(ValueError, match="limit is 20 MB"):
        read(tmp_path, "a.txt", b"a" * (MAX_FILE_BYTES + 1))


def test_a_wide_header_costs_no_memory_for_each_row(tmp_path):
    tracemalloc.start()
    documents = read(tmp_path, "a.csv", "text" + ",x" * 2000 + "\nword" * 2000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert documents == ["word"] * 2000
    assert peak < MAX_FILE_BYTES + 2**22  # The first is the buffer that the file is read into.


@pytest.mark.parametrize(
    ("name", "piece", "cause"),
    [("a.csv", "a\n", "lines"), ("a.jsonl", "1\n", "lines"), ("a.csv", "a,", "cells"), ("a.jsonl", "[]", "cells")],
)
def test_millions_of_tiny_rows_or_cells_are_refused_before_they_are_parsed(tmp_path, name, piece, cause):
    with pytest.raises(ValueError, match=f"too many {cause}: the limit"):
        read(tmp_path, name, piece * 5_000_000)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"question": "Which?", "choices": ["x", "y"], "answer": 1}'),
        ("a.csv", 'question,choices,answer\nWhich?,"[""x"", ""y""]",1'),
        ("a.tsv", "QUESTION\tA\tB\tC\tAnswer\nWhich?\tx\ty\t\tB"),
    ],
)
def test_items_come_as_json_lines_or_as_a_table(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (item,) = items_of(read_file(tmp_path / name, default_kind=".jsonl"))
    assert (item["question"], item["choices"], item["answer"]) == ("Which?", ["x", "y"], 1)
