"""How likely each side is to begin with each of some possible answers, at several strengths.

The sides are the plain and the recirculated model. *Odds* here are simply probabilities.
"""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments.answers.answering import checked_prompt
from recirc_core.experiments.cached_requests import run_loglikelihoods
from recirc_core.experiments.context import Context
from recirc_core.jobs import Job, Progress, stage
from recirc_core.models.batching import LoglikelihoodRequest
from recirc_core.results.mixers import MixerCard
from recirc_core.results.odds import Odds, strongest_alpha
from recirc_core.results.requests import Query, Request
from recirc_core.results.runs import ChoiceOdds
from recirc_core.settings import FixedSetting, Prefill, Setting, combined, loops_of, passes_of
from recirc_core.strings import clean

MOST_CHOICES = 8
LONGEST_CHOICE = 200
STRENGTHS = (-0.1, 0, 0.05, 0.1, 0.15, 0.2, 0.3)

_WEIGHING = "Weighing the answers"
# These say how far the progress bar has got.
_PLAIN_SIDE_DONE = 0.25
_CURVE_BEGINS = 0.15


def checked_choices(texts: Sequence[object]) -> list[str]:
    """Return the possible answers cleaned and without repeats, or raise an `InputError`."""
    are_texts = all(isinstance(choice, str) and choice.strip() for choice in texts)
    if isinstance(texts, str) or not are_texts:
        raise InputError("The possible answers must be a list of texts, none of them empty.")
    choices = [clean(str(choice)) for choice in dict.fromkeys(texts)]
    if len(choices) > MOST_CHOICES or any(len(choice) > LONGEST_CHOICE for choice in choices):
        raise InputError(
            f"Give at most {MOST_CHOICES} possible answers, "
            f"of up to {LONGEST_CHOICE} characters each."
        )
    return choices


def choice_odds(
    context: Context, request: Request, choices: Sequence[str]
) -> Job[tuple[ChoiceOdds, ...]]:
    """Return each side's probability of beginning its answer with each choice."""
    queries = _queries(context, request, choices)
    weighing = _probabilities(context, queries, None, request.prefill)
    plain = yield from stage(weighing, _WEIGHING, 0, _PLAIN_SIDE_DONE)
    weighing = _probabilities(context, queries, request.setting, request.prefill)
    recirculated = yield from stage(weighing, _WEIGHING, _PLAIN_SIDE_DONE, 1)
    spellings = [query.continuation for query in queries]
    return tuple(
        ChoiceOdds(
            text=text,
            plain_probability=plain[number],
            recirculated_probability=recirculated[number],
            within_another=_is_within_another(spellings, number),
        )
        for number, text in enumerate(choices)
    )


def _is_within_another(spellings: Sequence[tuple[int, ...]], number: int) -> bool:
    """Whether a choice's tokens repeat an earlier choice's, or begin with a shorter one's.

    Its probability is then part of the other's, as that of "New York" is part of that of "New".
    """
    ids = spellings[number]
    if ids in spellings[:number]:
        return True
    return any(ids[:length] in spellings for length in range(1, len(ids)))


def odds_by_strength(context: Context, request: Request, choices: Sequence[str]) -> Job[Odds]:
    """Return the odds at the request's setting, with a curve of them over other strengths."""
    queries = _queries(context, request, choices)
    at_setting = yield from stage(
        choice_odds(context, request, choices), _WEIGHING, 0, _CURVE_BEGINS
    )
    odds = Odds(provenance=context.in_float32().provenance(), request=request, choices=at_setting)
    setting = request.setting
    if isinstance(setting, MixerCard):
        return odds  # A mixer picks its own strength, and so has no curve.

    strengths = sorted({*STRENGTHS, strongest_alpha(setting)})
    share = (1 - _CURVE_BEGINS) / len(strengths)
    for done, alpha in enumerate(strengths):
        label = f"At strength {alpha:g}"
        start = _CURVE_BEGINS + done * share
        end = _CURVE_BEGINS + (done + 1) * share
        yield Progress(label, start, odds)
        weighing = _probabilities(context, queries, _at_strength(setting, alpha), request.prefill)
        probabilities = yield from stage(weighing, label, start, end)
        odds = odds.model_copy(update={"curve": (*odds.curve, (alpha, probabilities))})
    return odds


def _at_strength(setting: FixedSetting, alpha: float) -> FixedSetting:
    """Scale all of the setting's loops together, so that the strongest has this alpha."""
    largest_alpha = strongest_alpha(setting)
    loops = []
    for loop in loops_of(setting):
        ratio = loop.alpha / largest_alpha if largest_alpha else 1
        loops.append(replace(loop, alpha=alpha * ratio))
    return combined(loops, passes_of(setting))


def _queries(
    context: Context, request: Request, choices: Sequence[str]
) -> list[LoglikelihoodRequest]:
    """Make the request for each choice's likelihood after the prompt."""
    tokenizer = context.model.tokenizer
    prompt = tuple(checked_prompt(context.model, request).ids)
    before = text_before_answer(request, tokenizer.chats)
    spellings = [tokenizer.encode(spelt_after(before, choice)) for choice in choices]
    return [LoglikelihoodRequest(prompt, tuple(ids)) for ids in spellings]


def text_before_answer(query: Query, chats: bool) -> str:
    """Return the text that an answer directly follows. A chat model begins a turn of its own."""
    if query.answer_start or chats:
        return query.answer_start
    return query.prompt


def spelt_after(text_before: str, choice: str) -> str:
    """Put a space before a choice that is a word after other text, unless its script has none."""
    is_spaced_word = choice[0].isalnum() and unicodedata.east_asian_width(choice[0]) != "W"
    lacks_space = bool(text_before) and not text_before[-1].isspace()
    return f" {choice}" if is_spaced_word and lacks_space else choice


def _probabilities(
    context: Context,
    queries: Sequence[LoglikelihoodRequest],
    setting: Setting | None,
    prefill: Prefill,
) -> Job[tuple[float, ...]]:
    """Return each query's probability under a setting, or for None with the plain model."""
    intervention = as_intervention(setting) if setting else None
    # Odds have no interval that could allow for bfloat16's rounding, so they use float32.
    in_float32 = context.in_float32()
    likelihoods = yield from run_loglikelihoods(in_float32, queries, intervention, prefill)
    return tuple(math.exp(likelihoods[query].log_probability) for query in queries)
