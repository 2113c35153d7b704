"""The entry point for `make run` and Hugging Face Spaces. It is `recirc serve`."""

import importlib
import os
import sys

from recirc_core.cli import main
from recirc_core.interrupts import exit_at_once_on_interrupt

if __name__ == "__main__":
    if "SPACES_ZERO_GPU" in os.environ:
        with exit_at_once_on_interrupt():
            importlib.import_module("spaces")  # It must come before torch.
    main(["serve", *sys.argv[1:]])
