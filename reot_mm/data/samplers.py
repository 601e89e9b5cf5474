"""Samplers that change the class mix, and tell the hook how."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from mmengine.registry import DATA_SAMPLERS

from reot_mm.checks import check_flag, check_range
from reot_mm.errors import BadValue

from .counts import class_labels, sample_labels


@DATA_SAMPLERS.register_module()
class ClassBalancedSampler(DefaultSampler):
    """Draws a class, then one of its samples, with replacement. An epoch keeps its length.

    Args:
        power: A class is drawn in proportion to ``count ** power``: 0 draws all classes equally,
            0.5 is square-root sampling.
        shuffle: Only True; a base config's sampler leaves the key behind.
    """

    def __init__(
        self, dataset: Any, power: float = 0.0, seed: int | None = None, shuffle: bool = True
    ) -> None:
        if not shuffle:
            raise BadValue("ClassBalancedSampler draws at random. Leave out shuffle=False.")
        super().__init__(dataset, seed=seed)
        self.power = check_range("power", power, 0, 1)
        _, classes, counts = np.unique(
            class_labels(dataset), return_inverse=True, return_counts=True
        )
        weights = counts[classes] ** (self.power - 1.0)
        self._chances = weights / weights.sum()

    def __iter__(self) -> Iterator[int]:
        # Every rank makes the same draw, and takes its own part of it.
        rng = np.random.default_rng([self.seed, self.epoch])
        drawn = rng.choice(len(self._chances), (self.total_size,), p=self._chances)
        return iter(drawn[self.rank :: self.world_size].tolist())

    def drawn_class_counts(self, counts: Sequence[float]) -> list[float]:
        weights = [count**self.power if count else 0 for count in counts]
        scale = sum(counts) / sum(weights)
        return [weight * scale for weight in weights]


@DATA_SAMPLERS.register_module()
class RepeatFactorSampler(DefaultSampler):
    """Repeat-factor sampling (Gupta et al. 2019) that keeps an epoch's length.

    ``ClassBalancedDataset`` lengthens the epoch, so a comparison with it also compares two lengths
    of training. An image's weight is ``sqrt(threshold / f)``, but at least 1, where f is the share
    of the images that hold its rarest class.

    Args:
        threshold: By default the share of 100 images, as LVIS's 0.001 is; but at most 0.1.
        endless: Go on from one epoch to the next, as an iteration loop needs.
    """

    def __init__(
        self,
        dataset: Any,
        threshold: float | None = None,
        endless: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, seed=seed)
        labels = list(sample_labels(dataset))
        if threshold is None:
            threshold = min(0.1, 100 / len(labels))
        images = Counter(label for each in labels for label in set(each))
        rarest = np.array([min(map(images.__getitem__, each), default=np.inf) for each in labels])
        weights = np.sqrt(check_range("threshold", threshold, 0, 1) * len(labels) / rarest).clip(1)
        self._repeats, self.endless = weights / weights.mean(), check_flag("endless", endless)
        objects = np.concatenate(labels).astype(int)
        drawn = np.bincount(objects, np.repeat(self._repeats, list(map(len, labels))))
        self._factors = dict(enumerate(drawn / np.bincount(objects).clip(min=1)))

    def __iter__(self) -> Iterator[int]:
        for epoch in itertools.count(self.epoch) if self.endless else [self.epoch]:
            rng = np.random.default_rng([self.seed, epoch])
            # Evenly spaced points, so that an image is drawn its share of times, give or take one.
            order = rng.permutation(len(self._repeats))
            points = (np.arange(self.total_size) + rng.random()) * len(order) / self.total_size
            drawn = order[np.searchsorted(self._repeats[order].cumsum()[:-1], points)]
            yield from rng.permutation(drawn)[self.rank :: self.world_size].tolist()

    def drawn_class_counts(self, counts: Sequence[float]) -> list[float]:
        return [float(count * self._factors.get(label, 0)) for label, count in enumerate(counts)]
