"""A seeded split that keeps each scaffold's molecules together."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from reot_mm.checks import check_integer, check_range
from reot_mm.errors import BadValue

from .survey import SPLITS

FRACTIONS = (0.8, 0.1, 0.1)


def scaffold_split(
    scaffolds: Sequence[str], fractions: Sequence[float] = FRACTIONS, seed: int = 0
) -> list[str]:
    """The split of each molecule. The order of the molecules does not matter."""
    shares = [check_range("each of fractions", each, 0, 1) for each in fractions]
    if len(shares) != len(SPLITS) or not math.isclose(sum(shares), 1):
        raise BadValue(f"fractions are three shares that sum to 1, got {fractions}.")
    room = {split: share * len(scaffolds) for split, share in zip(SPLITS, shares, strict=True)}
    sizes = Counter(scaffolds)
    groups = sorted(sizes)
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    np.random.RandomState(check_integer("seed", seed, 0)).shuffle(groups)  # type: ignore[arg-type]
    # A scaffold that would be most of a held-out split goes there only if the others leave room.
    large = min(room["val"], room["test"]) / 2
    placed = {}
    for group in sorted(groups, key=lambda group: sizes[group] > large):
        fitting = (split for split in ("test", "val") if sizes[group] <= room[split] + 0.5)
        placed[group] = next(fitting, "train")
        room[placed[group]] -= sizes[group]
    return [placed[each] for each in scaffolds]
