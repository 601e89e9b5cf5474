"""The CPU time of `reot inspect` beside that of another checkout, such as the last release.

python -m benchmarks.speed.inspect_speed OTHER_CHECKOUT [--images 100000] [--side 32] [--no-val]

Small images are the hard case, since finding copies costs the same for an image of any size.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from reot_mm.environment import describe_machine

CLASSES = 100


def write_images(root: Path, count: int, side: int, with_val: bool) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        split = "val" if with_val and number // CLASSES % 5 == 4 else "train"
        (folder := root / split / f"class{number % CLASSES}").mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(12, 12, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((side, side)).save(folder / f"{number}.jpg")


def cpu_seconds(checkout: Path, data: Path, count: int) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", "reot_mm", "inspect", str(data), "--json"],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        capture_output=True,
        check=True,
    )
    after, splits = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)["splits"]
    if sum(sum(split["counts"].values()) for split in splits.values()) != count:
        raise RuntimeError(f"{checkout} did not count every image.")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--no-val", dest="val", action="store_false", help="write one split")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        write_images(data := Path(scratch), arguments.images, arguments.side, arguments.val)
        checkouts = arguments.other, Path(__file__).parents[2]
        other, own = (cpu_seconds(each, data, arguments.images) for each in checkouts)
    print(f"{own:.1f} CPU seconds against {other:.1f}: {own / other:.2f} times as long")


if __name__ == "__main__":
    main()
