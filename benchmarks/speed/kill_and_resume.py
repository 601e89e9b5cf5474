"""Kills training at random moments.

python -m benchmarks.speed.kill_and_resume CONFIG [--kills 20]

Every second kill comes while a checkpoint is being written. The run that was resumed each time must
end with the weights and buffers of an unbroken one. Give an epoch-based CPU config with short
epochs, at least three for each kill, a seed, and no loader workers.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.recovery import latest_checkpoint


def start(config: str, folder: Path) -> subprocess.Popen:
    command = [
        sys.executable,
        "-m",
        "reot_mm",
        "train",
        config,
        "--work-dir",
        str(folder),
        "--resume",
    ]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def wait_for(condition: Callable[[], object], process: subprocess.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            raise RuntimeError(f"Training ended with status {process.returncode} before the kill.")
        time.sleep(0.0002)


def kill_once(config: str, folder: Path, delay: float | None) -> bool:
    """After a new checkpoint, wait ``delay`` or for the next write. Returns whether it was cut."""
    earlier, process = set(folder.glob("epoch_*.pth")), start(config, folder)
    try:
        wait_for(lambda: set(folder.glob("epoch_*.pth")) - earlier, process)
        if delay is None:
            wait_for(lambda: any(folder.glob("epoch_*.partial")), process)
        time.sleep(delay or 0)
    finally:
        process.kill()
        process.wait()
    return any(folder.glob("*.partial"))


def main(config: str, kills: int, longest_delay: float, root: Path) -> str:
    rng, cut = random.Random(0), 0
    for kill in range(kills):
        cut += kill_once(
            config, root / "killed", rng.uniform(0, longest_delay) if kill % 2 else None
        )
    states = []
    for folder in (root / "killed", root / "unbroken"):
        if start(config, folder).wait():
            raise RuntimeError(f"Training failed in {folder}.")
        checkpoint = read_checkpoint(str(latest_checkpoint(folder)))
        lam = checkpoint["message_hub"]["log_scalars"].get("train/lam")
        counts = checkpoint["meta"].get("reot", {}).get("loss_counts")
        states.append((checkpoint["state_dict"], lam.data[0].tolist() if lam else 0, counts or 0))
    torch.testing.assert_close(*states, atol=0, rtol=0)
    return f"{kills} kills, {cut} of them in a write: the end equals an unbroken run's"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--longest-delay", type=float, default=1, help="seconds; about an epoch")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(main(arguments.config, arguments.kills, arguments.longest_delay, Path(scratch)))
