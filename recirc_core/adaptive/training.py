"""Training one mixer: learn, for as long as the caller lets it, then be judged."""

import copy
from dataclasses import astuple, dataclass

from pydantic import ValidationError

from recirc_core.adaptive.assessment import assess
from recirc_core.adaptive.gradients import stage_count
from recirc_core.adaptive.learner import Economy, Learner
from recirc_core.adaptive.lessons import Lessons
from recirc_core.adaptive.networks import PAPER_START, new_network
from recirc_core.adaptive.storage import digest_of, weights_file
from recirc_core.engine.mixing import Feedback
from recirc_core.errors import InputError
from recirc_core.experiments.jobs import Job
from recirc_core.experiments.lab import Lab
from recirc_core.experiments.pace import Pace
from recirc_core.files import first_problem
from recirc_core.models.trained import TrainedMixer
from recirc_core.records import Recipe, TrainingData, Variant
from recirc_core.settings import Recirculation, check_layers

# The paper's learning rate and weight decay, by the first word of a variant's name.
_PAPER_RATES = {"constant": (0.1, 0.0), "conditional": (3e-4, 1e-4), "fine": (1e-5, 1e-4), "fixed": (1e-5, 0.0)}


def recipe_for(variant: str, **options: object) -> Recipe:
    """The defaults, with any options that are not None."""
    learning_rate, weight_decay = _PAPER_RATES[variant.split("-")[0]]
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return Recipe.model_validate({"learning_rate": learning_rate, "weight_decay": weight_decay} | given)
    except ValidationError as error:
        raise InputError(f"A training option is out of range. {first_problem(error)}.") from error


@dataclass(frozen=True)
class Design:
    source: int
    destination: int
    variant: Variant = "conditional-vectors"
    start: tuple[float, float] = PAPER_START

    def __post_init__(self) -> None:
        Recirculation(self.source, self.destination, *self.start)
        if not all(0 < weight < 1 for weight in self.start):
            raise InputError(f"A mixer's alpha and beta must start above 0 and below 1, not at {self.start}.")

    def seconds(self, pace: Pace, depth: int, recipe: Recipe) -> float:
        """An estimate. The readout runs for the plain side, then forwards and backwards."""
        blocks = stage_count(depth, self.source, self.destination, recipe.rounds)
        return recipe.steps * recipe.batch * recipe.window * (blocks * pace.block + 3 * pace.readout)


def run_of(method: Design | Recirculation, recipe: Recipe, base_digest: str, data: TrainingData) -> list[object]:
    """All that decides a run's result."""
    return [astuple(method), recipe.model_dump(), base_digest, data.digest]


class Training:
    def __init__(self, lab: Lab, design: Design, recipe: Recipe, lessons: Lessons) -> None:
        check_layers(design, lab.model.stack.depth)
        self.design, self.lessons, self.base = design, lessons, lab.provenance()
        self.base_digest, self.width = lab.model.checkpoint.digest, lab.model.config.hidden_size
        self.network = lab.model.placed(new_network(design.variant, self.width, design.start, recipe.seed))
        self.learner = Learner(self.network, recipe)
        self.run = run_of(design, recipe, self.base_digest, lessons.data())

    def learn(self, lab: Lab, economy: Economy) -> Job[None]:
        feedback = Feedback(self.design.source, self.design.destination, self.network, self.design.start[0])
        return self.learner.learn(lab.model.stack, feedback, self.lessons.samples, economy)

    def conclude(self, lab: Lab) -> Job[TrainedMixer]:
        learner, network = self.learner, copy.deepcopy(self.network).cpu().requires_grad_(False)
        network.zero_grad()
        mixer = TrainedMixer(
            **vars(self.design),
            base=self.base,
            base_digest=self.base_digest,
            width=self.width,
            recipe=learner.recipe,
            steps=learner.steps,
            data=self.lessons.data(learner.steps * learner.recipe.batch),
            held_out=(),
            digest=digest_of(weights_file(network, learner.curve, self.lessons.seen)),
            network=network,
            curve=learner.curve,
            seen=self.lessons.seen,
        )
        return (yield from judge(lab, mixer, self.lessons))


def judge(lab: Lab, mixer: TrainedMixer, lessons: Lessons) -> Job[TrainedMixer]:
    return mixer.model_copy(update={"held_out": (yield from assess(lab, mixer, lessons.exams))})
