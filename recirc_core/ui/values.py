"""Settings and requests as the values of the page's controls."""

from collections.abc import Mapping
from typing import Any

from recirc_core.errors import InputError
from recirc_core.settings import Recirculation
from recirc_core.storage import MixerCard, Request

FIXED, ADAPTIVE = "Fixed", "Adaptive"
Values = dict[str, Any]  # by the name of the control
VIEWS = {"tour": "Tour", "meter": "Sense meter", "lens": "Lens", "ripple": "Ripple"}  # of Look inside
# What a link to a view holds beside its text, and what the link calls each.
LINKED = {"inside_at": "at"} | {name: name for name in ("word", "sense_1", "sentences_1", "sense_2", "sentences_2")}


def values_of_setting(setting: Recirculation | MixerCard) -> Values:
    if isinstance(setting, MixerCard):
        return {"method": ADAPTIVE, "mixer": setting.digest}
    return {"method": FIXED} | vars(setting) | {"beta": str(setting.beta).removesuffix(".0")}


def values_of_request(model: str, request: Request) -> Values:
    return {"model": model} | values_of_setting(request.setting) | request.model_dump(exclude={"setting", "time_exact"})


def linked_view(kind: str, controls: Values) -> dict[str, str]:
    given = {short: controls.get(name) for name, short in LINKED.items()}
    return {"view": kind} | {short: str(value) for short, value in given.items() if value not in (None, "")}


def values_of_view(model: str, request: Request, fields: Mapping[str, str]) -> Values:
    if fields["view"] not in VIEWS or not (at := fields.get("at", "0")[:9]).isdecimal():
        raise InputError("This link is damaged, or names a view that this release doesn't have.")
    values = {"model": model} | values_of_setting(request.setting)
    if fields["view"] != "tour":
        values |= {"inside_text": request.prompt, "inside_at": int(at) if "at" in fields else None}
    if fields["view"] == "meter":
        values |= {name: fields.get(short, "") for name, short in LINKED.items() if name != "inside_at"}
    return values
