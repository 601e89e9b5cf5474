"""What the --freeze recipe costs on one core: a first run, a further one, and the cache's gain.

python -m benchmarks.taco_cost data/taco work_dirs/taco_cost
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from reot_mm.environment import describe_machine

TIMED_STEPS = 30


def reot(*words: str | Path) -> float:
    """Minutes."""
    started = time.monotonic()
    command = [sys.executable, "-m", "reot_mm", *map(str, words)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return (time.monotonic() - started) / 60


def seconds_a_step(folder: str, *options: str) -> float:
    options += ("train_cfg.max_epochs=1", f"train_dataloader.num_batch_per_epoch={TIMED_STEPS}")
    options += ("default_hooks.logger.interval=1", "log_processor.window_size=1")
    flags = ("--work-dir", folder, "--no-validate", "--device", "cpu")
    reot("train", "taco.py", *flags, "--cfg-options", *options)
    lines = next(Path(folder).glob("*/vis_data/scalars.json")).read_text().splitlines()
    return statistics.median(json.loads(line)["time"] for line in lines)


def main(data: Path, out: Path) -> None:
    data = data.resolve()
    out.mkdir(parents=True)  # a new one, so that the first run finds no cache
    os.chdir(out)
    reot("init", data / "train.json", "--freeze", "--out", "taco.py")
    compare = ("compare", "taco.py", "--seeds", "0", "--jobs", "1", "--device", "cpu")
    cost = {
        "first run, min": reot(*compare, "--losses", "reot"),
        "further run, min": reot(*compare, "--losses", "stock", "reot"),
        "peak memory, GB": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
        "cached step, s": seconds_a_step("cached"),
        "uncached step, s": seconds_a_step("uncached", "default_hooks.feature_cache=None"),
    }
    print(json.dumps(cost | describe_machine(), indent=1))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
