import sys

import typer

from recirc_core.bench.command import bench
from recirc_core.errors import InputError

if __name__ == "__main__":
    try:
        typer.run(bench)
    except InputError as error:
        sys.exit(f"Error: {error}")
