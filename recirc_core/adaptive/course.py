"""A whole training as plain data, for callers that can only send a request and wait."""

from dataclasses import dataclass
from pathlib import Path

from recirc_core.adaptive.learner import Economy
from recirc_core.adaptive.lessons import prepare_lessons
from recirc_core.adaptive.material import Material
from recirc_core.adaptive.runs import mixer_so_far, train_mixer
from recirc_core.adaptive.storage import CARD
from recirc_core.adaptive.training import Design
from recirc_core.experiments.jobs import Job
from recirc_core.experiments.lab import Lab
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Recipe

HELD_OUT_TOKENS = 3072
_LONGEST_WITHOUT_RECOMPUTING = 512


@dataclass(frozen=True)
class Course:
    model: str
    design: Design
    recipe: Recipe
    training: Material
    held_out: Material


def take_course(lab: Lab, course: Course, folder: Path, end_here: bool) -> Job[tuple[TrainedMixer, list[str]]]:
    """The mixer, and any warnings about its text. It goes on from what the folder holds, unless told to `end_here`."""
    design, recipe = course.design, course.recipe
    judged_on = [(course.held_out, recipe.window)]
    lessons = yield from prepare_lessons(lab.model, course.training, judged_on, recipe, HELD_OUT_TOKENS)
    if end_here and not (folder / CARD).exists():
        return (yield from mixer_so_far(lab, design, recipe, lessons, folder)), lessons.warnings
    economy = Economy(recompute=recipe.window > _LONGEST_WITHOUT_RECOMPUTING)
    return (yield from train_mixer(lab, design, recipe, lessons, economy, folder)), lessons.warnings
