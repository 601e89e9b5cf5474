"""The processor time of commands on synthetic input, and on ten times as much; and of `--help`.

python -m benchmarks.speed.ten_times

The commands run in this process, after a first call has imported what they need.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.tables import keep
from reot_mm.cli import main as reot


def copies(folder: Path, times: int) -> list[str]:
    """300 copies of one image in each split, for each of ``times``."""
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
    for split in ("train", "val"):
        (folder / split / "cat").mkdir(parents=True)
        for number in range(300 * times):
            (folder / split / f"cat/{number}.png").write_bytes(encoded.getvalue())
    (folder / "train/dog").mkdir()
    Image.fromarray(255 - pixels).save(folder / "train/dog/0.png")
    return ["inspect", str(folder), "--json"]


def masks(folder: Path, times: int) -> list[str]:
    """A photo in each split, with 4 million pixels and 300 outlines for each of ``times``."""
    rng, (width, height) = np.random.default_rng(0), (2048 * times, 2048)
    for split in ("train", "val"):
        pixels = rng.integers(256, size=(16, 16 * times, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((width, height), 0).save(folder / f"{split}.jpg")
        objects = [
            {"id": key + 1, "image_id": 1, "category_id": 1, "bbox": [x, y, 40, 40], "area": 800}
            | {"segmentation": [[x, y, x + 40, y, x, y + 40]]}
            for key, (x, y) in enumerate(rng.uniform(0, (width - 40, 2008), (300 * times, 2)))
        ]
        contents = {
            "images": [{"id": 1, "file_name": f"{split}.jpg", "width": width, "height": height}],
            "annotations": objects,
            "categories": [{"id": 1, "name": "cell"}],
        }
        (folder / f"{split}.json").write_text(json.dumps(contents))
    return ["init", str(folder), "--tile", "512", "--no-namer", "--out", str(folder / "out/a.py")]


def seconds(write: Callable[[Path, int], list[str]], times: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        words, started = write(Path(scratch), times), time.process_time()
        if reot(words):
            raise RuntimeError(f"{words} has failed.")
        return time.process_time() - started


def in_a_process(*words: str) -> float:
    started = sum(os.times()[2:4])
    subprocess.run([sys.executable, *words], capture_output=True)
    return sum(os.times()[2:4]) - started


def main() -> None:
    rows = {}
    for title, write in {"`inspect --json`, copies": copies, "`init --tile`, masks": masks}.items():
        _, usual, large = (seconds(write, times) for times in (1, 1, 10))
        rows[title] = {"seconds": [usual], "at ten times the input": [large]}
    for title, words in {
        "`import torch`": ("-c", "import torch"),
        "`reot train --help`": ("-m", "reot_mm", "train", "--help"),
        "a refused flag": ("-m", "reot_mm", "init", "data", "--nonsense"),
    }.items():
        rows[title] = {"seconds": [in_a_process(*words)]}
    keep("ten_times", "", rows, digits=2)


if __name__ == "__main__":
    main()
