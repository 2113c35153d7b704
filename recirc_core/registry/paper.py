"""The commands that repeat the paper's experiments, each with its entries on the page."""

from recirc_core.experiments.paper.corpora import corpora
from recirc_core.experiments.paper.harness.evaluation import (
    BUNDLED_QUESTIONS,
    BUNDLED_SUMS,
    SLOW_IMPORTS,
    run_benchmark,
)
from recirc_core.experiments.paper.looping import looping
from recirc_core.experiments.paper.tasks.forced_choice import task
from recirc_core.experiments.paper.tokens.influence import tokens
from recirc_core.present.summaries.corpora import corpora_summary
from recirc_core.present.summaries.maps import looping_summary
from recirc_core.present.summaries.tasks import task_map_summary, task_summary
from recirc_core.present.summaries.tokens import influence_summary, token_averages_summary
from recirc_core.present.summary import Summary
from recirc_core.registry.experiment import PageEntry, declare
from recirc_core.results.tasks import TaskMap, TaskResult
from recirc_core.results.tokens import Influence, TokenAverages


def _task_or_map_summary(result: TaskResult | TaskMap) -> Summary:
    if isinstance(result, TaskMap):
        return task_map_summary(result)
    return task_summary(result)


def _tokens_summary(result: Influence | TokenAverages) -> Summary:
    if isinstance(result, Influence):
        return influence_summary(result)
    return token_averages_summary(result)


declare(
    "corpora",
    corpora,
    corpora_summary,
    pages=[
        PageEntry(
            title="Perplexity over corpora",
            plain_title="Predicting text",
            about="The paper's main table: how well the model predicts 1,536 tokens of text, "
            "with and without the loop, and what else might explain a gain.",
            command="recirc corpora FILE...",
            options={"max_tokens": 1536, "window": 512},
        )
    ],
)

declare(
    "eval",
    run_benchmark,
    task_summary,
    imports=SLOW_IMPORTS,
    pages=[
        PageEntry(
            title="Multiple choice",
            about="24 school science questions, asked and marked by lm-evaluation-harness.",
            command="recirc eval arc_easy",
            options=BUNDLED_QUESTIONS,
        ),
        PageEntry(
            title="Word problems",
            about="Eight sums in words, worked step by step and marked as GSM8k is.",
            command="recirc eval gsm8k_cot_zeroshot",
            options=BUNDLED_SUMS,
        ),
    ],
)

declare(
    "looping",
    looping,
    looping_summary,
    pages=[
        PageEntry(
            title="Looping control",
            plain_title="Merely running layers twice",
            about="Would merely running the same layers twice do as well? "
            "Two coarse maps, on 256 tokens.",
            command="recirc looping FILE...",
            options={"max_tokens": 256},
        )
    ],
)

declare(
    "task",
    task,
    _task_or_map_summary,
    pages=[
        PageEntry(
            title="Instruction game",
            plain_title="Following a rule",
            about="The model must say whether the fruit, or the animal, is the first word or the "
            "second. 200 of 800 trials.",
            command="recirc task instruction",
            options={"name": "instruction", "limit": 200, "sweep": False},
        ),
        PageEntry(
            title="Contextualization",
            plain_title="Remembering a cue",
            about="A cue, up to five unrelated sentences, then two opposite questions. "
            "Both must be right. 36 of 720 items.",
            command="recirc task context",
            options={"name": "context", "limit": 36, "sweep": False},
        ),
        PageEntry(
            title="Heatmap on the instruction game",
            plain_title="Following a rule, as a map",
            about="A coarse map of pairs, on 24 items each.",
            command="recirc task instruction --sweep",
            options={"name": "instruction", "limit": 24, "sweep": True},
        ),
        PageEntry(
            title="Heatmap on contextualization",
            plain_title="Remembering a cue, as a map",
            about="A coarse map of pairs, on 9 items each.",
            command="recirc task context --sweep",
            options={"name": "context", "limit": 9, "sweep": True},
        ),
    ],
)

declare(
    "tokens",
    tokens,
    _tokens_summary,
    imports=["textblob.en"],
    pages=[
        PageEntry(
            title="Which tokens matter",
            plain_title="Which words matter",
            about="Single tokens by distance and by position, and each part of speech, "
            "on 384 tokens of English.",
            command="recirc tokens FILE...",
            options={"max_tokens": 384, "samples": 36},
        )
    ],
)
