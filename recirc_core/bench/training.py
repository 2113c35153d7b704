"""A step of a mixer's training, with the usual recipe."""

from typing import Final

from recirc_core.bench.testbed import Figures, Testbed, medians
from recirc_core.engine import Intervention, Loop
from recirc_core.jobs import finish
from recirc_core.models import new_network
from recirc_core.training.config import train_config
from recirc_core.training.gradients import backpropagate

_VARIANT: Final = "conditional-vectors"


def training(testbed: Testbed) -> Figures:
    """Time the gradient of one step, for a mixer and for its no-feedback control."""
    model = testbed.model
    config = train_config(_VARIANT)
    ids = testbed.workload.ids(model, config.window)
    windows = model.tensor(ids).repeat(config.batch, 1)
    loop = Loop(testbed.first_loop.source, testbed.first_loop.destination)
    mixer = Intervention((loop,), (new_network(_VARIANT, model.stack.width),))

    def seconds(intervention: Intervention) -> float:
        prepared = model.prepare(intervention)
        started = testbed.now()
        finish(backpropagate(model.stack, prepared, windows[:, :-1], windows[:, 1:], config.rounds))
        return testbed.now() - started

    def lap() -> Figures:
        steps = {"mixer": seconds(mixer), "control": seconds(mixer.without_feedback())}
        return steps | {f"{config.steps} steps of both": config.steps * sum(steps.values())}

    lap()  # The kernels for these shapes are made on first use.
    return medians([lap() for _ in range(testbed.repeats)])
