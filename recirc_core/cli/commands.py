"""Each command reads its options, runs one experiment and prints the result."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from recirc_core import tables, wording
from recirc_core.cli import options as opt
from recirc_core.cli.choices import at_any_pair, choose_model, choose_model_and_setting, open_lab
from recirc_core.cli.files import check_output, read_corpus, read_files
from recirc_core.cli.terminal import printable, warn, with_progress
from recirc_core.data import texts
from recirc_core.errors import InputError
from recirc_core.examples import opening_request
from recirc_core.experiments.compare import check_request
from recirc_core.experiments.compare import compare as run_compare
from recirc_core.experiments.score import DEFAULT_SCORE_TOKENS
from recirc_core.experiments.score import score as run_score
from recirc_core.experiments.sweep import DEFAULT_SWEEP_TOKENS
from recirc_core.experiments.sweep import sweep as run_sweep
from recirc_core.experiments.tune import Plan, split
from recirc_core.experiments.tune import tune as run_tune
from recirc_core.experiments.windows import DEFAULT_WINDOW, cut
from recirc_core.files import write_atomically
from recirc_core.models.many import every_pair
from recirc_core.records import DEFAULT_ANSWER_TOKENS, Preset, Request, Score
from recirc_core.serving.presets import save_preset, tuned_setting
from recirc_core.settings import MAX_TEMPERATURE, PAPER_ALPHA, real_number


def compare(
    prompt: Annotated[str, Argument(help="A chat model answers it, and any other continues it.")],
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    alpha: opt.Alpha = None,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    mixer: opt.MixerName = None,
    max_new_tokens: Annotated[int, Option(help="The longest answer.")] = DEFAULT_ANSWER_TOKENS,
    temperature: Annotated[float, Option(help="0 always takes the likeliest token.")] = 0.0,
    seed: Annotated[int, Option(help="Both sides draw the same random numbers from it.")] = 0,
    prefill: opt.PrefillWay = "auto",
    bos: opt.Bos = True,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """Answer one prompt with and without recirculation. The page can open what --json prints."""
    card, setting = choose_model_and_setting(model, mixer, source, destination, alpha, beta, ramp)
    request = Request(
        prompt=prompt,
        setting=setting,
        max_new_tokens=max_new_tokens,
        temperature=real_number("temperature", temperature, 0, MAX_TEMPERATURE),
        seed=seed,
        prefill=prefill,
        bos=bos,
    )
    check_request(request, card.layers)
    run = with_progress(run_compare(open_lab(card, device, dtype), request))
    warn(wording.score_warnings(run.score))
    if as_json:
        print(json.dumps(run.model_dump()))
        return
    for side, answer in run.answers:
        timing = answer.timing
        speed = f", {timing.tokens_per_second:.1f} tokens a second" if timing.tokens_per_second else ""
        waits = f"prefill {timing.prefill_seconds:.2f} s, first token {timing.first_token_seconds:.2f} s"
        print(f"{side.capitalize()} ({waits}{speed})")
        print(printable(answer.text), end="\n\n")
    print(wording.parting(run.answers))
    _print_score(run.score)


def score(
    files: opt.Files = None,
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    alpha: opt.Alpha = None,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    mixer: opt.MixerName = None,
    max_tokens: opt.MaxTokens = DEFAULT_SCORE_TOKENS,
    window: opt.Window = DEFAULT_WINDOW,
    prefill: opt.PrefillWay = "auto",
    bos: opt.Bos = True,
    column: opt.Column = None,
    encoding: opt.Encoding = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    csv: opt.Csv = None,
    as_json: opt.Json = False,
) -> None:
    """Measure how one setting or mixer changes perplexity on a text."""
    check_output(csv, [*(files or []), model, mixer])
    corpus = read_corpus(files, column, encoding, "held-out")
    card, setting = choose_model_and_setting(model, mixer, source, destination, alpha, beta, ramp)
    lab = open_lab(card, device, dtype)
    result = with_progress(run_score(lab, cut(lab.model, corpus, max_tokens, window, bos), setting, prefill))
    if csv:
        write_atomically(csv, tables.to_csv(tables.token_table(result)))
    warn(wording.score_warnings(result))
    if as_json:
        summary = result.model_dump(exclude={"tokens"})
        print(json.dumps(summary.pop("change") | summary))
    else:
        _print_score(result)
        print(wording.text_used(result.text))


def sweep(
    files: opt.Files = None,
    model: opt.ModelName = None,
    alpha: Annotated[float, Option(help="The strength, from 0 to 1.")] = PAPER_ALPHA,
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
    csv: opt.Csv = None,
    as_json: opt.Json = False,
) -> None:
    """Measure every pair of layers on a text. Run again, it resumes where it stopped."""
    check_output(csv, [*(files or []), model])
    corpus = read_corpus(files, column, encoding, "tuning")
    card = choose_model(model)
    pairs = every_pair(card.layers, at_any_pair(alpha, beta, ramp), stride)
    lab = open_lab(card, device, dtype)
    result = with_progress(run_sweep(lab, cut(lab.model, corpus, max_tokens, window, bos), pairs, prefill))
    if csv:
        write_atomically(csv, tables.to_csv(tables.cell_table(result)))
    warn(wording.warnings(result.provenance, result.text.bos))
    if as_json:
        print(json.dumps(result.model_dump()))
    else:
        noise = sum(not cell.beyond_noise for cell in result.cells)
        print(f"{len(result.cells)} pairs at strength {alpha:g}, of which {noise} can't be told from noise. The best:")
        for cell in sorted(result.cells, key=lambda cell: cell.change_percent)[:10]:
            pair = f"{cell.source:4}→{cell.destination:<3}"
            print(f"{pair} {wording.percent(cell.change_percent):>8}  ({wording.interval(cell)})")
        print(wording.text_used(result.text), wording.BEST_CELL_WARNING, "`recirc tune` does that.")


def tune(
    files: opt.Files = None,
    model: opt.ModelName = None,
    held_out: Annotated[
        list[Path] | None, Option(help="Files to judge the winner on. By default, every second document.")
    ] = None,
    alpha: Annotated[float, Option(help="The heatmap's strength.")] = PAPER_ALPHA,
    beta: opt.Beta = None,
    ramp: opt.Ramp = None,
    max_tokens: Annotated[int, Option(help="Tokens for each cell; later stages use more.")] = DEFAULT_SWEEP_TOKENS,
    window: opt.Window = DEFAULT_WINDOW,
    stride: opt.Stride = 1,
    prefill: opt.PrefillWay = "auto",
    bos: opt.Bos = True,
    column: opt.Column = None,
    encoding: opt.Encoding = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    save: Annotated[
        bool, Option("--save", help="Save the setting, heatmap and an example as the model's preset.")
    ] = False,
    text_name: Annotated[str | None, Option(help="What the page should call the text.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Find a setting, then judge it on held-out text. Run again, it resumes where it stopped."""
    corpus = read_corpus(files, column, encoding, "tuning")
    corpus = texts.Corpus(text_name or corpus.name, corpus.documents)
    if held_out:
        parts = corpus, texts.from_files(read_files(held_out, encoding), column)
    else:
        parts = split(corpus) if files else (corpus, texts.passages("held-out"))
    if save and not bos:
        raise InputError("A preset is used with BOS, so it can't be saved from a run with --no-bos.")
    plan = Plan(at_any_pair(alpha, beta, ramp), max_tokens, window, stride, prefill, bos)
    card = choose_model(model)
    lab = open_lab(card, device, dtype)
    result = with_progress(run_tune(lab, *parts, plan))
    if save:
        example = with_progress(run_compare(lab, opening_request(card.chats, result.setting)))
        preset = Preset(model=card.name, settings=[tuned_setting(result)], heatmap=result.heatmap, example=example)
        warn([f"Saved the preset as {save_preset(preset)}"])
    warn(wording.warnings(result.heatmap.provenance, result.heatmap.text.bos))
    if as_json:
        print(json.dumps({"helps": result.helps} | result.model_dump()))
    else:
        print(wording.tuning_verdict(result), wording.text_used(result.held_out_text), sep="\n")
        if result.temperature:
            print(wording.temperature(result.temperature))


def _print_score(result: Score) -> None:
    print(wording.verdict(result.change))
    if result.change:
        print(wording.figures(result.change))
    if result.temperature:
        print(wording.temperature(result.temperature))
    print(f"{result.setting} ({wording.scoring_way(result)}), {wording.machine(result.provenance)}.")
