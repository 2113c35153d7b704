"""Cutting documents into the windows that are scored."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recirc_core.data.texts import Corpus
from recirc_core.engine.steps import Result
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job
from recirc_core.experiments.lab import Lab
from recirc_core.models.model import Model
from recirc_core.records import TextUse
from recirc_core.settings import whole_number

DEFAULT_WINDOW = 1024
_SHORTEST_SPREAD_WINDOW = 128
_CHARACTERS_PER_TOKEN = 8  # a first guess, on the generous side


@dataclass(frozen=True)
class Windows:
    ids: list[list[int]]
    documents: list[int]  # the number of each window's document
    use: TextUse

    @classmethod
    def of(cls, ids: list[list[int]], documents: list[int], name: str, share: float, bos: bool) -> "Windows":
        sizes = [len(window) for window in ids]
        use = TextUse(name=name, tokens=sum(sizes), windows=len(ids), window=max(sizes), share=share, bos=bos)
        return cls(ids, documents, use)

    def token_documents(self, windows: int | None = None) -> NDArray[np.integer]:
        """The document of each scored token, in the first so many windows."""
        return np.repeat(self.documents[:windows], [len(ids) - 1 for ids in self.ids[:windows]])


def cut(
    model: Model, corpus: Corpus, max_tokens: int, window: int = DEFAULT_WINDOW, bos: bool = True, spread: bool = False
) -> Windows:
    """Windows from the start, each within one document, until `max_tokens` tokens in all. Both sizes count BOS.

    With `spread`, documents take turns to give a window, and windows shrink so that a small budget meets several.
    """
    left = whole_number("token budget", max_tokens, 2)
    window = min(whole_number("window", window, 2), model.context)
    if spread:
        window = min(window, max(_SHORTEST_SPREAD_WINDOW, math.ceil(left / 3)))
    start = model.text.bos if bos else []
    queue = [(number, _bodies(model, text, window - len(start), left)) for number, text in enumerate(corpus.documents)]
    queue.reverse()
    windows, documents, characters = [], [], 0
    while queue and left >= 2:
        number, bodies = queue.pop()
        if (body := next(bodies, None)) is None:
            continue
        queue.insert(0 if spread else len(queue), (number, bodies))
        ids = (start + body)[:left]
        characters += len(model.text.decode(ids[len(start) :]))
        if len(ids) >= 2:
            windows.append(ids)
            documents.append(number)
            left -= len(ids)
    if not windows:
        raise InputError("The text is too short to score: it needs at least two tokens.")
    share = min(1, characters / sum(map(len, corpus.documents))) if queue and left < 2 else 1
    return Windows.of(windows, documents, corpus.name, share, bos)


@dataclass(frozen=True)
class Excerpt:
    """The arguments of `cut`, for a caller that has no model yet."""

    corpus: Corpus
    max_tokens: int
    window: int = DEFAULT_WINDOW
    bos: bool = True
    spread: bool = False


def on_excerpt(lab: Lab, experiment: Callable[..., Job[Result]], excerpt: Excerpt, **arguments: object) -> Job[Result]:
    return experiment(lab, cut(lab.model, **vars(excerpt)), **arguments)


def _bodies(model: Model, text: str, size: int, most_tokens: int) -> Iterator[list[int]]:
    # Only as much is tokenised as the budget can use, with a margin so that no token in use is cut short.
    length = (most_tokens + 64) * _CHARACTERS_PER_TOKEN
    while len(ids := model.text.encode(text[:length])) < most_tokens + 64 and length < len(text):
        length *= 2
    for offset in range(0, len(ids), size):
        yield ids[offset : offset + size]
