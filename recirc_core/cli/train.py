"""`recirc train`: one row of the paper's ablation, trained and then judged on held-out text."""

import json
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Option

from recirc_core import tables, wording
from recirc_core.adaptive.assessment import assess
from recirc_core.adaptive.learner import Economy
from recirc_core.adaptive.lessons import DEFAULT_HELD_OUT_TOKENS, prepare_lessons
from recirc_core.adaptive.material import Material, material_of, split
from recirc_core.adaptive.networks import PAPER_START
from recirc_core.adaptive.runs import fine_tune, train_mixer
from recirc_core.adaptive.storage import CARD, WEIGHTS
from recirc_core.adaptive.training import Design, recipe_for
from recirc_core.cli import options as opt
from recirc_core.cli.choices import choose_model, choose_setting, open_lab
from recirc_core.cli.files import check_output, read_files
from recirc_core.cli.terminal import warn, with_progress
from recirc_core.errors import InputError
from recirc_core.files import write_atomically
from recirc_core.records import Assessment, LossCurve
from recirc_core.settings import Recirculation, parse_beta

Row = Literal[
    "conditional-vectors", "constant-vectors", "conditional-scalars", "constant-scalars", "fixed", "fine-tuning"
]
CURVE_FILE = "losses.csv"


def train(
    files: Annotated[list[Path], Argument(help="Text files, or tables with a prompt and a response column.")],
    out: Annotated[Path, Option(help="The mixer's folder. The same command resumes in it.")],
    model: opt.ModelName = None,
    source: opt.Source = None,
    destination: opt.Destination = None,
    variant: Annotated[Row, Option(help="fixed and fine-tuning are for comparison.")] = "conditional-vectors",
    steps: Annotated[int | None, Option(help="60 by default.")] = None,
    window: Annotated[int | None, Option(help="Tokens in a window, BOS included: 128 by default.")] = None,
    batch: Annotated[int | None, Option(help="Windows in a step, over all processes: 4 by default.")] = None,
    short_window: Annotated[int | None, Option(help="Cut all windows of a step but the first to this.")] = None,
    alpha: Annotated[float | None, Option(help="Where a mixer starts (0.1), or the fixed strength (0.07).")] = None,
    beta: Annotated[str | None, Option(help="Where a mixer starts (0.9), or the fixed beta (1).")] = None,
    ramp: opt.Ramp = None,
    learning_rate: Annotated[float | None, Option(help="By default the paper's for the variant.")] = None,
    anneal: Annotated[bool, Option("--anneal", help="Lower the learning rate linearly to zero.")] = False,
    rounds: Annotated[int | None, Option(help="Rounds that the gradient goes through: 2 by default.")] = None,
    seed: Annotated[int, Option(help="For the mixer's first weights and the order of the text.")] = 0,
    micro_batch: Annotated[int | None, Option(min=1, help="Windows in one pass. Fewer take less memory.")] = None,
    recompute: Annotated[bool, Option("--recompute", help="Recompute activations, to save memory.")] = False,
    held_out: Annotated[
        list[Path] | None, Option(help="A file to judge on; repeatable. By default, a fifth of the documents.")
    ] = None,
    also: Annotated[list[Path] | None, Option(help="Another file to judge on, apart; repeatable.")] = None,
    also_window: Annotated[list[int] | None, Option(help="Another window to judge at; repeatable.")] = None,
    held_out_tokens: Annotated[int, Option(help="Tokens for each held-out figure.")] = DEFAULT_HELD_OUT_TOKENS,
    text_name: Annotated[str | None, Option(help="What the page should call the training text.")] = None,
    bos: opt.Bos = True,
    column: opt.Column = None,
    encoding: opt.Encoding = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    as_json: opt.Json = False,
) -> None:
    """Train a mixer for adaptive recirculation, and judge it on held-out text."""
    sizes = {"steps": steps, "window": window, "short_window": short_window, "batch": batch, "rounds": rounds}
    recipe = recipe_for(variant, **sizes, learning_rate=learning_rate, anneal=anneal, bos=bos, seed=seed)
    for name in (CURVE_FILE, CARD, WEIGHTS):
        check_output(out / name, [*files, *(held_out or []), *(also or [])])

    def read_material(paths: list[Path]) -> Material:
        return material_of(read_files(paths, encoding), column)

    material = read_material(files)
    material = Material(text_name or material.name, material.documents)
    training, unseen = (material, read_material(held_out)) if held_out else split(material)
    judged_on = [(unseen, size) for size in (recipe.window, *(also_window or []))]
    judged_on += [(read_material([path]), recipe.window) for path in also or []]
    card = choose_model(model)
    method: Recirculation | Design
    if variant == "fixed" or variant == "fine-tuning":
        method = choose_setting(card, source, destination, alpha, beta, ramp)
    else:
        pair = choose_setting(card, source, destination, None, None, None)
        method = Design(pair.source, pair.destination, variant, _start(alpha, beta, ramp))

    lab = open_lab(card, device, dtype)
    lessons = with_progress(prepare_lessons(lab.model, training, judged_on, recipe, held_out_tokens))
    overlaps = [wording.overlap(exam.overlap, exam.windows.use.name) for exam in lessons.exams]
    warn(dict.fromkeys([*lessons.warnings, *filter(None, overlaps)]))
    economy, curve = Economy(micro_batch, recompute), LossCurve()
    if isinstance(method, Design):
        mixer = with_progress(train_mixer(lab, method, recipe, lessons, economy, out))
        curve, results = mixer.curve, mixer.held_out
        write_atomically(out / CURVE_FILE, tables.to_csv(tables.curve_table(curve)))
        warn([f"Saved the mixer in {out}"])
    elif variant == "fine-tuning":
        curve, results = with_progress(fine_tune(lab, method, recipe, lessons, economy, out))
    else:
        results = with_progress(assess(lab, method, lessons.exams))
    warn(wording.warnings(results[0].provenance, results[0].text.bos))
    _report(variant, curve, results, as_json)


