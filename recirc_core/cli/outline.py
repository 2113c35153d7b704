"""The commands' help and flags as data, so that help and mistakes need not wait for torch.

The flags are declared by the functions that do the work, and importing those takes seconds. So
`outline.json` holds a copy, which `make outline` writes and a test keeps up to date.
"""

import inspect
import json
import sys
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.models import ArgumentInfo

from recirc_core.errors import InputError
from recirc_core.setting_parser import SettingFields, parse_loops, parse_setting

FILE = Path(__file__).with_suffix(".json")
_REGISTRY = Path(__file__).parents[1] / "registry"
_ABOUT = (
    "Try recirculation (arXiv:2608.17981) on a frozen transformer. "
    "A negative change in perplexity is better."
)
_SIMPLE_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, Path)}
_MARKER_FIELDS = ("help", "metavar", "min", "max")

# An outline, and each part of one, is plain JSON.
Outline = dict[str, Any]


class _ArgumentsAreFine(Exception):
    """Takes the place of a command's work."""


def app_without_commands() -> typer.Typer:
    return typer.Typer(
        help=_ABOUT, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def exit_unless_there_is_work(arguments: list[str] | None) -> None:
    """Print the help that the arguments ask for, or their mistake, and exit. Else do nothing."""
    outline = json.loads(FILE.read_text(encoding="utf-8"))
    if outline["registry"] != _registry_files():
        return  # Someone has added an experiment of their own, which only the real commands know.
    try:
        app_from(outline)(arguments)
    except _ArgumentsAreFine:
        return
    except InputError as error:
        sys.exit(f"Error: {error}")


def _registry_files() -> list[str]:
    return sorted(path.name for path in _REGISTRY.glob("*.py"))


def app_from(outline: Outline) -> typer.Typer:
    """Return an application with the outline's commands, which do no work."""
    app = app_without_commands()
    for name, command in outline["commands"].items():
        app.command(name, help=command["help"])(_stand_in(command["parameters"]))
    return app


def _stand_in(parameters: list[Outline]) -> Callable[..., None]:
    def command(**flags: Any) -> None:
        _check_setting(flags)
        raise _ArgumentsAreFine

    signature = inspect.Signature([_parameter_from(parameter) for parameter in parameters])
    vars(command)["__signature__"] = signature
    return command


def _check_setting(flags: dict[str, Any]) -> None:
    """Refuse a strength or a loop that no model could take. The command checks the rest."""
    alphas = flags.get("alpha")
    if not isinstance(alphas, list):  # Only an explorable takes several.
        alphas = [alphas]
    # Each parser raises an error for what it can't take.
    for alpha in alphas:
        fields = SettingFields(alpha=alpha, beta=flags.get("beta"), ramp=flags.get("ramp"))
        parse_loops(",".join(flags.get("loop") or []), fields.strength())
    source, destination = flags.get("source"), flags.get("destination")
    if source is not None and destination is not None:
        parse_setting(SettingFields(source=source, destination=destination))


def _parameter_from(outline: Outline) -> Parameter:
    kind: Any = _SIMPLE_TYPES.get(outline["type"]) or Literal[tuple(outline["choices"])]
    if outline.get("several"):
        kind = list[kind]
    fields = {field: outline[field] for field in _MARKER_FIELDS if field in outline}
    if outline.get("is_argument"):
        marker = typer.Argument(**fields)
    else:
        marker = typer.Option(*outline.get("flags", ()), **fields)
    return Parameter(
        outline["name"],
        Parameter.KEYWORD_ONLY,
        default=outline.get("default", Parameter.empty),
        annotation=Annotated[kind, marker],
    )


def outline_of(app: typer.Typer) -> str:
    """Return the content of `outline.json` for the real application."""
    commands = {}
    for command in app.registered_commands:
        function = command.callback
        assert function is not None
        parameters = inspect.signature(function).parameters.values()
        commands[command.name or function.__name__] = {
            "help": inspect.getdoc(function),
            "parameters": [_outline_of_parameter(parameter) for parameter in parameters],
        }
    outline = {"registry": _registry_files(), "commands": commands}
    return json.dumps(outline, indent=1, ensure_ascii=False, default=str) + "\n"


def _outline_of_parameter(parameter: Parameter) -> Outline:
    kind, marker = parameter.annotation, typer.Option()
    if get_origin(kind) is Annotated:
        kind, marker = get_args(kind)
    outline = {"name": parameter.name, **_outline_of_type(kind)}
    if parameter.default is not Parameter.empty:
        outline["default"] = parameter.default
    if isinstance(marker, ArgumentInfo):
        outline["is_argument"] = True
    elif isinstance(marker.default, str):
        # Within `Annotated`, Typer takes an option's first argument for the name of its flag.
        outline["flags"] = [marker.default, *marker.param_decls]
    for field in _MARKER_FIELDS:
        if getattr(marker, field) is not None:
            outline[field] = getattr(marker, field)
    return outline


def _outline_of_type(kind: Any) -> Outline:
    if get_origin(kind) is Literal:
        return {"type": "choice", "choices": get_args(kind)}
    if get_origin(kind) is list:
        return _outline_of_type(get_args(kind)[0]) | {"several": True}
    if type(None) in get_args(kind):
        return _outline_of_type(get_args(kind)[0])
    return {"type": kind.__name__}
