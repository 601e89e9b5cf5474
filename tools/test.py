"""The same as `reot test`, for launchers that need a script."""

import sys

from reot_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
