"""Proves an installation by training tiny models on synthetic data, with the real commands."""

import json
import math
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from joblib import cpu_count
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import MODELS

from reot_mm.data.wrappers import source_datasets
from reot_mm.environment import job_faults
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.configs import LOADERS, load_config
from reot_mm.runtime.distributed import torchrun
from reot_mm.tasks import family_of

from .methods import with_method

STEPS = 4


class Check(NamedTuple):
    title: str
    fault: str | None


def check_installation(folder: Path) -> Iterator[Check]:
    """Each model that this environment can run, on one device and on two ranks."""
    configs = {}
    if not job_faults("detection, and reot demo"):
        configs["Mask R-CNN"] = _detector(folder)
    if not job_faults("image classification"):
        configs["a classifier"] = _classifier(folder)
    for name, cfg in configs.items():
        yield Check(f"{name}: the loss on {get_device()} is the CPU's", _loss_fault(cfg))
    runs = [(name, cfg, ranks) for ranks in (1, 2) for name, cfg in configs.items()]
    with ThreadPoolExecutor(min(2, cpu_count())) as pool:
        yield from pool.map(lambda run: _train(folder, *run), runs)


def _shortened(cfg: Config) -> Config:
    cfg.train_cfg = {"by_epoch": False, "max_iters": STEPS, "val_interval": STEPS}
    cfg.train_dataloader.update(batch_size=4, sampler={"type": "InfiniteSampler"})
    cfg.default_hooks.checkpoint.update(by_epoch=False, interval=STEPS)
    cfg.default_hooks.logger.interval = 1
    cfg.update(param_scheduler=None, log_processor={"by_epoch": False}, randomness={"seed": 0})
    return cfg


def _detector(folder: Path) -> Config:
    from .demo.config import digits_config
    from .demo.digits import write_digit_scenes

    categories = write_digit_scenes(folder, colours=1, train_images=16, val_images=4)
    return _shortened(with_method(digits_config(folder, categories), "reot"))


def _classifier(folder: Path) -> Config:
    from PIL import Image

    rng = np.random.default_rng(0)
    for split, counts in (("train", (12, 4)), ("test", (4, 4))):
        for label, count in enumerate(counts):
            (images := folder / "squares" / split / str(label)).mkdir(parents=True)
            for index, pixels in enumerate(rng.integers(128, size=(count, 32, 32, 3)) + 99 * label):
                Image.fromarray(pixels.astype(np.uint8)).save(images / f"{index}.png")
    cfg = load_config("resnet8_reot_20e_cifar10-lt-folders")
    cfg.model.head.num_classes = 2
    for name in LOADERS:
        source_datasets(cfg[name].dataset)[0].data_root = str(folder / "squares")
    return _shortened(cfg)


def _loss_fault(cfg: Config) -> str | None:
    """The config's own loss on the present device, against the formula on the CPU."""
    ((head, key),) = family_of(cfg).loss_sites(cfg)
    counts, generator = torch.tensor([90.0, 9.0, 1.0]), torch.Generator().manual_seed(0)
    logits, labels = torch.randn(64, 3, generator=generator), torch.arange(64) % 3
    loss = MODELS.build(dict(head[key], class_counts=counts, gamma=1.0))
    found = float(loss(logits.to(get_device()), labels.to(get_device())))
    expected = float(F.cross_entropy(logits.double() + counts.log(), labels))
    return None if math.isclose(found, expected, rel_tol=1e-4) else f"{found} is not {expected}"


def _train(folder: Path, name: str, cfg: Config, ranks: int) -> Check:
    on_gpu = get_device() == "cuda" and torch.cuda.device_count() >= ranks
    device = "cuda with AMP" if on_gpu else get_device() if ranks == 1 else "cpu"
    work = folder / f"{name} {ranks}"
    write_config(config := work / "config.py", cfg)
    train = ["-m", "reot_mm", "train", str(config), "--work-dir", str(work)]
    train += ["--amp"] if on_gpu else ["--device", "cpu"] if device == "cpu" else []
    if ranks == 1:
        title = f"{name} trains, validates and resumes on {device}"
        commands = [
            train,
            [*train, "--resume", "--cfg-options", f"train_cfg.max_iters={2 * STEPS}"],
        ]
    else:
        title = f"{name} trains and validates on two ranks, on {device}"
        commands = [[*torchrun(ranks), *train, "--launcher", "pytorch"]]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    for command in commands:
        done = subprocess.run([sys.executable, *command], env=env, capture_output=True, text=True)
        if done.returncode:
            errors = re.findall(r"^.*(?:Error|reot train):.*", done.stderr, re.M)
            return Check(title, errors[0] if errors else f"exit status {done.returncode}")
    logs = (path.read_text() for path in sorted(work.glob("*/vis_data/scalars.json")))
    rows = [json.loads(line) for text in logs for line in text.splitlines()]
    losses = [row["loss"] for row in rows if "loss" in row]
    if len(losses) != STEPS * len(commands) or not all(map(math.isfinite, losses)):
        return Check(title, f"its losses were {losses}")
    return Check(title, None if len(rows) > len(losses) else "it did not validate")
