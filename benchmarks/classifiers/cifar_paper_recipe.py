"""RE-OT beside Balanced Softmax at the paper's CIFAR-LT recipe, in minutes on one GPU.

    python -m benchmarks.classifiers.cifar_paper_recipe data/cifar10_lt100

The model, augmentation, optimiser and schedules are read from the shipped config. A plain loop runs
them, so that both losses train on one stream of batches: augmenting is most of the cost.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, PARAM_SCHEDULERS, init_default_scope
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from reot_mm.core import linear_ramp
from reot_mm.environment import describe_machine
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.schedule_hook import AUTHORS_EXPONENT
from reot_mm.workflows.methods import with_method

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def read(folder: Path) -> tuple[np.ndarray, torch.Tensor]:
    classes, paths = sorted(folder.iterdir()), sorted(folder.glob("*/*.png"))
    images = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return images, torch.tensor([classes.index(path.parent) for path in paths])


class Batches(IterableDataset):
    def __init__(self, images: np.ndarray, labels: torch.Tensor, loader: Any) -> None:
        self.images, self.labels, self.size = images, labels, loader.batch_size
        self.augment = Compose(loader.dataset.pipeline[:-1])

    def __iter__(self) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        while True:
            for rows in torch.randperm(len(self.labels)).split(self.size)[:-1]:
                drawn = [self.augment({"img": self.images[row]})["img"] for row in rows.tolist()]
                yield np.stack(drawn), self.labels[rows]


class Trainer:
    def __init__(self, cfg: Config, counts: torch.Tensor, seed: int) -> None:
        torch.manual_seed(seed)
        self.model = MODELS.build(cfg.model)
        self.model.init_weights()
        self.model.to(DEVICE, memory_format=torch.channels_last)
        self.loss, self.steps = self.model.head.loss_module, cfg.train_cfg.max_iters
        self.loss.set_class_counts(counts)
        self.times = cfg.default_hooks.get("q_scheduler")
        self.optimiser = build_optim_wrapper(self.model, cfg.optim_wrapper)
        self.schedules = [
            PARAM_SCHEDULERS.build({"optimizer": self.optimiser, "end": self.steps} | each)
            for each in cfg.param_scheduler
        ]

    def step(self, step: int, pixels: torch.Tensor, labels: torch.Tensor) -> None:
        if self.times:
            done = step / self.steps
            self.loss.ramp = linear_ramp(done, self.times.begin, self.times.end)
            self.loss.exponent = AUTHORS_EXPONENT if done >= self.times.sharpen_at else 1.0
        self.optimiser.update_params(self.loss(self.model(pixels), labels))
        for schedule in self.schedules:
            schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train/CLASS/*.png and test/CLASS/*.png")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--steps", type=int, default=15000, help="fewer only to try the script")
    arguments = parser.parse_args()
    init_default_scope("mmpretrain")
    (images, labels), test = read(arguments.data / "train"), read(arguments.data / "test")
    counts = labels.bincount()
    cfg = load_config(f"resnet32_reot-paper_cifar{len(counts)}-lt")
    mean, std = (torch.tensor(cfg.data_preprocessor[k], device=DEVICE) for k in ("mean", "std"))

    def normalised(batch: torch.Tensor) -> torch.Tensor:
        return ((batch.to(DEVICE, non_blocking=True) - mean) / std).permute(0, 3, 1, 2)

    torch.backends.cudnn.benchmark = True
    names = ("balanced_softmax", "reot")
    trainers = {name: Trainer(with_method(cfg, name), counts, arguments.seed) for name in names}
    batches = DataLoader(
        Batches(images, labels, cfg.train_dataloader), None, num_workers=arguments.workers
    )
    for step, (batch, truth) in zip(range(arguments.steps), batches, strict=False):
        pixels, truth = normalised(batch), truth.to(DEVICE, non_blocking=True)
        for trainer in trainers.values():
            trainer.step(step, pixels, truth)
        if step % 500 == 0:
            print(f"step {step}", flush=True)
    top1 = {}
    for name, trainer in trainers.items():
        with torch.no_grad():
            parts = torch.from_numpy(test[0]).split(500)
            found = torch.cat([trainer.model.eval()(normalised(part)).argmax(1) for part in parts])
        top1[name] = 100 * (found.cpu() == test[1]).float().mean().item()
    print(json.dumps({"top1": top1, "steps": arguments.steps, "machine": describe_machine()}))


if __name__ == "__main__":
    main()
