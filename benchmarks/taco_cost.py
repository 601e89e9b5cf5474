"""The peak memory of a short run on one core, and its step with and without the feature cache.

python -m benchmarks.taco_cost work_dirs/losses.py
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from reot_mm.environment import describe_machine

TIMED_STEPS = 20


def seconds_a_step(config: str, *options: str) -> float:
    options += ("train_cfg.max_epochs=1", f"train_dataloader.num_batch_per_epoch={TIMED_STEPS}")
    options += ("default_hooks.logger.interval=1", "log_processor.window_size=1")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--work-dir", folder, "--no-validate", "--device", "cpu", "--cfg-options"]
        command = [sys.executable, "-m", "reot_mm", "train", config, *flags, *options]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
        lines = next(Path(folder).glob("*/vis_data/scalars.json")).read_text().splitlines()
    return statistics.median(json.loads(line)["time"] for line in lines)


if __name__ == "__main__":
    cached = seconds_a_step(sys.argv[1])
    uncached = seconds_a_step(sys.argv[1], "default_hooks.feature_cache=None")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(describe_machine())
    print(
        f"A step: {cached:.2f} s cached, {uncached:.2f} s uncached: {uncached / cached:.1f} times"
    )
    print(f"Peak memory: {peak:.1f} GB")
