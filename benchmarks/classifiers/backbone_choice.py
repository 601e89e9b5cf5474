"""Compares frozen backbones, sizes and ways to resize, on a small sample of training images.

python -m benchmarks.classifiers.backbone_choice CLASS_FOLDERS --per-class 12 MODEL:SIZE[:WAY] ...

The score is a ridge classifier's accuracy on the sample, cross-validated. With `--without FOLDER`,
it instead scores that comparison's runs on the images that are not in the sample.
"""

import argparse
import json
import time
import warnings
from dataclasses import replace
from pathlib import Path

import mmcv
import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize

from reot_mm.features.backbone import PretrainedBackbone, is_plain_vit
from reot_mm.metrics.logits import Logits
from reot_mm.workflows.compare.runs import logits_path


def stretched(image: np.ndarray, size: int) -> np.ndarray:
    """As the frozen recipe does."""
    return mmcv.imresize(image, (size, size), interpolation="bicubic", backend="pillow")


def padded(image: np.ndarray, size: int) -> np.ndarray:
    """With its aspect ratio kept, centred on the median colour of its edge."""
    zoom = size / max(image.shape[:2])
    height, width = (max(1, round(side * zoom)) for side in image.shape[:2])
    image = mmcv.imresize(image, (width, height), interpolation="bicubic" if zoom > 1 else "area")
    edge = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    square = np.full((size, size, 3), np.median(edge, 0), image.dtype)
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = image
    return square


WAYS = {"stretch": stretched, "pad": padded}


def tuning_sample(root: Path, per_class: int, fewest: int) -> dict[Path, str]:
    """From each class that has ``fewest`` images."""
    rng, sample = np.random.RandomState(0), dict[Path, str]()
    for folder in sorted(filter(Path.is_dir, root.iterdir())):
        if len(paths := sorted(folder.glob("[!.]*"))) >= max(fewest, per_class):
            sample |= {paths[i]: folder.name for i in rng.permutation(len(paths))[:per_class]}
    return sample


@torch.no_grad()
def features_of(paths: list[Path], name: str, size: int, way: str) -> np.ndarray:
    vit = is_plain_vit(name)
    backbone = PretrainedBackbone(name, image_size=size if vit else None, mean_patch=vit).eval()
    backbone.init_weights()
    known, resize = backbone.timm_model.pretrained_cfg, WAYS[way]
    images = (resize(mmcv.imread(path, channel_order="rgb"), size) for path in paths)
    pixels = (np.stack(list(images)) / 255 - known["mean"]) / known["std"]
    batches = torch.from_numpy(pixels).float().permute(0, 3, 1, 2).split(16)
    return torch.cat([backbone(batch)[0] for batch in batches]).numpy()


def accuracy(features: np.ndarray, labels: list[str]) -> float:
    unit = normalize(features - features.mean(0))
    warnings.filterwarnings("ignore", "The number of unique classes")  # a fold has one of each
    return 100 * cross_val_score(RidgeClassifier(), unit, labels, cv=12).mean()


def print_without(folder: Path, sample: list[Path]) -> None:
    names = {path.parts[-2:] for path in sample}
    for run in json.loads((folder / "comparison.json").read_bytes())["runs"]:
        if stored := Logits.read(logits_path(folder / run["folder"], "test")):
            kept = [Path(path).parts[-2:] not in names for path in stored.paths]
            rest = replace(stored, logits=stored.logits[kept], labels=stored.labels[kept])
            score = rest.accuracies()[1]
            print(f"{run['arm']}, seed {run['seed']}: balanced {score:.1f} on {sum(kept)} images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("candidates", nargs="*", help="WAY is pad, the default, or stretch")
    parser.add_argument("--per-class", type=int, default=12)
    parser.add_argument("--fewest", type=int, default=0, help="skip classes with fewer images")
    parser.add_argument("--without", type=Path, metavar="FOLDER")
    arguments = parser.parse_intermixed_args()
    chosen = tuning_sample(arguments.folder, arguments.per_class, arguments.fewest)
    names = list(chosen.values())
    print(f"{len(chosen)} images of {len(set(names))} classes")
    if arguments.without:
        print_without(arguments.without, list(chosen))
    for candidate in arguments.candidates:
        model, side, how = f"{candidate}:pad".split(":")[:3]
        started = time.process_time()
        found = features_of(list(chosen), model, int(side), how)
        cost = 1000 * (time.process_time() - started) / len(chosen)
        line = f"{candidate}: {accuracy(found, names):.1f}%, {cost:.0f} ms an image"
        if is_plain_vit(model):
            line += f"; class token alone {accuracy(np.hsplit(found, 2)[0], names):.1f}%"
        print(line, flush=True)
