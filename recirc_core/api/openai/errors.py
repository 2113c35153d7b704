"""Our errors as the protocol's: a status, and a body that says which kind it is."""

from typing import Any, NamedTuple

from pydantic import ValidationError

from recirc_core.api.openai.models import UnknownModel
from recirc_core.errors import Busy, InputError, ModelUnavailable, ServerFault, TooLong

_INVALID = "invalid_request_error"


class WrongKey(InputError):
    """The server needs a login, and the request has none that is right."""


class UnknownAddress(InputError):
    """The request is for a part of the protocol that this server lacks."""


class Failure(NamedTuple):
    status: int
    body: dict[str, Any]


# Each has a status, a type and a code. The first that fits counts.
_KINDS: dict[type[InputError], tuple[int, str, str | None]] = {
    WrongKey: (401, _INVALID, "invalid_api_key"),
    UnknownAddress: (404, _INVALID, "unknown_url"),
    UnknownModel: (404, _INVALID, "model_not_found"),
    TooLong: (400, _INVALID, "context_length_exceeded"),
    Busy: (429, "rate_limit_error", "rate_limit_exceeded"),
    ModelUnavailable: (503, "server_error", None),
    ServerFault: (500, "server_error", None),
    InputError: (400, _INVALID, None),
}


def failure_of(error: InputError | ValidationError) -> Failure:
    if isinstance(error, ValidationError):
        return _invalid_body(error)
    status, type_name, code = next(kind for cls, kind in _KINDS.items() if isinstance(error, cls))
    parameter = "model" if isinstance(error, UnknownModel) else None
    return _failure(status, str(error), type_name, parameter, code)


def _invalid_body(error: ValidationError) -> Failure:
    fault = error.errors()[0]
    if not fault["loc"]:
        return _failure(400, f"The body must be a JSON object: {fault['msg']}.", _INVALID)
    parameter = str(fault["loc"][0])[:100]
    if fault["type"] == "extra_forbidden":
        message = f"This server does not support {parameter}, or not with that value."
        return _failure(400, message, _INVALID, parameter, "unsupported_parameter")
    # The other steps of a path name the members of a union, as "list[str]" does.
    path = ".".join(str(step) for step in fault["loc"] if "[" not in str(step))
    return _failure(
        400, f"{path}: {fault['msg'].removeprefix('Value error, ')}.", _INVALID, parameter
    )


def _failure(
    status: int, message: str, type_name: str, parameter: str | None = None, code: str | None = None
) -> Failure:
    described = {"message": message, "type": type_name, "param": parameter, "code": code}
    return Failure(status, {"error": described})
