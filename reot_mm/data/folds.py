"""Cross-validation: pools datasets, and deals them into folds."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from mmengine.registry import DATASETS
from torch.utils.data import Dataset

from reot_mm.checks import check_flag, check_integer
from reot_mm.errors import BadValue, FileFault

from .class_order import check_class_order
from .copies import Look, copy_groups, joined_groups, look_of
from .manifest import image_digest
from .memory import collector_paused
from .survey import GROUP

_LOOKS: dict[bytes, Look | None] = {}  # by digest, since a run deals once for each of its loaders


def deal(
    groups: Sequence[Hashable], labels: Sequence[Sequence[int]], folds: int, seed: int
) -> list[int]:
    """Each sample's fold. A group stays together, and each class is spread as evenly as it can."""
    members = defaultdict(list)
    for index, group in enumerate(groups):
        members[group].append(index)
    if len(members) < folds:
        raise BadValue(
            f"The data has {len(members)} different images or scaffolds, too few for {folds} "
            "folds. Lower --folds."
        )
    totals = Counter(label for own in labels for label in own)
    listed = list(members.values())
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    shuffled = [listed[index] for index in np.random.RandomState(seed).permutation(len(listed))]
    placed, sizes, chosen = [Counter[int]() for _ in range(folds)], [0] * folds, [0] * len(groups)
    for indices in sorted(shuffled, key=len, reverse=True):
        own = [label for index in indices for label in labels[index]]
        crowding = [sum(fold[label] / totals[label] for label in own) for fold in placed]
        *_, best = min(zip(crowding, sizes, range(folds), strict=True))
        placed[best].update(own)
        sizes[best] += len(indices)
        for index in indices:
            chosen[index] = best
    return chosen


@DATASETS.register_module()
class Fold(Dataset):
    """Fold ``fold`` of the pooled ``datasets``, or the ``rest``.

    An image and its copies share a fold, as do a group, a photo's tiles and a scaffold's molecules.
    """

    @collector_paused()
    def __init__(
        self, datasets: Sequence[Any], fold: int, folds: int, seed: int = 0, rest: bool = False
    ) -> None:
        check_integer("fold", fold, 0, check_integer("folds", folds, 2) - 1)
        self.sources = [DATASETS.build(x) if isinstance(x, dict) else x for x in datasets]
        for other in self.sources[1:]:
            check_class_order(self.sources[0], other)
        self.metainfo = self.sources[0].metainfo
        pooled = pool_of(self.sources)
        self.dealt = deal(*groups_and_labels(pooled), folds, seed)
        check_flag("rest", rest)
        self._samples = [
            each for each, own in zip(pooled, self.dealt, strict=True) if (own == fold) != rest
        ]

    def full_init(self) -> None:
        """Wrappers call it; dealing has already done it."""

    def get_data_info(self, index: int) -> dict[str, Any]:
        source, inner = self._samples[index]
        return source.get_data_info(inner)

    def get_cat_ids(self, index: int) -> list[int]:
        return _labels(*self._samples[index])

    def __getitem__(self, index: int) -> Any:
        source, inner = self._samples[index]
        return source[inner]

    def __len__(self) -> int:
        return len(self._samples)


def pool_of(sources: Sequence[Any]) -> list[tuple[Any, int]]:
    return [(source, index) for source in sources for index in range(len(source))]


def groups_and_labels(pooled: list[tuple[Any, int]]) -> tuple[list[Hashable], list[list[int]]]:
    """Of each sample: all that the folds depend on, beside the seed."""
    labels, keys = [_labels(*each) for each in pooled], [_key(*each) for each in pooled]
    looks = [_LOOKS.get(key) if isinstance(key, bytes) else None for key in keys]
    infos: Any = (
        {} if hasattr(source, "scaffolds") else source.get_data_info(index)
        for source, index in pooled
    )
    groups = joined_groups(copy_groups(keys, looks, labels), [x.get(GROUP) for x in infos])
    return [keys[first] for first in groups], labels


def _labels(source: Any, index: int) -> list[int]:
    if hasattr(source, "get_cat_ids"):  # wrappers such as ConcatDataset lack it
        return source.get_cat_ids(index)
    return np.atleast_1d(source.get_data_info(index)["gt_label"]).tolist()


def _key(source: Any, index: int) -> Hashable:
    """A scaffold; a tile's photo; or an image's digest, under which ``_LOOKS`` then has it."""
    if hasattr(source, "scaffolds"):
        return source.scaffolds[index]
    info = source.get_data_info(index)
    if "tile_of" in info:
        return info["tile_of"]
    if not (image := {key: info[key] for key in ("img", "img_path") if key in info}):
        raise BadValue(
            f"Folds need images or scaffolds, and {type(source).__name__} gives neither. Use the "
            "dataset without a subset around it."
        )
    if (digest := image_digest(image)) not in _LOOKS:
        _LOOKS[digest] = None
        with suppress(FileFault, BadValue):  # training names a corrupt one
            _LOOKS[digest] = look_of(image.get("img", image.get("img_path")))
    return digest
