"""`python app.py` is `recirc serve`."""

import sys

from recirc_core.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
