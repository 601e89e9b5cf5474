"""Tells a class list in the wrong order, by matching the classes' pictures to their names.

Shapes: N samples, K classes, T numbers in a text vector.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from .discriminant import label_weights, photo_counts
from .trials import TEXT_SCALE

# In hundredths of a cosine, for a class on average. On the sets of benchmarks/labels/audit.py,
# names that describe nothing gain under 2 by any order, and then fit by under 9.
GAIN_OF_A_LIST, GAIN_OF_A_FEW, DESCRIBES = 2.0, 3.0, 10.0
AS_GOOD = 0.3
FEWEST_PHOTOS = 3
Order = dict[int, int]  # for each class that moves, the label whose name fits it


class NameFits(NamedTuple):
    fits: np.ndarray  # [K, K]: of a row's pictures and a column's name
    photos: np.ndarray  # [K]


def name_fits(vectors: Tensor, labels: np.ndarray, photos: np.ndarray, texts: Tensor) -> NameFits:
    """``vectors`` end in the numbers that can be compared with ``texts``."""
    weights = label_weights(labels, photos, len(texts))
    totals = np.bincount(labels, weights.values().numpy(), len(texts)).clip(min=1e-6)
    sums = weights.T @ vectors[:, -texts.shape[1] :].float()
    fits = TEXT_SCALE * (sums @ texts.T).numpy() / totals[:, None]
    return NameFits(fits, photo_counts(labels, photos, len(texts)))


def is_gain(found: NameFits, order: Order) -> bool:
    return sum(found.fits[old, new] - found.fits[old, old] for old, new in order.items()) >= 0


def better_order(found: NameFits, likely: Iterable[np.ndarray] = ()) -> Order:
    """Empty unless it is clearly better: single mismatches are common among alike classes.

    Args:
        likely: ``[K]`` orders to prefer if they fit about as well, as any shift of the list is.
    """
    fits, present = found.fits, np.flatnonzero(found.photos)
    best = present[linear_sum_assignment(-fits[np.ix_(present, present)])[1]]
    now, then = fits[present, present], fits[present, best]
    if (then - now).mean() >= GAIN_OF_A_LIST and then.mean() >= DESCRIBES:
        shifts = (np.roll(np.arange(len(fits)), by) for by in range(1, len(fits)))
        simple = max((*likely, *shifts), key=lambda order: fits[present, order[present]].sum())
        if fits[present, simple[present]].mean() >= then.mean() - AS_GOOD:
            present, best = np.arange(len(fits)), simple
        return {int(old): int(new) for old, new in zip(present, best, strict=True) if old != new}
    links = coo_matrix((np.ones(len(best)), (present, best)), fits.shape)
    cycles, order = connected_components(links)[1][present], dict[int, int]()
    for own in (cycles == each for each in np.unique(cycles[present != best])):
        is_clear = (then - now)[own].mean() >= GAIN_OF_A_FEW and then[own].mean() >= DESCRIBES
        if is_clear and np.median(found.photos[present[own]]) >= FEWEST_PHOTOS:
            order |= zip(present[own].tolist(), best[own].tolist(), strict=True)
    return order
