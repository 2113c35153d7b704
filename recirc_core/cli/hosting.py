"""`recirc serve` and `recirc deploy`, the commands that put the page before visitors."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option, prompt

from recirc_core.errors import InputError
from recirc_core.present.terminal import printable
from recirc_core.serving import deployment
from recirc_core.serving.config import server_config
from recirc_core.serving.static_space import deploy_static
from recirc_core.startup import slow_imports
from recirc_core.storage.explorables import shipped_demo

Models = Annotated[list[str] | None, "Repeat it to offer several; the first is the default."]
Port = Annotated[
    int | None, Option(min=1, max=65535, help="By default GRADIO_SERVER_PORT, or 7860.")
]


def serve(*, port: Port = None, model: Models = None) -> None:
    """Open the explorer's page."""
    with slow_imports():  # No other command needs Gradio.
        from recirc_core.launch import launch

    launch(model or [], port)


def deploy(
    space: Annotated[str, "OWNER/NAME. It is created if it doesn't exist."],
    file: Annotated[
        Path | None, "With --static, the explorable. By default, that of the showcases."
    ] = None,
    *,
    static: Annotated[
        bool, "Publish an explorable, as a static Space. That is free, and runs no model."
    ] = False,
    model: Models = None,
    hardware: Annotated[
        str | None, "A new Space gets zero-a10g, which is ZeroGPU. Others may cost money."
    ] = None,
    private: Annotated[
        bool, "Make the Space private. A private Space gets all your presets and mixers."
    ] = False,
    presets: Annotated[bool, "Publish the presets that you saved with `tune --save`."] = False,
    mixer: Annotated[
        list[str] | None,
        "Publish this mixer of yours: a folder, a zip file or a Hub repository. Repeatable.",
    ] = None,
    store_token: Annotated[
        bool,
        "Ask for a token that can only read, or take RECIRC_SPACE_TOKEN, "
        "and keep it as the Space's secret.",
    ] = False,
    dry_run: Annotated[bool, "Check and list everything, but change nothing."] = False,
) -> None:
    """Put the page on a Hugging Face Space. Your own presets and mixers become public only if
    you ask.
    """
    if static:
        if model or hardware or presets or mixer or store_token:
            raise InputError(
                "A static Space runs no model, so it takes only --private and --dry-run."
            )
        _print_each(deploy_static(space, _explorable_in(file), private, dry_run))
        return
    if file:
        raise InputError("Only a static Space takes a file. Add --static.")
    target = deployment.Space(
        name=space,
        named_models=model or server_config().models,
        hardware=hardware,
        private=private,
        saved_presets=presets,
        mixers=mixer or [],
        read_token=_ask_for_read_token() if store_token else None,
    )
    _print_each(deployment.deploy(target, dry_run))


def _print_each(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def _explorable_in(file: Path | None) -> bytes:
    if file is None:
        from recirc_core.present.explorable import explorable_html  # This loads Plotly.

        return explorable_html(shipped_demo()).encode()
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file} can't be read: {error.strerror}.") from None


def _ask_for_read_token() -> str:
    """Take the token from the environment, or else from a hidden prompt.

    No flag takes it, since a command line shows in the shell's history and the list of processes.
    """
    token = os.environ.get("RECIRC_SPACE_TOKEN", "").strip()
    if token:
        return token
    if not sys.stdin.isatty():
        raise InputError(
            "--store-token needs a token that can only read. Set RECIRC_SPACE_TOKEN to one."
        )
    return str(prompt("A token that can only read, for the Space", hide_input=True)).strip()
