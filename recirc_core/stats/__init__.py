"""Intervals and tests for paired results."""

from recirc_core.stats.accuracy import Accuracies, Reply, Trial, accuracies
from recirc_core.stats.feedback import FeedbackControl, feedback_control
from recirc_core.stats.intervals import SHORTEST_TO_JUDGE, Change, Effect, Losses, paired_change
from recirc_core.stats.temperature import TEMPERATURES, TemperatureControl, temperature_control
