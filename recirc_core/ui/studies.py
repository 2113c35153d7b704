"""The paper's experiments at sizes for the page: what each is, how it starts, and how its result is drawn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import plotly.graph_objects as go

from recirc_core.data import texts
from recirc_core.data.items import items_of
from recirc_core.data.reader import read_file
from recirc_core.experiments.lab import Experiment
from recirc_core.experiments.windows import Excerpt, on_excerpt
from recirc_core.locations import bundled
from recirc_core.models.many import every_pair
from recirc_core.models.trained import TrainedMixer
from recirc_core.settings import Prefill, Recirculation
from recirc_core.studies import findings
from recirc_core.studies.corpora import over_corpora
from recirc_core.studies.evaluation import Benchmark, evaluate
from recirc_core.studies.games import TaskName
from recirc_core.studies.influence import one_token, token_study
from recirc_core.studies.looping import looping_control
from recirc_core.studies.results import Looping, TaskMap, TokenStudy
from recirc_core.studies.tasks import run_task, task_map
from recirc_core.ui.figures import average_bars, effect_bars, title
from recirc_core.ui.heatmap import colour_limit, layer_map

_LAYERS_IN_A_COARSE_MAP = 8


@dataclass(frozen=True)
class Choices:
    """What the visitor has chosen."""

    layers: int
    setting: Recirculation | TrainedMixer
    strength: Recirculation  # for maps, which no mixer can be swept over
    prefill: Prefill
    bos: bool
    corpus: texts.Corpus
    position: int | None

    def coarse_pairs(self) -> list[Recirculation]:
        return every_pair(self.layers, self.strength, max(1, round(self.layers / _LAYERS_IN_A_COARSE_MAP)))

    def excerpt(self, tokens: int, spread: bool = True) -> Excerpt:
        return Excerpt(self.corpus, tokens, bos=self.bos, spread=spread)


@dataclass(frozen=True)
class Study:
    about: str
    command: str  # that runs it at full size
    start: Callable[[Choices], Experiment[Any]]
    describe: Callable[[Any], findings.Findings]
    draw: Callable[[Any, int], list[go.Figure]] = lambda result, layers: []
    reads_text: bool = False


def _looping_maps(result: Looping, layers: int) -> list[go.Figure]:
    maps = {"Recirculation": result.recirculation, "Looping": result.looping}
    limit = colour_limit([cell.change_percent for each in maps.values() for cell in each.cells])
    return [
        layer_map(layers, each, limit=limit).update_layout(title=title(name, "Change in perplexity, on one scale"))
        for name, each in maps.items()
    ]


def _task_map(result: TaskMap, layers: int) -> list[go.Figure]:
    detail = f"{result.best.items} items of {result.best.task} at strength {result.heatmap.cells[0].alpha:g}"
    figure = layer_map(layers, result.heatmap, limit=20)
    return [figure.update_layout(title=title("Change in the error rate, in points", detail))]


def _token_bars(result: TokenStudy, layers: int) -> list[go.Figure]:
    figures = [average_bars(result.by_lag, "Tokens later").update_layout(title=title("How long it lasts", ""))]
    if classes := {name: each.difference for name, each in result.by_word_class.items()}:
        figures.append(effect_bars(classes, "Class").update_layout(title=title("Against random tokens", "")))
    return figures


def _task(name: TaskName, limit: int, chosen: Choices) -> Experiment[Any]:
    return partial(run_task, task=name, setting=chosen.setting, limit=limit, prefill=chosen.prefill, bos=chosen.bos)


def _map_of_task(name: TaskName, limit: int, chosen: Choices) -> Experiment[Any]:
    pairs = chosen.coarse_pairs()
    return partial(task_map, task=name, settings=pairs, limit=limit, prefill=chosen.prefill, bos=chosen.bos)


def _benchmark(benchmark: Benchmark, file: str, chosen: Choices) -> Experiment[Any]:
    rows = items_of(read_file(bundled("assets") / "tasks" / file))
    benchmark = replace(benchmark, rows=rows, bos=None if chosen.bos else False, title=f"bundled {file[:-6]}")
    return partial(evaluate, benchmark=benchmark, setting=chosen.setting, prefill=chosen.prefill)


ONE_TOKEN = "Recirculate one token"
STUDIES = {
    "Instruction game": Study(
        "The model must say whether the fruit, or the animal, is the first word or the second. 200 of 800 trials.",
        "recirc task instruction",
        partial(_task, "instruction", 200),
        findings.of_task,
    ),
    "Contextualization": Study(
        "A cue, up to five unrelated sentences, then two opposite questions. Both must be right. 36 of 720 items.",
        "recirc task context",
        partial(_task, "context", 36),
        findings.of_task,
    ),
    "Multiple choice": Study(
        "24 school science questions, asked and marked by lm-evaluation-harness.",
        "recirc eval arc_easy",
        partial(_benchmark, Benchmark("questions", named=False), "questions.jsonl"),
        findings.of_task,
    ),
    "Word problems": Study(
        "Eight sums in words, worked step by step and marked as GSM8k is.",
        "recirc eval gsm8k_cot_zeroshot",
        partial(_benchmark, Benchmark("gsm8k_cot_zeroshot", named=True, max_new_tokens=96), "sums.jsonl"),
        findings.of_task,
    ),
    "Perplexity over corpora": Study(
        "The paper's main table on 1,536 tokens: with and without BOS, and against a tuned temperature.",
        "recirc corpora FILE...",
        lambda chosen: partial(
            over_corpora,
            corpora=[chosen.corpus],
            setting=chosen.setting,
            max_tokens=1536,
            window=512,
            prefill=chosen.prefill,
        ),
        findings.of_corpora,
        reads_text=True,
    ),
    "Looping control": Study(
        "Would merely running the same layers twice do as well? Two coarse maps, on 256 tokens.",
        "recirc looping FILE...",
        lambda chosen: partial(
            on_excerpt,
            experiment=looping_control,
            excerpt=chosen.excerpt(256),
            settings=chosen.coarse_pairs(),
            prefill=chosen.prefill,
        ),
        findings.of_looping,
        _looping_maps,
        reads_text=True,
    ),
    ONE_TOKEN: Study(
        "Run it, then click a token to recirculate only that one, and see which later tokens gain or lose.",
        "recirc tokens FILE --position N",
        lambda chosen: partial(
            on_excerpt,
            experiment=one_token,
            excerpt=chosen.excerpt(160, spread=False),
            setting=chosen.setting,
            position=chosen.position,
        ),
        findings.of_influence,
        reads_text=True,
    ),
    "Which tokens matter": Study(
        "Single tokens by distance and by position, and each part of speech, on 384 tokens of English.",
        "recirc tokens FILE...",
        lambda chosen: partial(
            on_excerpt, experiment=token_study, excerpt=chosen.excerpt(384), setting=chosen.setting, samples=36
        ),
        findings.of_tokens,
        _token_bars,
        reads_text=True,
    ),
    "Heatmap on the instruction game": Study(
        "A coarse map of pairs, on 24 trials each.",
        "recirc task instruction --sweep",
        partial(_map_of_task, "instruction", 24),
        findings.of_task_map,
        _task_map,
    ),
    "Heatmap on contextualization": Study(
        "A coarse map of pairs, on 9 items each.",
        "recirc task context --sweep",
        partial(_map_of_task, "context", 9),
        findings.of_task_map,
        _task_map,
    ),
}
