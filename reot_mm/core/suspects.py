"""Judges each label by two classifiers that have not seen its photo.

Shapes: N samples, K classes, D numbers in a description.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .discriminant import Discriminants, label_weights, only_rows, photo_counts, photo_folds
from .exemplars import Exemplars

ROWS_AT_ONCE = 512
# These were chosen on the changed labels of benchmarks/audit.py, with its seeds from 10 on.
NEIGHBOURS = 0.3  # the weight of the nearest exemplars; the class's mean has the rest
RIVAL = 0.5  # the weight of the best class's fit: classes that are alike both fit well
ALLOWANCE = 0.2  # divided by a class's photos, since few tell its mean only roughly


class Judgement(NamedTuple):
    suggested: np.ndarray  # [N]: the class that fits best, which may be the given one
    scores: np.ndarray  # [N]: higher for a more suspect label; NaN if no other photo has it
    preferred: np.ndarray  # [K, K]: the share of a row's samples that a column's class fits better
    photos: np.ndarray  # [K]: how many each class is on


def judge(
    descriptions: Tensor,
    widths: Sequence[int],
    labels: np.ndarray,
    photos: np.ndarray,
    classes: int,
) -> Judgement:
    """Args:
    widths: Of each network's part in a description.
    photos: Numbers the samples' photos, with one number for a photo and its copies.
    """
    # Shuffled, since a photo of the same scene is a good witness. Unlike Generator, RandomState
    # gives the same draw in every version of numpy.
    folds = photo_folds(labels, np.random.RandomState(0).permutation(photos.max() + 1)[photos])
    own = torch.from_numpy(labels)
    weights = label_weights(labels, photos, classes)
    suggested, scores = own.clone(), torch.full((len(own),), torch.nan)
    wins = torch.zeros(classes, classes)
    exemplars = Exemplars(descriptions, labels, photos, classes)
    for fold in np.unique(folds):
        held, fitted = torch.from_numpy(np.flatnonzero(folds == fold)), torch.tensor(folds != fold)
        known = torch.bincount(own[fitted], minlength=classes) > 0
        if known.sum() < 2:
            continue
        model = Discriminants.fit(descriptions, widths, only_rows(weights, fitted))
        for rows in held[known[own[held]]].split(ROWS_AT_ONCE):
            vectors = descriptions[rows].float()
            nearest = exemplars.cosines(vectors, torch.from_numpy(photos)[rows])
            cosines = model.cosines(vectors).mean(2).lerp(nearest, NEIGHBOURS)
            cosines[:, ~known] = -torch.inf
            given = cosines.gather(1, own[rows, None])
            wins.index_add_(0, own[rows], (cosines > given).float())
            rivals = cosines.scatter(1, own[rows, None], -torch.inf).amax(1)
            scores[rows], suggested[rows] = RIVAL * rivals - given[:, 0], cosines.argmax(1)
    judged = torch.bincount(own[scores.isfinite()], minlength=classes).clamp(min=1)
    on_photos = photo_counts(labels, photos, classes)
    allowed = scores.numpy() - ALLOWANCE / on_photos[labels]
    return Judgement(suggested.numpy(), allowed, (wins / judged[:, None]).numpy(), on_photos)
