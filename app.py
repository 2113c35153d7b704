"""The entry point for `make run` and Hugging Face Spaces. It is `recirc serve`."""

import importlib
import os
import sys

if __name__ == "__main__":
    if "SPACES_ZERO_GPU" in os.environ:
        importlib.import_module("spaces")  # It must come before torch.
    from recirc_core.cli import main

    main(["serve", *sys.argv[1:]])
