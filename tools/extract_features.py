"""The same as `ciic extract`, from a checkout."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

from ciic.cli import main

if __name__ == "__main__":
    sys.exit(main(["extract", *sys.argv[1:]]))
