"""One file for each experiment, declared with `registry.experiment`, and the parts that they share."""

from recirc_core.experiments.context import Context, JobSpec
from recirc_core.experiments.evaluator import evaluate, measure, plain_losses
from recirc_core.experiments.registry import Bos, MaxTokens, PageEntry, PrefillMode, Stride, WindowSize, experiment
from recirc_core.experiments.summaries import PAPER, Bars, LayerMap, Measured, Summary
