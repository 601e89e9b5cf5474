"""Samplers that change the class mix, and tell the hook how."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from mmengine.registry import DATA_SAMPLERS

from reot_mm.checks import check_range
from reot_mm.errors import BadValue

from .counts import class_labels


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
