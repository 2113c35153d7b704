"""Benchmarks through lm-evaluation-harness, with its verdict on each item paired between the two sides."""

import importlib
import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any

from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job, stage
from recirc_core.experiments.lab import Lab
from recirc_core.models.model import Setting
from recirc_core.settings import MAX_SEED, MAX_TEMPERATURE, Prefill, real_number, whole_number
from recirc_core.studies.accuracy import Reply, Trial, task_result
from recirc_core.studies.asking import ask_answers, ask_likelihoods
from recirc_core.studies.results import TaskResult

METRICS = ("acc", "exact_match", "pass@1")
Sample = dict[str, Any]  # the harness's log of one item


@dataclass(frozen=True)
class Benchmark:
    name: str
    named: bool  # whether it is a task of the harness, and not multiple-choice rows
    rows: Sequence[dict[str, Any]] | None = None
    limit: int | None = None
    metric: str | None = None
    samples: int = 1  # an item passes if any of so many answers is right
    temperature: float | None = None
    max_new_tokens: int | None = None
    seed: int = 0
    bos: bool | None = None
    run_code: bool = False
    title: str | None = None  # in place of the name, where the rows are only a stand-in

    def __post_init__(self) -> None:
        for name, count in (("limit", self.limit), ("samples", self.samples), ("answer length", self.max_new_tokens)):
            whole_number(name, 1 if count is None else count, 1)
        whole_number("seed", self.seed, 0, MAX_SEED)
        if not real_number("temperature", self.temperature or 0, 0, MAX_TEMPERATURE) and self.samples > 1:
            raise InputError("Several samples need a temperature above 0, or they would all be the same.")


def import_harness() -> None:
    """It is optional, and takes seconds."""
    try:
        importlib.import_module("lm_eval.evaluator")
    except ImportError:
        raise InputError(
            "This needs lm-evaluation-harness. In the app's folder, run: pip install -r requirements.txt"
        ) from None
    logging.getLogger("lm_eval").setLevel(logging.ERROR)


def evaluate(lab: Lab, benchmark: Benchmark, setting: Setting, prefill: Prefill = "auto") -> Job[TaskResult]:
    lab.model.check(setting)
    import_harness()
    from recirc_core.studies.harness_tasks import multiple_choice, named_task

    name, rows = benchmark.name, benchmark.rows
    tasks = named_task(name, rows, benchmark.run_code) if benchmark.named else multiple_choice(name, rows or [])
    sides, longest, count = [], 0, 2 * benchmark.samples
    for turn in range(count):
        side, sample = divmod(turn, benchmark.samples)
        job = harness_samples(lab, tasks, benchmark, (None, setting)[side], prefill, benchmark.seed + sample)
        label = f"The {('plain', 'recirculated')[side]} model answers"
        samples, read = yield from stage(job, label, turn / count, (turn + 1) / count)
        metric, longest = _metric(samples[0], benchmark.metric), max(longest, read)
        sides.append([_reply(each, metric) for each in samples])
    plain, recirculated = (
        [max(tries, key=lambda reply: reply.right) for tries in zip(*runs, strict=True)]
        for runs in (sides[: benchmark.samples], sides[benchmark.samples :])
    )
    title = f"{benchmark.title or name} ({f'pass@{benchmark.samples}' if benchmark.samples > 1 else metric})"
    trials = [_trial(number, sample) for number, sample in enumerate(samples)]
    return task_result(lab, setting, title, longest, benchmark.bos is not False, trials, plain, recirculated)


def harness_samples(
    lab: Lab, tasks: dict[str, Any], benchmark: Benchmark, setting: Setting | None, prefill: Prefill, seed: int
) -> Job[tuple[list[Sample], int]]:
    """One side's log of every item, and the most tokens that were read at a stretch."""
    from lm_eval.evaluator import evaluate as run_harness

    from recirc_core.studies.adapter import Adapter, Unanswered

    adapter = Adapter(lab.model, benchmark.bos, benchmark.max_new_tokens, benchmark.temperature, seed)
    while True:
        try:
            with redirect_stderr(io.StringIO()):  # its progress bars, for work that takes no time
                report = run_harness(
                    adapter, tasks, benchmark.limit, bootstrap_iters=0, confirm_run_unsafe_code=benchmark.run_code
                )
            break
        except Unanswered as needed:
            queries, orders = needed.queries, needed.orders
        except InputError:
            raise
        except Exception as error:  # A task runs its own templates and code on the data.
            raise InputError(f"The harness failed on {benchmark.name}: {type(error).__name__}: {error}") from error
        adapter.likelihoods |= yield from ask_likelihoods(lab, queries, setting, prefill)
        adapter.answers |= yield from ask_answers(lab, orders, setting, prefill)
    lengths = [len(query.row) for query in adapter.likelihoods]
    lengths += [len(order.prompt) + len(ids) for order, ids in adapter.answers.items()]
    # A task that reads its answers in several ways lists the most lenient last.
    logs = report["samples"].values()
    return [sample for log in logs for sample in log if sample["filter"] == log[-1]["filter"]], max(lengths)


def _metric(sample: Sample, wanted: str | None) -> str:
    metric = wanted or next((name for name in METRICS if name in sample["metrics"]), None)
    if metric not in sample["metrics"]:
        raise InputError(f"Choose one of this task's metrics with --metric: {', '.join(sample['metrics'])}.")
    return str(metric)


def _reply(sample: Sample, metric: str) -> Reply:
    if sample[metric] not in (0, 1):
        raise InputError(f"The metric {metric} doesn't call an answer right or wrong, so it can't be paired.")
    right, first = bool(sample[metric]), sample["resps"][0][0]
    if isinstance(first, str):
        return Reply(right, first)
    chances, gold, margin = [chance for chance, _ in sample["filtered_resps"]], _gold(sample), None
    if gold is not None:
        margin = chances[gold] - max(chances[:gold] + chances[gold + 1 :])
    if metric == "acc_norm":
        chances = [chance / len(_choice(sample, index)) for index, chance in enumerate(chances)]
    return Reply(right, _choice(sample, chances.index(max(chances))), margin)


def _trial(number: int, sample: Sample) -> Trial:
    gold, choices = _gold(sample), len(sample["arguments"])
    answer = str(sample["target"]) if gold is None else _choice(sample, gold)
    return Trial(sample["arguments"][0][0], answer, 1 / choices if choices > 1 else 0, story=number)


def _gold(sample: Sample) -> int | None:
    choices = range(len(sample["arguments"]))
    # For a gap to fill in, the harness's target is the rest of the sentence.
    named = (sample["target"], sample["doc"].get("answer")) if len(choices) > 1 else ()
    return next((index for index in named if index in choices), None)


def _choice(sample: Sample, index: int) -> str:
    """What sets this choice apart: its continuation, or for a gap to fill in, the whole sentence."""
    context, continuation = sample["arguments"][index]
    gap = len({each for each, _ in sample["arguments"]}) > 1
    return str(context * gap + continuation).strip()
