"""AP and macro F1 of matched detections, for any weighting of the images.

Weights of 1 give the metric itself, and how often a bootstrap draws each image gives a resample of
it.

Shapes: B weightings, I images, N detections, K classes, T IoU thresholds.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .matching import Matches

RECALL_LEVELS = np.linspace(0, 1, 101)
CELLS_AT_ONCE = 2**22  # bounds the memory


def resampling_weights(images: int, resamples: int) -> np.ndarray:
    """``[1 + resamples, I]``: ones, then draws that are the same for every model, and so paired."""
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    draws = np.random.RandomState(0).randint(images, size=(resamples, images))
    counts = (np.bincount(draw, minlength=images) for draw in draws)
    return np.array([np.ones(images), *counts], dtype=np.float32)


def class_ap(matches: Matches, weights: np.ndarray) -> np.ndarray:
    """``[B, K]``, with NaN for a class without objects."""
    objects = weights @ matches.objects
    order = np.lexsort((-matches.scores, matches.labels))
    starts = np.searchsorted(matches.labels[order], np.arange(objects.shape[1] + 1))
    ap = np.full(objects.shape, np.nan)
    for label in np.flatnonzero(objects.any(axis=0)):
        rows = order[starts[label] : starts[label + 1]]
        ap[:, label] = _ranked_ap(matches, rows, weights, objects[:, label])
    return ap


def pooled_ap(matches: Matches, weights: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """``[B]``: the detections of the ``[K]`` chosen classes on one curve."""
    rows = np.flatnonzero(classes[matches.labels])
    rows = rows[np.argsort(-matches.scores[rows], kind="stable")]
    return _ranked_ap(matches, rows, weights, weights @ (matches.objects @ classes))


def _ranked_ap(
    matches: Matches, rows: np.ndarray, weights: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    """COCO's AP of ``rows``, best first: the precision at 101 levels of recall, averaged over T."""
    # Precision peaks only at a right detection, so a run of wrong ones is summed in one step.
    events = np.flatnonzero((matches.right[rows] | matches.ignored[rows]).any(axis=1))
    ap = np.where(objects > 0, 0.0, np.nan)
    if len(events) == 0:
        return ap
    right, ignored = matches.right[rows[events]].T, matches.ignored[rows[events]].T
    images = matches.images[rows[: events[-1] + 1]]
    for part in _parts(len(weights), max(len(images), right.size)):
        drawn = weights[part][:, images]
        seen = np.add.reduceat(drawn, np.r_[0, events[:-1] + 1], axis=1).cumsum(1, dtype=float)
        own = drawn[:, None, events].astype(float)
        found = (own * right).cumsum(-1)  # [B, T, events]
        judged = seen[:, None] - (own * ignored).cumsum(-1)
        precision = np.maximum.accumulate((found / judged.clip(min=1))[..., ::-1], -1)[..., ::-1]
        recall = found / objects[part, None, None].clip(min=1)
        levels = np.diff(np.searchsorted(RECALL_LEVELS, recall, "right"), prepend=0)
        ap[part] += (precision * levels).sum(-1).mean(-1) / len(RECALL_LEVELS)
    return ap


def class_f1(matches: Matches, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """``[B, K]`` at the first IoU threshold; and the best score threshold for all the images.

    A threshold that is chosen on the images that it scores flatters. So each of two seeded halves
    is cut at the other's best threshold, and the counts of both give each class's F1.
    """
    kept = np.flatnonzero(~matches.ignored[:, 0])
    matches = matches.take(kept[np.lexsort((-matches.scores[kept], matches.labels[kept]))])
    half = np.random.RandomState(0).permutation(weights.shape[1]) % 2
    objects, size = weights @ matches.objects, len(matches.labels)
    of_class = sparse.csr_matrix(
        (np.ones(size), (np.arange(size), matches.labels)), (size, objects.shape[1])
    )
    by_score, f1 = np.argsort(-matches.scores, kind="stable"), np.zeros(objects.shape)
    for part in _parts(len(weights), size):
        others = [_best_threshold(matches, weights[part] * (half != h), by_score) for h in (0, 1)]
        cuts = np.stack(others, axis=1)[:, half[matches.images]]
        shown = weights[part][:, matches.images] * (matches.scores >= cuts)
        right = (shown * matches.right[:, 0]) @ of_class
        f1[part] = 2 * right / (shown @ of_class + objects[part]).clip(min=1)
    threshold = _best_threshold(matches, weights[:1], by_score)[0]
    return np.where(objects > 0, f1, np.nan), float(threshold)


def _best_threshold(matches: Matches, weights: np.ndarray, by_score: np.ndarray) -> np.ndarray:
    """``[B]``: the middle of the range of thresholds with the best macro F1; 0 if none is right.

    ``matches`` are sorted by class, and then by falling score.
    """
    if len(by_score) == 0:
        return np.zeros(len(weights))
    drawn = weights[:, matches.images].astype(float)
    first = np.searchsorted(matches.labels, matches.labels)  # the first row of each row's class

    def within_class(values: np.ndarray) -> np.ndarray:
        totals = values.cumsum(axis=1)
        return totals - (totals - values)[:, first]

    objects = (weights @ matches.objects)[:, matches.labels]
    f1 = 2 * within_class(drawn * matches.right[:, 0]) / (within_class(drawn) + objects).clip(min=1)
    steps = np.where(first == np.arange(len(first)), f1, np.diff(f1, prepend=0))
    scores = matches.scores[by_score].astype(float)
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # a threshold cannot part equal scores
    totals, scores = steps[:, by_score].cumsum(axis=1)[:, ends], np.append(scores[ends], 0)
    top = totals.max(axis=1, keepdims=True)
    at_top = np.pad(totals > top - 1e-9, ((0, 0), (0, 1)))
    reached = at_top.argmax(axis=1)
    lost = (~at_top & (np.arange(len(scores)) > reached[:, None])).argmax(axis=1)
    return np.where(top[:, 0] > 1e-9, (scores[reached] + scores[lost]) / 2, 0)


def _parts(weightings: int, cells: int) -> Iterator[slice]:
    step = max(1, CELLS_AT_ONCE // max(cells, 1))
    return (slice(start, start + step) for start in range(0, weightings, step))
