"""Detecting a setting that only favours one kind of answer, whether that is right or wrong."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from recirc_core.results.findings import Bias, ItemResult
from recirc_core.stats.margins import mean_change

# This says whether an answer to an item is of the kind in question.
IsFavoured = Callable[[str, ItemResult], bool]

FEWEST_TO_TELL = 3
# A smaller harm than this share of the help is no sign that the help is a mere bias.
_LEAST_HARM = 0.25
# A list is one-sided if at least this share of its questions have one answer.
_ONE_SIDED_SHARE = 0.8


def find_biases(items: Sequence[ItemResult], probes: Sequence[ItemResult]) -> list[Bias]:
    """Return each bias that the changes in the margins show.

    A list may have no question that a bias would harm. So the `probes` add some whose right answer
    is in the prompt and whose rival is not, and some the other way round.
    """
    biases = [
        _bias("prompt", _is_in_prompt, items, probes),
        _bias("memory", lambda answer, item: not _is_in_prompt(answer, item), items, probes),
    ]
    counts = Counter(item.expected.casefold() for item in items)
    for answer, count in counts.items():
        is_one_sided = count >= _ONE_SIDED_SHARE * len(items)
        biases.append(_bias_toward_answer(answer, items, is_one_sided))
    return [bias for bias in biases if bias]


def _is_in_prompt(answer: str, item: ItemResult) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", item.prompt, re.IGNORECASE))


def _bias_toward_answer(
    answer: str, items: Sequence[ItemResult], is_one_sided: bool
) -> Bias | None:
    def is_it(text: str, _: ItemResult) -> bool:
        return text.casefold() == answer

    bias = _bias("answer", is_it, items, probes=(), must_be_testable=is_one_sided)
    spelling = next(item.expected for item in items if is_it(item.expected, item))
    return bias.model_copy(update={"answer": spelling}) if bias else None


def _bias(
    toward: Literal["answer", "prompt", "memory"],
    is_favoured: IsFavoured,
    items: Sequence[ItemResult],
    probes: Sequence[ItemResult],
    must_be_testable: bool = False,
) -> Bias | None:
    """Return a bias if the setting helps where such an answer is right and harms where it is not.

    With `must_be_testable`, it is returned too if there are too few items of the second sort.
    """
    helped = [item.margin_change for item in items if is_favoured(item.expected, item)]
    harmed = [
        item.margin_change
        for item in (*items, *probes)
        if is_favoured(item.rival, item) and not is_favoured(item.expected, item)
    ]
    if len(helped) < FEWEST_TO_TELL:
        return None
    where_right = mean_change(helped)
    if where_right.mean <= 0:
        return None
    if len(harmed) < FEWEST_TO_TELL:
        untestable = Bias(toward=toward, where_right=where_right, where_wrong=None)
        return untestable if must_be_testable else None

    where_wrong = mean_change(harmed)
    _, highest = where_wrong.interval
    if highest < 0 and -where_wrong.mean >= _LEAST_HARM * where_right.mean:
        return Bias(toward=toward, where_right=where_right, where_wrong=where_wrong)
    return None
