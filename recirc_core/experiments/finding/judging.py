"""How a setting does on some items, beside the plain model and the no-feedback control."""

import re
from collections.abc import Sequence

from recirc_core.engine import Intervention, as_intervention
from recirc_core.experiments.cached_requests import Likelihood, run_generations, run_loglikelihoods
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.items import Item, Option
from recirc_core.jobs import Job, stage
from recirc_core.marking import mark, mark_unfinished
from recirc_core.results.findings import ItemResult, Outcome, Verdict
from recirc_core.results.tasks import Accuracies
from recirc_core.sentence_ends import first_sentence
from recirc_core.settings import Recirculation
from recirc_core.stats.accuracy import Reply, Trial, accuracies
from recirc_core.stats.margins import mean_change

Side = Intervention | None


class Weighed:
    """One side's likelihood of each of an item's options."""

    def __init__(self, item: Item, likelihoods: Sequence[Likelihood]) -> None:
        self.right, *rivals = likelihoods
        pairs = zip(item.rivals, rivals, strict=True)
        self.rival: Option
        self.rival, likeliest = max(pairs, key=lambda pair: pair[1].log_probability)
        self.rival_is_greedy = likeliest.is_greedy
        self.margin = self.right.log_probability - likeliest.log_probability


def weigh(context: Context, items: Sequence[Item], side: Side) -> Job[list[Weighed]]:
    """Weigh every item's options, in float32, since margins allow for no rounding."""
    requests = [option.request for item in items for option in item.options]
    found = yield from run_loglikelihoods(context.in_float32(), requests, side, "exact")
    return [Weighed(item, [found[option.request] for option in item.options]) for item in items]


def margins_only(
    context: Context, items: Sequence[Item], setting: Recirculation
) -> Job[list[ItemResult]]:
    """Return the items' margins under the plain model and the setting. Nothing is answered."""
    plain = yield from stage(weigh(context, items, None), "", 0, 0.3)
    recirculated = yield from stage(weigh(context, items, as_intervention(setting)), "", 0.3, 1)
    return [
        _result(item, before.rival, Outcome(margin=before.margin), Outcome(margin=after.margin))
        for item, before, after in zip(items, plain, recirculated, strict=True)
    ]


def judge(context: Context, items: Sequence[Item], setting: Recirculation) -> Job[list[ItemResult]]:
    """Have the plain model, the setting and its control answer every item."""
    intervention = as_intervention(setting)
    sides = [None, intervention, intervention.without_feedback()]
    by_side = []
    for number, side in enumerate(sides):
        answering = _outcomes(context, items, side)
        outcomes = yield from stage(answering, "", number / len(sides), (number + 1) / len(sides))
        by_side.append(outcomes)
    plain = yield from stage(weigh(context, items, None), "", 1, 1)
    return [
        _result(item, weighed.rival, *outcomes)
        for item, weighed, *outcomes in zip(items, plain, *by_side, strict=True)
    ]


def _result(
    item: Item, rival: Option, plain: Outcome, recirculated: Outcome, control: Outcome | None = None
) -> ItemResult:
    return ItemResult(
        number=item.number,
        prompt=item.prompt,
        expected=item.right.text,
        rival=rival.text,
        plain=plain,
        recirculated=recirculated,
        control=control,
    )


def _outcomes(context: Context, items: Sequence[Item], side: Side) -> Job[list[Outcome]]:
    weighed = yield from stage(weigh(context, items, side), "", 0, 0.5)
    # An answer that begins with another word is wrong however it goes on, and need not be written.
    writings = [
        item.writing
        for item, options in zip(items, weighed, strict=True)
        if item.writing and (item.judged_by == "mark" or options.right.is_greedy)
    ]
    written = yield from stage(run_generations(context, writings, side, "auto"), "", 0.5, 1)

    outcomes = []
    for item, options in zip(items, weighed, strict=True):
        answer = item.right.text if options.margin > 0 else options.rival.text
        if item.judged_by == "first word" and not options.rival_is_greedy:
            answer = ""  # It is some third word, unless it is written out below.
        right: bool | None = item.judged_by == "likelihood" and options.margin > 0
        if item.writing and item.writing in written:
            ids = written[item.writing]
            answer = context.model.tokenizer.decode(ids)
            right = _is_right(item, answer, is_cut_off=len(ids) >= item.writing.max_new_tokens)
        outcomes.append(Outcome(margin=options.margin, answer=answer, right=right))
    return outcomes


def _is_right(item: Item, answer: str, is_cut_off: bool) -> bool | None:
    if item.judged_by == "first word":
        return gives_only(answer, item.right.text, [rival.text for rival in item.rivals])
    marking = mark_unfinished if is_cut_off else mark
    return marking(answer, item.expected, item.prompt)


def gives_only(answer: str, right: str, rivals: Sequence[str]) -> bool:
    """Say whether an answer begins with the right word, and its first sentence names no rival."""
    words = re.findall(r"\w+", first_sentence(answer).casefold())
    names_a_rival = any(rival.casefold() in words for rival in rivals)
    return words[:1] == [right.casefold()] and not names_a_rival


def verdict_on(results: Sequence[ItemResult]) -> Verdict:
    """Add up the results of `judge`."""
    rows = [(item.plain, item.recirculated, item.control) for item in results if item.control]
    return Verdict(
        against_plain=_compare([(plain, recirculated) for plain, recirculated, _ in rows]),
        against_control=_compare([(control, recirculated) for _, recirculated, control in rows]),
        margin=mean_change([result.margin_change for result in results]),
        control_margin=mean_change([control.margin - plain.margin for plain, _, control in rows]),
    )


def _compare(pairs: Sequence[tuple[Outcome, Outcome]]) -> Accuracies | None:
    """Compare two sides on the items where both marks are clear, as a list's verdict does."""
    rows = []
    for number, (first, second) in enumerate(pairs):
        if first.right is None or second.right is None:
            continue
        trial = Trial(prompt="", right_answer="", chance=0, story=number)
        rows.append((trial, Reply(first.right, first.answer), Reply(second.right, second.answer)))
    return accuracies(rows) if rows else None
