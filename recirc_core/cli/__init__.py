"""The `recirc` command."""

from recirc_core.interrupts import exit_at_once_on_interrupt


def main(arguments: list[str] | None = None) -> None:
    with exit_at_once_on_interrupt():
        from recirc_core.cli.app import run
        from recirc_core.experiments.registry import all_experiments

        all_experiments()

    run(arguments)
