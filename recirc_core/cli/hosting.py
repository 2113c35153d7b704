"""The commands that put the page before visitors."""

from typing import Annotated

from typer import Argument, Option

from recirc_core.serving.config import server_config
from recirc_core.serving.deployment import Space
from recirc_core.serving.deployment import deploy as upload
from recirc_core.startup import slow_imports

Models = Annotated[list[str] | None, Option(help="Repeat it to offer several; the first is the default.")]
_HARDWARE = "A new Space gets zero-a10g, which is ZeroGPU. Others may cost money."
_TOKEN = "Keep your token as the Space's secret, for gated models."


def serve(
    port: Annotated[int | None, Option(min=1, max=65535, help="By default GRADIO_SERVER_PORT, or 7860.")] = None,
    model: Models = None,
) -> None:
    """Open the explorer's page."""
    with slow_imports():
        from recirc_core.ui.server.launch import launch  # No other command loads Gradio or the server.

    launch(model or [], port)


def deploy(
    space: Annotated[str, Argument(help="OWNER/NAME. It is created if it doesn't exist.")],
    model: Models = None,
    hardware: Annotated[str | None, Option(help=_HARDWARE)] = None,
    private: Annotated[bool, Option("--private", help="Make a new Space private.")] = False,
    store_token: Annotated[bool, Option("--store-token", help=_TOKEN)] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list everything, but change nothing.")] = False,
) -> None:
    """Put the page on a Hugging Face Space, with the presets and mixers that you have prepared."""
    for line in upload(Space(space, model or server_config().models, hardware, private, store_token), dry_run):
        print(line)
