"""The `recirc` command."""

import logging
import sys

import torch
import transformers
import typer

from recirc_core.bench.command import bench
from recirc_core.cli.commands import compare, score, serve, sweep, tune
from recirc_core.cli.train import train
from recirc_core.errors import InputError

app = typer.Typer(
    help="Try recirculation (arXiv:2608.17981) on a frozen transformer. A negative change in perplexity is better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, compare, score, sweep, tune, train, bench):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    logging.basicConfig(format="%(message)s")
    transformers.logging.disable_progress_bar()
    # A Windows pipe can't encode the arrow in a setting, or much of what a model writes.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, torch.OutOfMemoryError):
        sys.exit("Error: out of memory. Try a smaller model, a shorter --window or --dtype bfloat16.")
