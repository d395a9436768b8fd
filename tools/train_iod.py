"""The same as `ciic train-iod`, from a checkout."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from ciic.cli import main

if __name__ == "__main__":
    sys.exit(main(["train-iod", *sys.argv[1:]]))
