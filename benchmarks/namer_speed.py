"""What a namer costs: in `predict`, beside its detector alone, and to fit it again.

python -m benchmarks.namer_speed DETECTOR_RUN NAMED_RUN PHOTOS [--images 40]

Both are runs of one seed of benchmarks/naming.sh. Each model predicts at its own threshold, on one
thread. They take turns photo by photo, and the times are the processor's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import reot_mm
from reot_mm.data.unlabelled import images_named_by
from reot_mm.environment import describe_machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("detector", "named", "photos"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--images", type=int, default=40)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    photos = list(images_named_by(arguments.photos))
    photos = photos[:: max(1, len(photos) // arguments.images)][: arguments.images]
    models, seconds = [reot_mm.load(arguments.detector), reot_mm.load(arguments.named)], [0.0, 0.0]
    for model in models:
        model.predict(photos[:1])
    for photo in photos:
        for index, model in enumerate(models):
            started = time.process_time()
            model.predict([photo])
            seconds[index] += time.process_time() - started
    alone, named = (each / len(photos) for each in seconds)
    print(describe_machine())
    print(f"A photo takes {alone:.2f} s alone, and {named:.2f} s named: {named / alone:.2f} times")

    with tempfile.TemporaryDirectory() as out:
        files = [arguments.named / "config.py", arguments.named / "named.pth"]
        subprocess.run([sys.executable, "-m", "reot_mm", "namer", *files, "--out", out], check=True)
    times = os.times()
    print(f"`reot namer` takes {times.children_user + times.children_system:.0f} s")


if __name__ == "__main__":
    main()
