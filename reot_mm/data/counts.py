"""How many training samples each class has, and how many of them training draws."""

from collections import Counter
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from reot_mm.errors import BadType, BadValue

from .limits import check_class_count
from .memory import collector_paused
from .wrappers import layers, source_datasets

MISSING = -100  # the label that every loss ignores
MIXING_WRAPPER = "MultiImageMixDataset"
MIXING_FAULT = (
    f"{MIXING_WRAPPER} draws the images that it mixes in by itself, so a sampler or repeat_factors "
    "reaches only a part of the objects. Resample inside it, with ClassBalancedDataset."
)
# Samplers that draw every sample equally often, by (top-level package, class name).
EVEN_SAMPLERS = {
    ("torch", "SequentialSampler"),
    ("torch", "RandomSampler"),
    ("torch", "DistributedSampler"),
    ("torch", "BatchSampler"),
    ("mmengine", "DefaultSampler"),
    ("mmengine", "InfiniteSampler"),
    ("mmdet", "AspectRatioBatchSampler"),
    ("mmpretrain", "RepeatAugSampler"),
    ("mmpretrain", "SequentialSampler"),
}


class ClassCounts(NamedTuple):
    """``[K]`` each. A prior follows ``drawn``; margins and rare classes follow ``distinct``."""

    distinct: Sequence[float]  # samples in the training set
    drawn: Sequence[float]  # in an epoch, after every wrapper and sampler


def declared_class_count(dataset: Any) -> int | None:
    """The number of classes that a dataset can label, or None where it does not say."""
    sizes = []
    for source in source_datasets(dataset):
        metainfo = getattr(source, "metainfo", {})
        # LVIS datasets report LVIS's own names whatever the file holds, so ids come first.
        classes = (
            metainfo.get("thing_classes")
            or getattr(source, "cat_ids", None)
            or metainfo.get("classes")
        )
        if classes:
            sizes.append(len(classes))
    return max(sizes, default=None)


def sample_labels(dataset: Any) -> Iterator[list[int]]:
    """For each sample, the labels that it trains on: its class, or those of its objects."""
    if not hasattr(dataset, "get_data_info"):
        raise BadType(
            f"Cannot count the classes of {type(dataset).__name__}, which has no get_data_info. "
            "Subclass mmengine's BaseDataset, or give the loss class_counts."
        )
    for index in range(len(dataset)):
        info = dataset.get_data_info(index)
        if "instances" in info:
            yield [box["bbox_label"] for box in info["instances"] if not box.get("ignore_flag")]
            continue
        if "labels" in info:  # such as of a sentence's words
            yield list(map(int, info["labels"]))
            continue
        label: Any = info.get("gt_label")
        if getattr(label, "shape", None) == ():  # a numpy or torch scalar
            label = label.item()
        if not isinstance(label, Integral):
            raise BadValue(
                f"Cannot count classes: sample {index} ({info.get('img_path', 'no path')}) needs "
                f"`instances`, `labels` or one gt_label, but has gt_label={label!r}. Label it, or "
                "give the loss class_counts."
            )
        yield [int(label)]


def class_labels(dataset: Any) -> np.ndarray:
    """``[N]``, for a dataset with one label a sample."""
    if len(dataset) == 0 or "instances" in dataset.get_data_info(0):
        raise BadValue(
            f"This needs samples with one class each, but {type(dataset).__name__} is empty or "
            "holds objects. To resample a detection set, use ClassBalancedDataset."
        )
    return np.array([label for (label,) in sample_labels(dataset)])


@collector_paused()
def count_labels(dataset: Any, task: int | None = None) -> Counter[int]:
    """In one pass over a dataset, with the repeats of its wrappers.

    ``task`` picks one of a sample's ``task_labels``.
    """
    if task is None:
        return Counter(label for labels in sample_labels(dataset) for label in labels)
    return Counter(dataset.get_data_info(i)["task_labels"][task] for i in range(len(dataset)))


def distinct_counts(dataset: Any) -> list[int]:
    """Samples of each class, without the repeats of any wrapper."""
    labels = _distinct_labels(dataset)
    return counts_as_list(labels, declared_class_count(dataset) or max(labels, default=0) + 1)