def _start(alpha: float | None, beta: str | None, ramp: int | None) -> tuple[float, float]:
    if ramp:
        raise InputError("A trained mixer has no ramp: --ramp is for the variants fixed and fine-tuning.")
    alpha = PAPER_START[0] if alpha is None else alpha
    kept = PAPER_START[1] if beta is None else parse_beta(beta)
    return alpha, 1 - alpha if kept == "convex" else kept


def _report(variant: Row, curve: LossCurve, results: tuple[Assessment, ...], as_json: bool) -> None:
    if as_json:
        whole = {"variant": variant, "held_out": [each.model_dump() for each in results], "curve": curve.model_dump()}
        print(json.dumps(results[0].change.model_dump() | whole))
        return
    if curve.trained:
        # In fine-tuning the plain side is being trained too, so it is no yardstick.
        tuned = variant == "fine-tuning"
        print("Training loss" + ", less the plain model's" * (not tuned) + ", in nats:")
        print(_bars(np.array(curve.trained) - (0 if tuned else np.array(curve.plain))))
    for result in results:
        print(f"\n{wording.held_out(result)}\n{wording.figures(result.change)}")
        if result.temperature:
            print(wording.temperature(result.temperature))
        for stretch in result.by_position:
            print(f"  tokens {stretch.first}–{stretch.last}:", wording.effect(stretch))


def _bars(losses: np.ndarray) -> str:
    parts = np.array_split(np.arange(len(losses)), min(len(losses), 10))
    means = np.array([losses[part].mean() for part in parts])
    lengths = 1 + np.round(39 * (means - means.min()) / (np.ptp(means) or 1)).astype(int)
    rows = zip(parts, means, lengths, strict=True)
    return "\n".join(f"  to step {part[-1] + 1:<6}{mean:8.4f} {'#' * length}" for part, mean, length in rows)
