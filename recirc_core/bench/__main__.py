import sys

from recirc_core.errors import InputError
from recirc_core.interrupts import exit_at_once_on_interrupt

if __name__ == "__main__":
    with exit_at_once_on_interrupt():
        import typer

        from recirc_core.bench.command import bench
    try:
        typer.run(bench)
    except InputError as error:
        sys.exit(f"Error: {error}")
