"""What a mixer learns from: texts, or prompts with their responses, split by document."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from recirc_core import texts
from recirc_core.errors import InputError

PROMPT_COLUMNS = ("prompt", "question", "instruction")
RESPONSE_COLUMNS = ("response", "answer", "completion", "output")
HELD_OUT_EVERY = 5


@dataclass(frozen=True)
class Document:
    text: str  # what the loss covers
    prompt: str | None = None


@dataclass(frozen=True)
class Material:
    name: str
    documents: Sequence[Document]

    @classmethod
    def of(cls, corpus: texts.Corpus) -> "Material":
        return cls(corpus.name, [Document(text) for text in corpus.documents])


def read_material(paths: Sequence[Path], column: str | None = None) -> Material:
    """A table with a prompt column and a response column gives pairs, unless `column` names its text."""
    documents: list[Document] = []
    for path in paths:
        pairs = None if column else _pairs(path)
        documents += pairs or Material.of(texts.from_files([path], column)).documents
    return Material(texts.name_of(paths), documents)


def _pairs(path: Path) -> list[Document] | None:
    if not (prompts := texts.find_column(path, PROMPT_COLUMNS)):
        return None
    if not (responses := texts.find_column(path, RESPONSE_COLUMNS)):
        return None
    pairs = []
    for number, (prompt, response) in enumerate(zip(prompts, responses, strict=True), 1):
        if bool(prompt.strip()) != bool(response.strip()):
            raise InputError(f"Row {number} of {path.name} has no {'response' if prompt.strip() else 'prompt'}.")
        if prompt.strip():
            pairs.append(Document(texts.clean(response).rstrip(), texts.clean(prompt)))
    return pairs


def split(material: Material) -> tuple[Material, Material]:
    """The training part and the held-out part. Copies of a text, and answers to one prompt, stay on one side."""
    keys = list(dict.fromkeys(document.prompt or document.text for document in material.documents))
    documents = list(dict.fromkeys(material.documents))
    if len(keys) > 1:
        held = set(keys[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY] or keys[-1:])
        training, held_out = (
            [document for document in documents if ((document.prompt or document.text) in held) == wanted]
            for wanted in (False, True)
        )
        return Material(material.name, training), Material(f"held-out documents of {material.name}", held_out)
    if documents[0].prompt:
        raise InputError("Training needs at least two different prompts, since one is held out to judge the result.")
    text = documents[0].text
    border = word_start(text, len(text) - len(text) // HELD_OUT_EVERY)
    return (
        Material(material.name, [Document(text[:border])]),
        Material(f"the held-out end of {material.name} (the same document)", [Document(text[border:])]),
    )


def word_start(text: str, offset: int) -> int:
    """The space that begins the next word, if one is near."""
    space = text.find(" ", offset, offset + 40)
    return space if offset and space >= 0 else offset
