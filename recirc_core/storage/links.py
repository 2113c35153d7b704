"""Links that hold a whole request, so that they outlive the server.

docs/formats.md describes the format.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from pydantic import TypeAdapter, ValidationError

from recirc_core.errors import InputError
from recirc_core.results.mixers import MixerCard
from recirc_core.results.requests import OPTIONS_OF_VERSION_2, Request
from recirc_core.setting_parser import (
    SettingFields,
    check_mixer_is_alone,
    parse_setting,
    write_loops,
)
from recirc_core.settings import FixedSetting, Loops, Strength
from recirc_core.storage.files import first_problem

_VERSIONS = ("1", "2")
# This finds a mixer, given the name of its model and its digest.
FindMixer = Callable[[str, str], MixerCard]


def to_link(model: str, request: Request, view: Mapping[str, str] | None = None) -> str:
    """Return the part of a link that follows the page's address.

    The prompt goes after the #, which has no length limit and reaches no server's log. So does
    `view`, which holds the fields that open a question's map, or a view of Look inside.
    """
    if request.messages:
        raise InputError(
            "A link can't hold the earlier turns of a conversation. Download the run instead."
        )
    query = {
        "v": request.version,
        "model": model,
        **_write_setting(request.setting),
        **request.model_dump(exclude={"prompt", "setting", *OPTIONS_OF_VERSION_2}),
    }
    fragment = {"prompt": request.prompt, **request.newer_options, **(view or {})}
    return f"?{urlencode(query)}#{urlencode(fragment, quote_via=quote)}"


def fields_of(link: str) -> dict[str, str]:
    """Return the fields of a link by name, from both sides of its #."""
    parts = urlsplit(link)
    return dict(parse_qsl(parts.query) + parse_qsl(parts.fragment))


def from_link(link: str, find_mixer: FindMixer) -> tuple[str, Request] | None:
    """Return the name of a link's model and its request, or None for any other address."""
    fields = fields_of(link)
    if "v" not in fields:
        return None
    if fields["v"] not in _VERSIONS:
        raise InputError(
            f"This link has format version {fields['v'][:10]}, which this release doesn't know."
        )
    try:
        setting = _read_setting(fields, find_mixer)
        # The prompt is checked when it runs, so that a link that has lost all after its # still
        # opens its setting.
        request = Request.model_validate(
            fields | {"setting": setting, "prompt": "unchecked", "messages": ()}
        )
    except ValidationError as error:
        raise InputError(f"This link is damaged: {first_problem(error)}.") from error
    request = request.model_copy(update={"prompt": fields.get("prompt", "")})
    return fields.get("model", ""), request


def _write_setting(setting: FixedSetting | MixerCard) -> dict[str, object]:
    if isinstance(setting, MixerCard):
        return {"mixer": setting.digest}
    if isinstance(setting, Loops):
        loops = write_loops(setting.loops, Strength())
        return {"loops": loops.replace(" ", ""), "passes": setting.passes}
    return asdict(setting)


def _read_setting(fields: Mapping[str, str], find_mixer: FindMixer) -> FixedSetting | MixerCard:
    # All that a link holds is text, which pydantic turns into numbers here.
    setting_fields = TypeAdapter(SettingFields).validate_python(fields)
    if fields["v"] == "1":  # This version has one loop and one second pass.
        setting_fields = replace(setting_fields, loops=None, passes=None)
    try:
        if "mixer" not in fields:
            return parse_setting(setting_fields)
        check_mixer_is_alone(setting_fields.without_pair())
    except InputError as error:
        raise InputError(f"This link is damaged: {error}") from error
    return find_mixer(fields.get("model", ""), fields["mixer"])
