"""From documents to the windows that are trained on and judged on. Both come from all through the text."""

import hashlib
import random
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from recirc_core import wording
from recirc_core.adaptive.material import Document, Material, word_start
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.experiments.overlap import share_seen, sketch
from recirc_core.experiments.windows import Windows
from recirc_core.models.model import Model
from recirc_core.models.text import Prompt
from recirc_core.records import Recipe, TrainingData
from recirc_core.settings import whole_number

DEFAULT_HELD_OUT_TOKENS = 8192
# A window is cut from this many times the characters that it usually takes, so that it is seldom short.
_MARGIN = 1.4
_LONGEST_TOKEN = 16


@dataclass(frozen=True)
class Sample:
    ids: Sequence[int]
    given: int  # leading tokens that the loss leaves out: the first, or a whole prompt
    document: int
    own: Sequence[int]  # without BOS or a chat template, which unrelated texts share

    @property
    def scored(self) -> Sequence[int]:
        return self.ids[self.given :]


@dataclass(frozen=True)
class Exam:
    windows: Windows
    given: list[int]
    overlap: float


@dataclass(frozen=True)
class Lessons:
    name: str
    documents: int
    samples: list[Sample]  # in the order of training
    seen: frozenset[int]
    exams: list[Exam]
    warnings: list[str]

    def data(self, used: int | None = None) -> TrainingData:
        """A description of the samples, or of the first so many."""
        digest = hashlib.sha256()
        for sample in self.samples[:used]:
            digest.update(repr((sample.given, list(sample.ids))).encode())
        tokens = sum(len(sample.scored) for sample in self.samples[:used])
        longest = max((len(sample.ids) for sample in self.samples[:used]), default=0)
        return TrainingData(
            name=self.name, documents=self.documents, tokens=tokens, longest=longest, digest=digest.hexdigest()[:16]
        )


def prepare_lessons(
    model: Model,
    training: Material,
    judged_on: Sequence[tuple[Material, int]],
    recipe: Recipe,
    held_out_tokens: int = DEFAULT_HELD_OUT_TOKENS,
) -> Job[Lessons]:
    """`judged_on` pairs each held-out text with a window. None of them has any part in training."""
    whole_number("held-out budget", held_out_tokens, 2)
    for window in (recipe.window, *(window for _, window in judged_on)):
        whole_number("window", window, 8, model.context)
    cutter = _Cutter(model, training, recipe.window, recipe.bos)
    wanted, order, samples = recipe.steps * recipe.batch, random.Random(recipe.seed), list[Sample]()
    epochs = 0
    while len(samples) < wanted:
        epochs += 1
        for sample in islice(cutter.shuffled(order, spacing=1), wanted - len(samples)):
            shortened = replace(sample, ids=sample.ids[: recipe.short_window], own=sample.own[: recipe.short_window])
            samples.append(shortened if len(samples) % recipe.batch and shortened.scored else sample)
            yield Progress("Preparing the text", len(samples) / wanted)
    seen = sketch(sample.own for sample in samples)

    warnings = []
    if epochs > 2:
        warnings.append(
            f"The text is short, so training reads it {epochs} times. The mixer may just learn it by heart."
        )
    exams, cutters = [], [_Cutter(model, material, window, recipe.bos) for material, window in judged_on]
    for each in cutters:
        exams.append(_exam(each, held_out_tokens, seen))
        yield Progress("Preparing the text", 1)
    warnings += [warning for each in (cutter, *cutters) for warning in each.warnings()]
    return Lessons(training.name, len(training.documents), samples, seen, exams, warnings)


def _exam(cutter: "_Cutter", budget: int, seen: frozenset[int]) -> Exam:
    samples, tokens = [], 0
    # Never by the recipe's seed: every recipe is judged on the same windows.
    for sample in cutter.shuffled(random.Random(0), spacing=_MARGIN):
        samples.append(sample)
        if (tokens := tokens + len(sample.ids)) >= budget:
            break
    samples.sort(key=lambda sample: sample.document)
    material = cutter.material
    used = sum(len(cutter.model.text.decode(list(sample.scored))) for sample in samples)
    share = min(1, used / sum(len(document.text) for document in material.documents))
    ids, documents = [list(sample.ids) for sample in samples], [sample.document for sample in samples]
    windows = Windows.of(ids, documents, material.name, share, cutter.bos)
    return Exam(windows, [sample.given for sample in samples], share_seen(seen, (each.own for each in samples)))


class _Cutter:
    """Tokenises only the pieces that are drawn, so that a long text costs no more than a short one."""

    def __init__(self, model: Model, material: Material, window: int, bos: bool) -> None:
        self.model, self.material, self.window, self.bos = model, material, window, bos
        self.too_long: set[int] = set()
        self.cut_short: set[int] = set()
        some = material.documents[:: len(material.documents) // 8 + 1]
        probe = "".join(document.text[len(document.text) // 2 :][:2000] for document in some)
        self.characters = window * max(len(probe), 1) / max(len(model.text.encode(probe)), 1)

    def shuffled(self, order: random.Random, spacing: float) -> Iterator[Sample]:
        """The whole material once, in pieces that begin `spacing` windows apart."""
        stride = max(1, round(spacing * self.characters))
        pieces = [
            (number, offset)
            for number, document in enumerate(self.material.documents)
            for offset in ([0] if document.prompt else range(0, len(document.text), stride))
        ]
        order.shuffle(pieces)
        found = False
        for number, offset in pieces:
            document = self.material.documents[number]
            whole, given = self._pair(document) if document.prompt else (self._piece(document.text, offset), 1)
            ids = whole.ids[: self.window]
            if document.prompt and len(ids) < len(whole.ids):
                (self.cut_short if given < len(ids) else self.too_long).add(number)
            if given < len(ids):
                found = True
                own = [token for at, token in enumerate(ids) if at in whole.own or at >= given]
                yield Sample(array("i", ids), given, number, array("i", own))
        if not found:
            cause = f"every prompt fills the window of {self.window} tokens" if self.too_long else "it is too short"
            raise InputError(f"There is nothing to score in {self.material.name}: {cause}.")

    def warnings(self) -> list[str]:
        fates = {
            "Left out {} whose prompt fills": self.too_long,
            "Cut short {} whose response overruns": self.cut_short,
        }
        return [
            f"{fate.format(wording.count(len(pairs), 'pair'))} the window, in {self.material.name}."
            for fate, pairs in fates.items()
            if pairs
        ]

    def _piece(self, text: str, offset: int) -> Prompt:
        start, end = (word_start(text, place) for place in (offset, offset + round(_MARGIN * self.characters)))
        return self.model.text.plain_prompt(text[start:end], self.bos)

    def _pair(self, document: Document) -> tuple[Prompt, int]:
        codec, most = self.model.text, self.window * _LONGEST_TOKEN
        prompt, response = (document.prompt or "")[:most], document.text[:most]
        if not codec.chats and not prompt[-1].isspace() and not response[0].isspace():
            prompt += "\n"
        given = codec.prompt(prompt, self.bos)
        return Prompt(given.ids + codec.encode(response), given.own), len(given.ids)
