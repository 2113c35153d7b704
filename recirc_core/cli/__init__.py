"""The `recirc` command."""

import io
import sys

from recirc_core.cli.outline import exit_unless_there_is_work
from recirc_core.paths import ensure_temporary_folder
from recirc_core.startup import slow_imports


def main(arguments: list[str] | None = None) -> None:
    """Run the command that `arguments` name, or else the one on this process's command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows pipe can't encode the arrow in a setting, or much of what a model writes.
        sys.stdout.reconfigure(errors="replace")
    exit_unless_there_is_work(arguments)

    ensure_temporary_folder()
    with slow_imports():
        from recirc_core.cli.app import run
        from recirc_core.registry.experiment import all_experiments

        all_experiments()  # This imports every experiment's module, which is slow too.

    run(arguments)
