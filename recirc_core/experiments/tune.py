"""Finding a setting on some text, and judging it on text that had no part in the choice."""

from dataclasses import replace
from typing import Annotated

from recirc_core.data import DEFAULT_WINDOW, HELD_OUT_PASSAGES, TUNING_PASSAGES, Cutter, Dataset, TextUse, split_in_half
from recirc_core.engine import as_intervention
from recirc_core.errors import InputError
from recirc_core.experiments import Context, Summary, evaluate, formatting
from recirc_core.experiments.compare import run_request
from recirc_core.experiments.examples import opening_request
from recirc_core.experiments.registry import Bos, PrefillMode, Stride, WindowSize, experiment
from recirc_core.experiments.sweep import DEFAULT_SWEEP_TOKENS, STRENGTHS, every_strength, measure_cells
from recirc_core.jobs import Job, stage
from recirc_core.models import Throughput, every_pair
from recirc_core.records import Record, count_of
from recirc_core.settings import Recirculation, Strength
from recirc_core.stats import SHORTEST_TO_JUDGE, Change, TemperatureControl
from recirc_core.storage import save_preset
from recirc_core.storage.schemas import NamedSetting, Preset, Sweep

SHORTLIST = 12
# The later stages have few settings, so each can have this many times the heatmap's text.
MORE_TEXT, HELD_OUT_TEXT = 4, 16


class Tuning(Record):
    helps: bool  # whether the whole held-out interval lies below zero
    heatmap: Sweep
    shortlist: Sweep
    curve: Sweep
    setting: Recirculation
    held_out_text: TextUse
    held_out: Change
    temperature: TemperatureControl | None

    @property
    def verdict(self) -> str:
        tokens = count_of(self.held_out.tokens, "token")
        result = f"changed perplexity by {formatting.effect(self.held_out)} on {tokens} of held-out text"
        if self.helps:
            return f"{self.setting} helps: it {result}."
        return f"Nothing reliably helps. The best setting on the tuning text, {self.setting}, {result}."


def _summary(result: Tuning) -> Summary:
    lines = [result.verdict, formatting.text_used(result.held_out_text), formatting.temperature(result.temperature)]
    warnings = formatting.warnings(result.heatmap.provenance, result.heatmap.text.bos, result.temperature)
    return Summary("\n".join(lines), warnings=warnings)


@experiment("tune", _summary)
def tune(
    context: Context,
    dataset: Dataset = TUNING_PASSAGES,
    *,
    held_out: Annotated[Dataset | None, "Files to judge the winner on. By default, every second document."] = None,
    strength: Strength,
    max_tokens: Annotated[int, "Tokens for each cell; later stages use more."] = DEFAULT_SWEEP_TOKENS,
    window: WindowSize = DEFAULT_WINDOW,
    stride: Stride = 1,
    prefill: PrefillMode = "auto",
    bos: Bos = True,
    save: Annotated[bool, "Save the setting, heatmap and an example as the model's preset."] = False,
    text_name: Annotated[str | None, "What the page should call the text."] = None,
) -> Job[Tuning]:
    """Find a setting, then judge it on held-out text. Run again, it resumes where it stopped."""
    held_out = held_out or (HELD_OUT_PASSAGES if dataset == TUNING_PASSAGES else None)
    dataset = replace(dataset, name=text_name or dataset.name)
    tuning, held_out = (dataset, held_out) if held_out else split_in_half(dataset)
    if set(tuning.documents) & set(held_out.documents):
        raise InputError("The held-out text repeats the tuning text, so it could not judge the winner fairly.")
    if save and not bos:
        raise InputError("A preset is used with BOS, so it can't be saved from a run with --no-bos.")
    first, more, unseen = (
        Cutter(context.model, part, window, bos).from_start(max_tokens * times, spread=True)
        for part, times in ((tuning, 1), (tuning, MORE_TEXT), (held_out, HELD_OUT_TEXT))
    )
    for name, windows in (("tuning", more), ("held-out", unseen)):
        if (count := len(windows.token_documents())) < SHORTEST_TO_JUDGE:
            cause = f"The {name} text gives {count} tokens"
            if windows.use.share < 1:
                scored = f"it scores {count} of the {name} text"
                cause = f"A budget of {max_tokens} tokens is too small (--max-tokens): {scored}"
            raise InputError(f"{cause}, and judging a winner takes {SHORTEST_TO_JUDGE}.")

    pairs = every_pair(context.model.stack.depth, strength, stride)
    heatmap = yield from stage(measure_cells(context, first, pairs, prefill), "1 of 4: the heatmap", 0, 0.75, show=True)
    promising = list(map(heatmap.setting_of, heatmap.best_first[:SHORTLIST]))
    shortlist = yield from stage(measure_cells(context, more, promising, prefill), "2 of 4: the best pairs", 0.75, 0.85)
    strengths = every_strength(shortlist.setting_of(shortlist.best_first[0]))
    curve = yield from stage(measure_cells(context, more, strengths, prefill), "3 of 4: the strength", 0.85, 0.92)
    winner = curve.setting_of(curve.best_first[0])
    judging = evaluate(context, unseen, as_intervention(winner), prefill)
    change = (judged := (yield from stage(judging, "4 of 4: held-out text", 0.92, 1))).change()
    result = Tuning(
        helps=change.helps,
        heatmap=heatmap,
        shortlist=shortlist,
        curve=curve,
        setting=winner,
        held_out_text=unseen.use,
        held_out=change,
        temperature=judged.temperature(),
    )
    if save:
        yield from _save(context, result)
    return result


def tuning_seconds(throughput: Throughput, depth: int, like: Recirculation, tokens: int) -> float:
    """An estimate, in which the later stages' unknown settings cost what `like` does."""
    later = (SHORTLIST + len(STRENGTHS)) * MORE_TEXT + 3 * HELD_OUT_TEXT
    return throughput.seconds(depth, every_pair(depth, like.strength) + [like] * later, tokens)


def _save(context: Context, result: Tuning) -> Job[None]:
    label = "Tuned for this model" if result.helps else "Best found, but no reliable gain"
    origin = f"{result.verdict} {formatting.temperature(result.temperature)}"
    named = NamedSetting(label=label, setting=result.setting, origin=origin, published=False, recommended=result.helps)
    example = yield from run_request(context, opening_request(context.model.tokenizer.chats, result.setting))
    preset = Preset(model=context.model.checkpoint.name, settings=[named], heatmap=result.heatmap, example=example)
    context.notify(f"Saved the preset as {save_preset(preset)}")
