"""Runs an exported model as a user without this package would."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from reot_mm.errors import BadState

TOLERANCE = 1e-4
START = """
import pathlib, pickle, runpy, sys
sys.modules["reot_mm"] = None
out, config, weights, device, *paths = sys.argv[1:]
if (decoder := pathlib.Path(config).with_name("decoder.py")).exists():
    paths = list(map(runpy.run_path(str(decoder))["read_image"], paths))
"""
END = """
with open(out, "wb") as file:
    pickle.dump(results, file)
"""


def run_stock(code: str, folder: Path, paths: list[str], device: str) -> Any:
    """``code`` turns ``config``, ``weights``, ``device`` and ``paths`` into ``results``."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [out := Path(scratch, "results"), folder / "config.py", folder / "weights.pth"]
        command = [sys.executable, "-c", START + code + END, *map(str, files), device, *paths]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise BadState(f"The toolkit cannot run the exported model: {cause}")
        return pickle.loads(out.read_bytes())
