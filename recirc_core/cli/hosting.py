"""The commands that put the page before visitors."""

from typing import Annotated

from typer import Argument, Option

from recirc_core.interrupts import exit_at_once_on_interrupt
from recirc_core.serving.config import server_config
from recirc_core.serving.deployment import Space
from recirc_core.serving.deployment import deploy as run_deploy

Models = Annotated[list[str] | None, Option(help="Repeat it to offer several; the first is the default.")]


def serve(
    port: Annotated[int | None, Option(min=1, max=65535, help="By default GRADIO_SERVER_PORT, or 7860.")] = None,
    model: Models = None,
) -> None:
    """Open the explorer's page."""
    with exit_at_once_on_interrupt():
        from recirc_core.ui.server.launch import launch  # No other command loads Gradio or the server.

    launch(model or [], port)


def deploy(
    space: Annotated[str, Argument(help="OWNER/NAME. It is created if it doesn't exist.")],
    model: Models = None,
    hardware: Annotated[
        str | None, Option(help="A new Space gets zero-a10g, which is ZeroGPU. Others may cost money.")
    ] = None,
    private: Annotated[bool, Option("--private", help="Make a new Space private.")] = False,
    store_token: Annotated[
        bool, Option("--store-token", help="Keep your token as the Space's secret, for gated models.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list everything, but change nothing.")] = False,
) -> None:
    """Put the page on a Hugging Face Space, with the presets and mixers that you have prepared."""
    models = model or server_config().models
    for line in run_deploy(Space(space, models, hardware, private, store_token), dry_run):
        print(line)
