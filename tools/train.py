"""The same as `reot train`, for launchers that need a script."""

import sys

from reot_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
