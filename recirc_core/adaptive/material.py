"""What a mixer learns from: texts, or prompts with their responses, split by document."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from recirc_core.data import texts
from recirc_core.data.columns import NoSuchColumn, parse_rows
from recirc_core.data.reader import PROSE, TextFile, clean, name_of
from recirc_core.errors import InputError

PROMPT_COLUMNS = ("prompt", "question", "instruction")
RESPONSE_COLUMNS = ("response", "answer", "completion", "output")
HELD_OUT_EVERY = 5
_FAIR_SHARES = (0.02, 0.6)  # of the characters, for whole documents to be held out


@dataclass(frozen=True)
class Document:
    text: str  # what the loss covers
    prompt: str | None = None

    @property
    def key(self) -> str:
        return self.prompt or self.text


@dataclass(frozen=True)
class Material:
    name: str
    documents: Sequence[Document]

    @classmethod
    def of(cls, corpus: texts.Corpus) -> "Material":
        return cls(corpus.name, [Document(text) for text in corpus.documents])


def material_of(files: Sequence[TextFile], column: str | None = None) -> Material:
    """A table with a prompt column and a response column gives pairs, unless `column` names its text."""
    documents: list[Document] = []
    for file in files:
        pairs = None if column or file.kind in PROSE else _pairs(file)
        documents += pairs or map(Document, texts.documents_of(file, column))
    return Material(name_of(files), documents)


def _pairs(file: TextFile) -> list[Document] | None:
    rows = parse_rows(file, [*PROMPT_COLUMNS, "text"])

    def find(*names: str) -> list[str] | None:
        for name in names:
            with suppress(NoSuchColumn):
                return rows.column(name)
        return None

    if not (prompts := find(*PROMPT_COLUMNS)):
        return None
    if not (responses := find(*RESPONSE_COLUMNS)):
        if find("text"):
            return None
        raise InputError(
            f"{file.name} has prompts, but no column of words called {' or '.join(RESPONSE_COLUMNS)}. Rename the "
            "responses' column, or name a column to train on as plain text."
        )
    pairs, inputs = [], find("input") or [""] * len(prompts)
    for number, (prompt, given, response) in enumerate(zip(prompts, inputs, responses, strict=True), 1):
        if bool(prompt.strip()) != bool(response.strip()):
            raise InputError(f"Row {number} of {file.name} has no {'response' if prompt.strip() else 'prompt'}.")
        if prompt.strip():
            whole = f"{prompt}\n\n{given}" if given.strip() else prompt
            pairs.append(Document(clean(response).rstrip(), clean(whole)))
    return pairs


def split(material: Material) -> tuple[Material, Material]:
    """The training part and the held-out part. Copies of a text, and answers to one prompt, stay on one side."""
    name, documents, sizes = material.name, list(dict.fromkeys(material.documents)), Counter[str]()
    for document in documents:
        sizes[document.key] += len(document.text)
    nearest_a_fifth = min(sizes, key=lambda key: abs(sizes[key] - sizes.total() / HELD_OUT_EVERY))
    every_fifth = list(sizes)[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
    largest = max(documents, key=lambda document: len(document.text))
    for held in filter(None, (set(every_fifth), {nearest_a_fifth})):
        share = sum(sizes[key] for key in held) / sizes.total()
        if len(held) < len(sizes) and (largest.prompt or _FAIR_SHARES[0] <= share <= _FAIR_SHARES[1]):
            training = [document for document in documents if document.key not in held]
            return (
                Material(f"{name} ({len(training):,} of {len(documents):,} documents)", training),
                Material(f"held-out documents of {name}", [each for each in documents if each.key in held]),
            )
    if largest.prompt:
        raise InputError("Training needs at least two different prompts, since one is held out to judge the result.")
    # One document is nearly all of the text.
    text, others = largest.text, [document for document in documents if document != largest]
    border = word_start(text, len(text) - len(text) // HELD_OUT_EVERY)
    return (
        Material(name, [Document(text[:border]), *others]),
        Material(f"the held-out end of {name} (the same document)", [Document(text[border:])]),
    )


def word_start(text: str, offset: int) -> int:
    """The space that begins the next word, if one is near."""
    space = text.find(" ", offset, offset + 40)
    return space if offset and space >= 0 else offset