@collector_paused()
def photo_counts(dataset: Any) -> list[int]:
    """The distinct photos that each class is in."""
    seen = set()
    for place, source in enumerate(source_datasets(dataset)):
        is_tiled = len(source) and "tile_of" in source.get_data_info(0)
        for index, own in enumerate(sample_labels(source)):
            photo = source.get_data_info(index)["tile_of"] if is_tiled else (place, index)
            seen |= {(photo, label) for label in own}
    labels = Counter(label for _, label in seen)
    return counts_as_list(labels, declared_class_count(dataset) or max(labels, default=0) + 1)


def _distinct_labels(dataset: Any, task: int | None = None) -> Counter[int]:
    return sum((count_labels(each, task) for each in source_datasets(dataset)), Counter())


def count_classes(
    loader: DataLoader, num_classes: int | None, ignore_index: int = -100, task: int | None = None
) -> ClassCounts:
    dataset: Any = loader.dataset
    distinct = _distinct_labels(dataset, task)
    repeated = distinct if source_datasets(dataset) == [dataset] else count_labels(dataset, task)
    size = num_classes or max(distinct, default=0) + 1
    once, an_epoch = (counts_as_list(each, size, ignore_index) for each in (distinct, repeated))
    drawn = _as_sampled(loader, an_epoch)
    for mixed in (each for each in layers(dataset) if type(each).__name__ == MIXING_WRAPPER):
        partners = counts_as_list(count_labels(mixed), size, ignore_index)
        if not np.allclose(np.divide(drawn, sum(drawn)), np.divide(partners, sum(partners))):
            raise BadValue(MIXING_FAULT)
    return ClassCounts(once, drawn)


def counts_as_list(labels: Counter[int], num_classes: int, ignore_index: int = -100) -> list[int]:
    check_class_count(num_classes, "The training set")
    outside = sorted(
        label for label in labels.keys() - {ignore_index} if not 0 <= label < num_classes
    )
    if outside:
        raise BadValue(
            f"The training set has label {outside[-1]}, but {num_classes} classes have the labels "
            f"0 to {num_classes - 1}. Fix the labels, or set the head's num_classes."
        )
    counts = [0 if label == ignore_index else labels[label] for label in range(num_classes)]
    if not any(counts):
        raise BadValue(
            "The training set has no labelled samples. Check its ann_file, and that the names in "
            "its metainfo are those of the file."
        )
    return counts


def _as_sampled(loader: DataLoader, counts: Sequence[float]) -> list[float]:
    """The dataset's ``counts`` as the loader's samplers draw them.

    A sampler that changes the class mix says how with ``drawn_class_counts(counts)``.
    """
    batch_sampler = getattr(loader.batch_sampler, "batches", loader.batch_sampler)  # on a resume
    # Beside a batch sampler of its own, a DataLoader's `sampler` is an unused default.
    for sampler in (getattr(batch_sampler, "sampler", loader.sampler), batch_sampler):
        if hasattr(sampler, "drawn_class_counts"):
            counts = sampler.drawn_class_counts(counts)  # type: ignore[union-attr]
        elif sampler is not None and not _draws_evenly(sampler):
            raise BadValue(
                f"{type(sampler).__name__} may change the class mix, and a prior that ignores "
                "this corrects twice. Use DefaultSampler (ClassBalancedDataset can resample), "
                "give the loss the class_counts that the sampler draws, or give the sampler a "
                "method drawn_class_counts(counts) that returns them."
            )
    return list(counts)


def _draws_evenly(sampler: object) -> bool:
    kind = type(sampler)  # exactly: a subclass may draw in any way
    return (kind.__module__.partition(".")[0], kind.__name__) in EVEN_SAMPLERS


def check_task_labels(dataset: Any, num_tasks: int) -> None:
    rows = np.array([dataset.get_data_info(i)["task_labels"] for i in range(len(dataset))])
    if rows.shape[1] != num_tasks:
        raise BadValue(
            f"The head has num_tasks={num_tasks}, but the training set has {rows.shape[1]} tasks. "
            f"Set model.head.num_tasks={rows.shape[1]}."
        )
    if unlabelled := np.flatnonzero((rows < 0).all(axis=0)).tolist():
        task = dataset.metainfo["tasks"][unlabelled[0]]
        raise BadValue(f"The task {task!r} has no label in the training set. Leave it out.")
