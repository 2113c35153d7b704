"""The table of commands, and what a failure prints."""

import logging
import sys

import torch
import transformers
import typer

from recirc_core.bench.command import bench
from recirc_core.cli.experiments import command_for
from recirc_core.cli.explorable import explorable
from recirc_core.cli.hosting import deploy, serve
from recirc_core.cli.inspect import inspect
from recirc_core.cli.outline import app_without_commands
from recirc_core.cli.questions import questions
from recirc_core.cli.signatures import as_command
from recirc_core.cli.train import train
from recirc_core.errors import InputError
from recirc_core.jobs.distributed import is_distributed
from recirc_core.models.hardware import is_out_of_memory
from recirc_core.registry.experiment import all_experiments

_OUT_OF_MEMORY = "out of memory. Try a smaller model, a shorter --window or --dtype bfloat16."


def build_app() -> typer.Typer:
    """Return the application with every command, in the order in which its help lists them."""
    app = app_without_commands()
    app.command()(as_command(serve))
    for experiment in all_experiments():
        app.command(experiment.name)(command_for(experiment))
    for function in (questions, inspect, explorable, train):
        app.command()(as_command(function))
    app.command()(bench)
    app.command()(as_command(deploy))
    return app


def run(arguments: list[str] | None) -> None:
    """Run one command. A fault that the user can put right exits with a sentence, not a trace."""
    logging.basicConfig(format="%(message)s")
    transformers.logging.disable_progress_bar()
    try:
        app = build_app()
        app(arguments)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"Error: {_OUT_OF_MEMORY}")
    finally:
        if is_distributed():
            torch.distributed.destroy_process_group()
