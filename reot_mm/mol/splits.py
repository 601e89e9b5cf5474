"""A seeded split that keeps each scaffold's molecules together."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from reot_mm.engine.checks import check_integer, check_range

from .graphs import SPLITS


def scaffold_split(scaffolds: Sequence[str], fractions: Sequence[float], seed: int) -> list[str]:
    """The split of each molecule. The order of the molecules does not matter."""
    shares = [check_range("each of fractions", each, 0, 1) for each in fractions]
    if len(shares) != len(SPLITS) or not math.isclose(sum(shares), 1):
        raise ValueError(f"fractions are three shares that sum to 1, got {fractions}.")
    room = {split: share * len(scaffolds) for split, share in zip(SPLITS, shares, strict=True)}
    sizes = Counter(scaffolds)
    groups = sorted(sizes)
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    np.random.RandomState(check_integer("seed", seed, 0)).shuffle(groups)  # type: ignore[arg-type]
    limits = {split: max(1, size / 2) for split, size in room.items()}
    placed = {}
    for group in groups:
        # One scaffold may not be most of a held-out split.
        fitting = (s for s in ("test", "val") if sizes[group] <= min(room[s] + 0.5, limits[s]))
        placed[group] = next(fitting, "train")
        room[placed[group]] -= sizes[group]
    return [placed[each] for each in scaffolds]
