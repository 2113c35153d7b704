"""Links that hold a whole request, so that they outlive the server. docs/interface.md describes the format."""

from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from pydantic import ValidationError

from recirc_core.errors import InputError
from recirc_core.storage.files import first_problem
from recirc_core.storage.schemas import MixerCard, Request

VERSION = "1"


def to_link(model: str, request: Request, view: Mapping[str, str] | None = None) -> str:
    """The part after the page's address. The prompt goes after #, which has no length limit and reaches no log."""
    setting = {"mixer": request.setting.digest} if isinstance(request.setting, MixerCard) else vars(request.setting)
    query = {"v": VERSION, "model": model} | setting | request.model_dump(exclude={"prompt", "setting"})
    return f"?{urlencode(query)}#{urlencode({'prompt': request.prompt, **(view or {})}, quote_via=quote)}"


def fields_of(link: str) -> dict[str, str]:
    parts = urlsplit(link)
    return dict(parse_qsl(parts.query) + parse_qsl(parts.fragment))


def from_link(link: str, find_mixer: Callable[[str, str], MixerCard]) -> tuple[str, Request] | None:
    """The model and the request, or None for any other address. `find_mixer` takes a model and a mixer's digest."""
    fields = fields_of(link)
    if "v" not in fields:
        return None
    if fields["v"] != VERSION:
        raise InputError(f"This link has format version {fields['v'][:10]}, which this release doesn't know.")
    model = fields.get("model", "")
    setting = find_mixer(model, fields["mixer"]) if "mixer" in fields else fields
    try:
        request = Request.model_validate(fields | {"setting": setting, "prompt": "unchecked"})
    except ValidationError as error:
        raise InputError(f"This link is damaged: {first_problem(error)}.") from error
    # The prompt is checked when it runs, so a link that lost what follows # still opens its setting.
    return model, request.model_copy(update={"prompt": fields.get("prompt", "")})
