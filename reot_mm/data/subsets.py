"""Seeded subsets of a classification dataset, the same on every rank; and a union of datasets."""

import math
from typing import Any

import numpy as np
from mmengine.dataset import ConcatDataset
from mmengine.registry import DATASETS
from torch.utils.data import Dataset

from reot_mm.checks import check_flag, check_integer, check_range
from reot_mm.errors import BadValue

from .counts import class_labels, declared_class_count
from .limits import check_class_count


def long_tailed_indices(
    labels: np.ndarray,
    num_classes: int,
    imbalance: float,
    *,
    reverse: bool = False,
    max_count: int | None = None,
    seed: int = 0,
) -> list[int]:
    """Class c of K keeps ``floor(max_count * imbalance ** (-c / (K - 1)))`` samples."""
    check_range("imbalance", imbalance, 1)
    ratios = float(imbalance) ** -np.linspace(0, 1, num_classes)
    if check_flag("reverse", reverse):
        ratios = ratios[::-1]
    available = np.bincount(labels, minlength=num_classes)
    if not available.all():
        raise BadValue(f"Class {available.argmin()} has no samples to draw. Remove the class.")
    if max_count is None:
        # The largest that every class can supply, given the rounding down.
        max_count = math.ceil(((available + 1) / ratios).min() - 1e-6) - 1
    wanted = np.floor(check_integer("max_count", max_count, 1) * ratios + 1e-9).astype(int)
    if short := np.flatnonzero(wanted > available).tolist():
        raise BadValue(
            f"Class {short[0]} has {available[short[0]]} samples, and the subset needs "
            f"{wanted[short[0]]}. Lower max_count, or leave it out."
        )
    if not wanted.all():
        raise BadValue(
            f"imbalance={imbalance} leaves the rarest class empty, since the largest has "
            f"{max_count} samples. Lower imbalance to {max_count} or less."
        )
    members = shuffled_members(labels, num_classes, seed)
    return sorted(int(i) for each, n in zip(members, wanted, strict=True) for i in each[:n])


def shuffled_members(labels: np.ndarray, num_classes: int, seed: int) -> list[np.ndarray]:
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    rng = np.random.RandomState(check_integer("seed", seed, 0))
    return [rng.permutation(np.flatnonzero(labels == label)) for label in range(num_classes)]


class _Subset(Dataset):
    indices: list[int]

    def __init__(self, dataset: Any) -> None:
        # Not named `dataset`: class counts unwrap that, to see past wrappers that only repeat.
        self.source = DATASETS.build(dataset) if isinstance(dataset, dict) else dataset
        self._labels = class_labels(self.source)
        self._num_classes = declared_class_count(self.source) or int(self._labels.max()) + 1
        check_class_count(self._num_classes, "The dataset")
        if self._labels.min() < 0 or self._labels.max() >= self._num_classes:
            raise BadValue(
                f"The dataset's labels run from {self._labels.min()} to {self._labels.max()}, but "
                f"it has {self._num_classes} classes. Number them from 0."
            )

    @property
    def metainfo(self) -> dict[str, Any]:
        return self.source.metainfo

    def full_init(self) -> None:
        """Wrappers call it; reading the labels has already done it."""

    def get_data_info(self, index: int) -> dict[str, Any]:
        return self.source.get_data_info(self.indices[index])

    def get_cat_ids(self, index: int) -> list[int]:
        return [int(self._labels[self.indices[index]])]

    def __getitem__(self, index: int) -> Any:
        return self.source[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


@DATASETS.register_module()
class LongTailedSubset(_Subset):
    """A subset whose class sizes fall exponentially with the label.

    Args:
        imbalance: The largest class over the smallest. 1 gives a uniform subset.
        reverse: Make the last class the largest.
        max_count: The size of the largest class; by default, all that the source allows.
    """

    def __init__(
        self,
        dataset: Any,
        imbalance: float,
        reverse: bool = False,
        max_count: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(dataset)
        self.indices = long_tailed_indices(
            self._labels,
            self._num_classes,
            imbalance,
            reverse=reverse,
            max_count=max_count,
            seed=seed,
        )


@DATASETS.register_module()
class StratifiedPart(_Subset):
    """Part ``part`` of ``parts`` disjoint ones, each with the same class mix; or the ``rest``."""

    def __init__(
        self, dataset: Any, part: int, parts: int = 2, seed: int = 0, rest: bool = False
    ) -> None:
        super().__init__(dataset)
        check_integer("part", part, 0, check_integer("parts", parts, 1) - 1)
        members = shuffled_members(self._labels, self._num_classes, seed)
        chosen = np.concatenate([each[part::parts] for each in members])
        is_chosen = np.isin(np.arange(len(self._labels)), chosen)
        self.indices = np.flatnonzero(is_chosen != check_flag("rest", rest)).tolist()


@DATASETS.register_module()
class JoinedDatasets(ConcatDataset):
    """Unlike its base, it tells a sample's classes, which repeat factors need."""

    def get_cat_ids(self, index: int) -> list[int]:
        which, inner = self._get_ori_dataset_idx(index)
        return self.datasets[which].get_cat_ids(inner)
