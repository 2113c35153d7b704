"""The paper's experiments as commands."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from recirc_core.cli import options as opt
from recirc_core.cli.choices import at_any_pair, choose_model, choose_model_and_setting, open_lab
from recirc_core.cli.files import read_corpus, read_files
from recirc_core.cli.terminal import printable, warn, with_progress
from recirc_core.data import texts
from recirc_core.data.items import items_of
from recirc_core.errors import InputError
from recirc_core.experiments.score import DEFAULT_SCORE_TOKENS
from recirc_core.experiments.sweep import DEFAULT_SWEEP_TOKENS
from recirc_core.experiments.windows import DEFAULT_WINDOW, cut
from recirc_core.models.many import every_pair
from recirc_core.records import Record
from recirc_core.settings import PAPER_ALPHA, Recirculation
from recirc_core.studies import findings
from recirc_core.studies.corpora import over_corpora
from recirc_core.studies.evaluation import Benchmark, import_harness
from recirc_core.studies.evaluation import evaluate as run_benchmark
from recirc_core.studies.games import TaskName
from recirc_core.studies.hub_corpora import PRESETS, from_hub
from recirc_core.studies.influence import one_token, token_study
from recirc_core.studies.looping import looping_control
from recirc_core.studies.tasks import run_task, task_map

Result = TypeVar("Result", bound=Record)
Limit = Annotated[int | None, Option(help="Use only so many items.")]
_FEWEST_TOKENS_IN_A_DOCUMENT = 64


def corpora(
    files: opt.Files = None,
    dataset: Annotated[
        list[str] | None,
        Option(help=f"A Hub data set, NAME:CONFIGURATION:SPLIT:COLUMN, or one of {', '.join(PRESETS)}; repeatable."),
    ] = None,
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    alpha: opt.Alpha = None,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    mixer: opt.MixerName = None,
    max_tokens: Annotated[int, Option(min=2, help="Tokens for each corpus.")] = DEFAULT_SCORE_TOKENS,
    window: opt.Window = DEFAULT_WINDOW,
    prefill: opt.PrefillWay = "auto",
    column: opt.Column = None,
    encoding: opt.Encoding = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """The paper's Table 1: each file or data set with and without BOS, LongPPL and the temperature control."""
    given = [texts.from_files([file], column) for file in read_files(files or [], encoding)]
    given += [from_hub(name, max_tokens // _FEWEST_TOKENS_IN_A_DOCUMENT + 1) for name in dataset or []]
    card, setting = choose_model_and_setting(model, mixer, source, destination, alpha, beta, ramp)
    lab = open_lab(card, device, dtype)
    job = over_corpora(lab, given or [texts.passages("held-out")], setting, max_tokens, window, prefill)
    _report(with_progress(job), findings.of_corpora, as_json)


def looping(
    files: opt.Files = None,
    model: opt.ModelName = None,
    alpha: Annotated[float, Option(help="The recirculation map's strength.")] = PAPER_ALPHA,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    max_tokens: opt.MaxTokens = DEFAULT_SWEEP_TOKENS,
    window: opt.Window = DEFAULT_WINDOW,
    stride: opt.Stride = 1,
    prefill: opt.PrefillWay = "auto",
    bos: opt.Bos = True,
    column: opt.Column = None,
    encoding: opt.Encoding = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """The heatmap of naive looping beside that of recirculation."""
    corpus, card = read_corpus(files, column, encoding, "tuning"), choose_model(model)
    pairs = every_pair(card.layers, at_any_pair(alpha, beta, ramp), stride)
    lab = open_lab(card, device, dtype)
    windows = cut(lab.model, corpus, max_tokens, window, bos, spread=True)
    _report(with_progress(looping_control(lab, windows, pairs, prefill)), findings.of_looping, as_json)


def tokens(
    files: opt.Files = None,
    position: Annotated[
        int | None, Option(help="Recirculate only this token of the first window, BOS being 0.")
    ] = None,
    samples: Annotated[int, Option(help="Single tokens to average over.")] = 128,
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    alpha: opt.Alpha = None,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    mixer: opt.MixerName = None,
    max_tokens: opt.MaxTokens = 4096,
    window: opt.Window = DEFAULT_WINDOW,
    bos: opt.Bos = True,
    column: opt.Column = None,
    encoding: opt.Encoding = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """Which tokens matter: averages by lag, by position and by part of speech, or the effect of one."""
    corpus = read_corpus(files, column, encoding, "held-out")
    card, setting = choose_model_and_setting(model, mixer, source, destination, alpha, beta, ramp)
    lab = open_lab(card, device, dtype)
    windows = cut(lab.model, corpus, max_tokens, window, bos, spread=position is None)
    if position is None:
        _report(with_progress(token_study(lab, windows, setting, samples)), findings.of_tokens, as_json)
    else:
        _report(with_progress(one_token(lab, windows, setting, position)), findings.of_influence, as_json)


def task(
    name: Annotated[TaskName, Argument(help="The instruction game, or contextualization.")],
    limit: Limit = None,
    sweep: Annotated[bool, Option("--sweep", help="Measure every pair of layers on the task.")] = False,
    stride: opt.Stride = 1,
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    alpha: opt.Alpha = None,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    mixer: opt.MixerName = None,
    prefill: opt.PrefillWay = "auto",
    bos: opt.Bos = True,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """Compare both sides' accuracy on one of the paper's tasks. Run again, it resumes where it stopped."""
    card, setting = choose_model_and_setting(model, mixer, source, destination, alpha, beta, ramp)
    if not sweep:
        job = run_task(open_lab(card, device, dtype), name, setting, limit, prefill, bos)
        _report(with_progress(job), findings.of_task, as_json)
    elif isinstance(setting, Recirculation):
        pairs = every_pair(card.layers, setting, stride)
        mapped = with_progress(task_map(open_lab(card, device, dtype), name, pairs, limit, prefill, bos))
        _report(mapped, findings.of_task_map, as_json)
    else:
        raise InputError("A mixer is trained for one pair of layers, so it can't be swept.")


def evaluate(
    name: Annotated[str | None, Argument(help="A task of the harness, such as arc_easy or gsm8k_cot_zeroshot.")] = None,
    data: Annotated[
        Path | None, Option(help="JSON lines or CSV: the named task's data, or with no name, multiple-choice items.")
    ] = None,
    encoding: opt.Encoding = None,
    limit: Limit = None,
    metric: Annotated[str | None, Option(help="By default acc, exact_match or pass@1.")] = None,
    samples: Annotated[int, Option(help="The k of pass@k: an item passes if any of so many answers does.")] = 1,
    temperature: Annotated[float | None, Option(help="By default the task's.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="By default the task's.")] = None,
    seed: int = 0,
    bos: Annotated[bool | None, Option(help="By default as the tokenizer does it, like the harness.")] = None,
    run_code: Annotated[
        bool, Option("--run-generated-code", help="Let HumanEval run the model's code here. Use a sandbox.")
    ] = False,
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    alpha: opt.Alpha = None,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    mixer: opt.MixerName = None,
    prefill: opt.PrefillWay = "auto",
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """Run a benchmark zero-shot through lm-evaluation-harness. Run again, it resumes where it stopped."""
    if name is None and data is None:
        raise InputError("Name a task of the harness, or give multiple-choice items with --data.")
    file = read_files([data], encoding, default_kind=".jsonl")[0] if data else None
    task_name = name or (data.stem if data else "")
    title = f"{task_name}, read as {file.encoding}" if file and file.encoding else None
    options = (limit, metric, samples, temperature, max_new_tokens, seed, bos, run_code, title)
    benchmark = Benchmark(task_name, name is not None, items_of(file) if file else None, *options)
    import_harness()
    card, setting = choose_model_and_setting(model, mixer, source, destination, alpha, beta, ramp)
    job = run_benchmark(open_lab(card, device, dtype), benchmark, setting, prefill)
    _report(with_progress(job), findings.of_task, as_json)


def _report(result: Result, describe: Callable[[Result], findings.Findings], as_json: bool) -> None:
    found = describe(result)
    warn(found.warnings)
    if as_json:
        print(json.dumps(result.model_dump()))
        return
    tables = [f"{caption}\n{table.to_string(index=False)}" for caption, table in found.tables.items()]
    parts = [found.headline, *tables, found.conditions] + [f"The paper's result: {found.paper}"] * bool(found.paper)
    print(printable("\n\n".join(parts)))
