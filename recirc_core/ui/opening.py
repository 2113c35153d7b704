"""What Compare shows before the visitor has run anything, which needs no model.

That is a recorded showcase. A model that has none yet *borrows* those of the fallback model. One
for which the owner has saved a preset opens on that preset's example instead.
"""

from recirc_core.present.control_values import (
    Values,
    values_of_contrast,
    values_of_query,
    values_of_setting,
)
from recirc_core.results.showcases import Recording, Showcase, Showcases
from recirc_core.serving.catalog import FALLBACK, ModelInfo
from recirc_core.storage.showcases import shipped_showcases
from recirc_core.ui.controls import ControlValues

# This hidden control names the task whose recording is on show. It is empty for the opening one.
SHOWCASE = "showcase"


def showcases_of(model: ModelInfo) -> Showcases:
    """Return the model's own showcases once one is recorded, and until then the shipped ones."""
    if model.showcases and model.showcases.recorded:
        return model.showcases
    return shipped_showcases(FALLBACK)


def recording_on_show(controls: ControlValues) -> Recording | None:
    model = controls.model()
    showcases = showcases_of(model)
    for showcase in showcases.recorded:
        if showcase.task == controls.peek(SHOWCASE):
            return showcase.recording
    if model.example or showcases.opening is None:
        return None
    return showcases.opening.recording


def opening_values(model: ModelInfo) -> Values:
    """Return the question and the setting with which a model's page opens."""
    values = values_of_setting(model.settings[0].setting) | {"mixer": None}
    showcase = showcases_of(model).opening
    if model.example:
        return values | values_of_query(model.example.request)
    if showcase is None:
        return values
    return values | values_of_showcase(model, showcase) | {SHOWCASE: ""}


def values_of_showcase(model: ModelInfo, showcase: Showcase) -> Values:
    """Return the values with which the page asks this model a recorded showcase's question."""
    assert showcase.recording
    assert showcase.contrast
    request = showcase.recording.run.request
    values = values_of_query(request) | values_of_contrast(showcase.contrast)
    values[SHOWCASE] = showcase.task
    if showcases_of(model) is model.showcases:
        return values | values_of_setting(showcase.setting)
    # Another model's loop means nothing for this one, so only the question is borrowed.
    if model.chats:
        return values
    return values | {"prompt": f"{request.prompt} {request.answer_start}", "answer_start": ""}
