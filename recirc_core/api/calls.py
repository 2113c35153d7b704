"""Runs the commands' experiments for the methods of `LoadedModel` that take text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from recirc_core.api.results import AnswerMapResult, RunResult, RunResults, ScoreResult, SweepResult
from recirc_core.api.texts import Conversation, conversation_windows, read_items, read_texts
from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES, Dataset
from recirc_core.engine import Intervention, as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import score as scoring
from recirc_core.experiments.answer_maps.mapping import map_question
from recirc_core.experiments.answers.compare import question_from, run_request
from recirc_core.experiments.answers.odds import checked_choices
from recirc_core.experiments.context import Context
from recirc_core.experiments.maps import sweep as sweeping
from recirc_core.jobs import Job, Result, stage
from recirc_core.models import Model
from recirc_core.present.terminal import with_progress
from recirc_core.results.messages import Question
from recirc_core.results.record import validated
from recirc_core.results.requests import Request
from recirc_core.results.runs import Run
from recirc_core.sampling import Sampling
from recirc_core.settings import Prefill, Strength
from recirc_core.storage.cache import DiskCache

_REQUEST_OPTIONS = {"max_new_tokens", *Sampling._fields, "prefill", "bos"}
_SECONDS_BETWEEN_UPDATES = 0.5


class Reading(NamedTuple):
    """How much of a text a score or a sweep reads, and how.

    `window` is the most tokens read at once, and `bos` puts the start-of-text token before each
    window.
    """

    max_tokens: int
    window: int
    prefill: Prefill
    bos: bool


def score(
    model: Model, text: object, setting: object, reading: Reading, *, control: bool
) -> ScoreResult:
    """Do the work of `LoadedModel.score`."""
    context = _context_of(model)
    intervention = _required_intervention(setting)
    texts = read_texts(text, default=HELD_OUT_PASSAGES)
    if isinstance(texts, Dataset):
        job = scoring.score(
            context, texts, intervention=intervention, control=control, **reading._asdict()
        )
    else:
        windows, roles = conversation_windows(model, texts, reading.max_tokens, reading.bos)
        job = scoring.score_windows(
            context, windows, intervention, reading.prefill, roles, control=control
        )
    return ScoreResult(_run(job))


def sweep(
    model: Model, text: object, strength: Strength, reading: Reading, *, screen: bool, stride: int
) -> SweepResult:
    """Do the work of `LoadedModel.sweep`."""
    context = _context_of(model)
    texts = read_texts(text, default=TUNING_PASSAGES)
    if isinstance(texts, Dataset):
        job = sweeping.sweep(
            context, texts, strength=strength, stride=stride, screen=screen, **reading._asdict()
        )
    else:
        windows, _ = conversation_windows(model, texts, reading.max_tokens, reading.bos)
        job = sweeping.sweep_windows(
            context, windows, strength, stride=stride, prefill=reading.prefill, screen=screen
        )
    return SweepResult(_run(job), layers=model.stack.depth)


def compare(
    model: Model,
    prompt: object,
    setting: object,
    system: str = "",
    choices: Sequence[str] = (),
    **options: Any,
) -> RunResult | RunResults:
    """Do the work of `LoadedModel.compare`. Every request is checked before the first one runs.

    `choices` are possible answers, whose probabilities are measured with and without recirculation.
    """
    unknown = options.keys() - _REQUEST_OPTIONS
    if unknown:
        raise TypeError(f"compare() got an unexpected keyword argument {min(unknown)!r}")
    prompts, is_single = read_items(prompt)
    possible_answers = checked_choices(choices) if choices else ()
    checked_setting = _required_intervention(setting).setting
    requests = []
    for item in prompts:
        question = _as_question(item, system)
        requests.append(validated(Request, setting=checked_setting, **dict(question), **options))

    runs = _run(_answer_all(model, requests, possible_answers))
    results = RunResults(RunResult(run) for run in runs)
    return results[0] if is_single else results


def answer_map(model: Model, prompt: object, system: str, **options: Any) -> AnswerMapResult:
    """Do the work of `LoadedModel.answer_map`."""
    prompts, is_single = read_items(prompt)
    if not is_single:
        raise InputError("A map is of one prompt, or of one conversation, and not of a list.")
    question = _as_question(prompts[0], system)
    return AnswerMapResult(_run(map_question(_context_of(model), question, **options)))


def _as_question(prompt: str | Conversation, system: str) -> Question:
    if isinstance(prompt, str):
        return question_from(prompt, system, [])
    return question_from("", system, prompt)


def _answer_all(model: Model, requests: list[Request], choices: Sequence[str]) -> Job[list[Run]]:
    runs = []
    total = len(requests)
    for done, request in enumerate(requests):
        job = run_request(_context_of(model), request, choices)
        label = f"Prompt {done + 1} of {total}"
        run = yield from stage(job, label, start=done / total, end=(done + 1) / total)
        runs.append(run)
    return runs


def _required_intervention(setting: object) -> Intervention:
    if setting is None:
        raise InputError("Give a setting. The plain model is always measured beside it.")
    return as_intervention(setting)


def _context_of(model: Model) -> Context:
    """Pair the model with the cache that the commands use."""
    return Context(model, DiskCache.default())


def _run(job: Job[Result]) -> Result:
    """Run a job to its end, with a progress bar."""
    return with_progress(job, seconds_apart=_SECONDS_BETWEEN_UPDATES)
