"""Settings, requests and links as the values of the page's controls.

A control is an input of the page. Of a setting's loops, one is picked: the map of layers and the
strength slider change that one. The rest are written in the control "other_loops".
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from recirc_core.errors import InputError
from recirc_core.results.answer_maps import Contrast
from recirc_core.results.mixers import MixerCard
from recirc_core.results.requests import Query, Request
from recirc_core.setting_parser import write_loops
from recirc_core.settings import Beta, FixedSetting, Recirculation, combined, loops_of, passes_of

Values = dict[str, Any]  # by the name of the control

# These are the two values of the control "method".
FIXED = "Fixed"
ADAPTIVE = "Adaptive"
# These are the titles of the views of Look inside, by kind.
VIEWS = {"tour": "Tour", "meter": "Sense meter", "lens": "Lens", "ripple": "Ripple"}
# A link can name this view too, which is the map for a question.
ANSWER_MAP = "answer_map"

# A link to the sense meter holds the controls of a visitor's own word, under the same names.
_OWN_WORD_CONTROLS = ("word", "sense_1", "sentences_1", "sense_2", "sentences_2")
_MOST_DIGITS_OF_A_POSITION = 9
# JavaScript would round a larger whole number.
_LARGEST_IN_A_BROWSER = 2**53 - 1


class LoopButtons(NamedTuple):
    """One loop of a setting, with the values that its two buttons give to the controls."""

    loop: Recirculation
    to_pick: Values  # These make it the loop that the map and the slider move.
    to_remove: Values | None  # A setting's only loop can't be removed.


def values_of_setting(setting: FixedSetting | MixerCard) -> Values:
    """Return the values of a setting. Its last loop is the one that the map and the slider move."""
    if isinstance(setting, MixerCard):
        return {"method": ADAPTIVE, "mixer": setting.digest}
    *other_loops, picked = loops_of(setting)
    return {
        "method": FIXED,
        "source": picked.source,
        "destination": picked.destination,
        "alpha": picked.alpha,
        "beta": beta_as_typed(picked.beta),
        "ramp": picked.ramp,
        "other_loops": write_loops(other_loops, picked.strength),
        "passes": passes_of(setting),
    }


def beta_as_typed(beta: Beta) -> str:
    return str(beta).removesuffix(".0")


def values_with_another_loop(setting: FixedSetting) -> Values:
    """Put every loop in "other_loops", so that the next click on the map adds a new loop."""
    loops = loops_of(setting)
    return {"other_loops": write_loops(loops, loops[-1].strength)}


def loop_buttons(setting: FixedSetting) -> list[LoopButtons]:
    loops = loops_of(setting)
    passes = passes_of(setting)
    buttons = []
    for loop in loops:
        others = [other for other in loops if other != loop]
        to_pick = values_of_setting(combined([*others, loop], passes))
        to_remove = values_of_setting(combined(others, passes)) if others else None
        buttons.append(LoopButtons(loop, to_pick, to_remove))
    return buttons


def values_of_request(model: str, request: Request) -> Values:
    """Return the values with which the tab Compare would make this request."""
    options = values_of_query(request) | {"prefill": request.prefill}
    return {"model": model} | values_of_setting(request.setting) | options


def values_of_query(query: Query) -> Values:
    values = query.model_dump(include=Query.model_fields.keys() - {"messages"})
    if query.seed > _LARGEST_IN_A_BROWSER:
        values["seed"] = str(query.seed)
    return values


def values_of_contrast(contrast: Contrast) -> Values:
    """Return the values with which the map for a question is coloured by this contrast."""
    return {f"map_{name}": text for name, text in contrast}


def linked_view(kind: str, controls: Values) -> dict[str, str]:
    """Return the fields that a link to a view holds beside its model, setting and text.

    A view is one of `VIEWS`. "at" is the index of the character that was clicked in its text.
    """
    fields = {"view": kind, "at": controls.get("inside_at")}
    fields |= {name: controls.get(name) for name in _OWN_WORD_CONTROLS}
    return {name: str(value) for name, value in fields.items() if value not in (None, "")}


def values_of_view(model: str, request: Request, fields: Mapping[str, str]) -> Values:
    """Return the values that a link to a view holds. This is the reverse of `linked_view`."""
    view = fields["view"]
    if view == ANSWER_MAP:
        contrast = Contrast(**{name: fields.get(name, "") for name in Contrast.model_fields})
        return values_of_request(model, request) | values_of_contrast(contrast)
    position = fields.get("at", "0")[:_MOST_DIGITS_OF_A_POSITION]
    if view not in VIEWS or not position.isdecimal():
        raise InputError("This link is damaged, or names a view that this release doesn't have.")

    values = {"model": model} | values_of_setting(request.setting)
    if view != "tour":
        values["inside_text"] = request.prompt
        values["inside_at"] = int(position) if "at" in fields else None
    if view == "meter":
        values |= {name: fields.get(name, "") for name in _OWN_WORD_CONTROLS}
    return values


def loop_in_view(loop: Recirculation) -> Values:
    """Return the values with which an explorable shows a loop."""
    return {"source": loop.source, "destination": loop.destination, "alpha": loop.alpha}
