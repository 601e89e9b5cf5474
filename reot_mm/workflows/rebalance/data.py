"""The counts and images that a correction is made from."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor
from torch.utils.data import DataLoader

from reot_mm.checks import is_number
from reot_mm.data.counts import (
    class_labels,
    count_classes,
    declared_class_count,
)
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue, MissingFile
from reot_mm.runtime.config_parts import as_list, in_data_root
from reot_mm.runtime.configs import scores_val_as_test
from reot_mm.tasks.image_files import image_files
from reot_mm.tasks.predictor import Reporter

from .model import TrainedModel


def read_weights(path: Path, num_classes: int) -> list[float]:
    """A JSON list with a count or a share for each class, in the order of the labels."""
    try:
        weights = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadValue(f"{path} is not JSON ({error}). Write a list, such as [50, 7].") from None
    if not (isinstance(weights, list) and all(is_number(w) and w >= 0 for w in weights)):
        raise BadValue(f"{path} must hold a list of numbers of 0 or more, such as [50, 7].")
    if len(weights) != num_classes or not any(weights):
        raise BadValue(
            f"{path} has {len(weights)} numbers that sum to {sum(weights)}. The model needs "
            f"{num_classes}, not all 0, without background."
        )
    return weights


def training_counts(trained: TrainedModel) -> list[float]:
    """As training drew them: after repeat factors and samplers, which already correct a part."""
    fix = "Give --class-counts, a JSON list of the counts that training drew."
    if not trained.cfg.get("train_dataloader"):
        raise BadValue(f"The config has no training set to count. {fix}")
    try:
        loader = trained.runner.build_dataloader(trained.cfg.train_dataloader, seed=0)
    except FileNotFoundError as error:
        raise MissingFile(f"The config's training set is not here ({error}). {fix}") from None
    if (declared := declared_class_count(loader.dataset)) not in (None, trained.num_classes):
        raise BadValue(
            f"The training set has {declared} classes, the model {trained.num_classes}. {fix}"
        )
    trained.class_order.check(loader.dataset)
    counts = count_classes(loader, trained.num_classes)
    if trained.record.train_counts not in (None, counts.distinct):
        raise BadValue(
            "The checkpoint was trained on other class counts than the config's training set has. "
            "Give the config and --cfg-options that trained it, or --class-counts."
        )
    return list(counts.drawn)


def unlabelled_logits(trained: TrainedModel, source: str, reporter: Reporter) -> Tensor:
    """Of the config's ``'val'`` or ``'test'`` set, or of a folder's images."""
    if source in ("val", "test"):
        return trained.logits(_loader(trained, source))
    if not Path(source).is_dir():
        raise MissingFile(f"{source} is not a folder with images. Name one.")
    files = image_files(trained.predictor).still_images(Path(source), None, reporter)
    return trained.predictor.logits_of(files, reporter)


def _loader(trained: TrainedModel, split: str) -> DataLoader:
    if not (settings := copy.deepcopy(trained.cfg.get(f"{split}_dataloader"))):
        raise BadValue(f"--fit-on {split} needs the config's {split}_dataloader, which it lacks.")
    return trained.runner.build_dataloader(settings, seed=0)


def stored_counts(trained: TrainedModel) -> list[float] | None:
    """The training counts that the checkpoint's metric or loss was given."""
    known: list[Any] = [trained.record.train_counts, *(trained.record.loss_counts or {}).values()]
    return next(filter(None, known), None)


def names_set(trained: TrainedModel, split: str, source: str) -> bool:
    """Whether ``'val'``, ``'test'``, an annotation file or a folder has the images of ``split``."""
    if source in ("val", "test"):
        return source == split or scores_val_as_test(trained.cfg)
    if (place := Path(source).resolve()).is_dir():
        dataset = getattr(trained.runner, f"{split}_dataloader").dataset
        paths = (dataset.get_data_info(index).get("img_path") for index in range(len(dataset)))
        folders = {Path(path).parent for path in paths if path}
        return any(folder.resolve().is_relative_to(place) for folder in folders)
    return any(
        in_data_root(each, each.get("ann_file") or "").resolve() == place
        for each in source_datasets(trained.cfg[f"{split}_dataloader"].dataset)
    )


def validation_logits(trained: TrainedModel, fit_on: str) -> tuple[Tensor, Tensor] | None:
    """With their labels. None if there are none, or if those are the images to fit on."""
    try:
        if not trained.cfg.get("val_dataloader") or names_set(trained, "val", fit_on):
            return None
        dataset = (loader := _loader(trained, "val")).dataset
        labels = class_labels(dataset)
    except (FileNotFoundError, BadValue):
        return None
    trained.class_order.check(dataset)
    in_order = DataLoader(dataset, loader.batch_size or 1, collate_fn=loader.collate_fn)
    return trained.logits(in_order), torch.from_numpy(labels)


def validate_on(cfg: Config, ann_file: Path) -> None:
    """Point the config's validation at another annotation file, with the same image folder."""
    metrics = as_list(cfg.val_evaluator)
    dataset = source_datasets(cfg.val_dataloader.dataset)[0]
    if not dataset.get("ann_file"):
        raise BadValue("The config's validation set has no ann_file to swap. Use --tune-on val.")
    for part in (dataset, *(metric for metric in metrics if "ann_file" in metric)):
        part["ann_file"] = str(ann_file.resolve(strict=True))
