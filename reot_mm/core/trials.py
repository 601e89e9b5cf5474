"""Labelled samples as they look to discriminants that have not seen their photos.

Shapes: N samples, K classes, B networks, T numbers in a text vector.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .discriminant import FOLDS, Discriminants, only_rows, photo_counts, photo_folds
from .exemplars import capped
from .prototypes import NEVER, SCALE

JUDGED = 5000  # samples are enough to fit a few weights
TEXT_SCALE = 100.0  # of the texts' cosines, so that their weight is about 1
Learn = Callable[[Tensor, Tensor], Discriminants]  # from sparse weights, and each class's photos


class Trial(NamedTuple):
    """Samples as they looked to discriminants that had not seen them."""

    labels: Tensor  # [N]
    weights: Tensor  # [N]
    cosines: Tensor  # [N, K, B]
    names: Tensor  # [N, K]: how well each class's name fits
    likeness: Tensor  # [N, K]: how much better it fits than it fits that class's own samples
    photos: Tensor  # [N, K]: how many each class had in that fit

    def where(self, kept: Tensor) -> "Trial":
        return Trial(*(each[kept] for each in self))

    @property
    def had_examples(self) -> Tensor:
        return self.photos.gather(1, self.labels[:, None])[:, 0] > 0

    @property
    def fair_weights(self) -> Tensor:
        """The same sum for each class, and in all what so uneven a sample is worth."""
        fair = self.weights / self.labels.bincount(self.weights)[self.labels]
        return fair * (fair.sum() / fair.square().sum()).clamp(max=self.weights.sum() / fair.sum())

    def evidence(self) -> Tensor:
        """``[N, K, B + 3]``. With few photos, a class's mean is rough and its name counts more."""
        rough = roughness(self.photos)
        more = torch.stack([rough, self.names, rough * self.names], 2)
        return torch.cat([SCALE * self.cosines, more], 2)

    def logits(self, weights: Tensor) -> Tensor:
        return (self.evidence() @ weights).masked_fill(self.photos == 0, NEVER)

    def accuracy(self, logits: Tensor) -> float | None:
        right, fair = logits.argmax(1) == self.labels, self.fair_weights
        return float(fair[right].sum() / fair.sum()) if len(right) else None


def roughness(photos: Tensor) -> Tensor:
    return photos.clamp(min=1) ** -0.5


class Labelled(NamedTuple):
    vectors: Tensor
    widths: Sequence[int]
    weights: Tensor
    labels: np.ndarray
    groups: np.ndarray
    plain_texts: Tensor | None  # [K, T], of length TEXT_SCALE
    texts: Tensor | None  # the same, around their mean
    middle: Tensor | None  # [T]: the classes' mean picture, which some names fit better than others

    def photos(self, fitted: np.ndarray) -> Tensor:
        counts = photo_counts(self.labels[fitted], self.groups[fitted], self.weights.shape[1])
        return torch.from_numpy(counts).float()

    def names(self, vectors: Tensor) -> Tensor:
        """``[N, K]``: how well each class's name fits them."""
        if self.texts is None or self.middle is None:
            return torch.zeros(len(vectors), self.weights.shape[1])
        return (vectors[:, -len(self.middle) :].float() - self.middle) @ self.texts.T

    def usual_fits(self, fitted: np.ndarray) -> Tensor:
        """``[K]``: of each name to its own class's samples; for a class without any, their mean."""
        classes = self.weights.shape[1]
        if self.plain_texts is None or not fitted.any():
            return torch.zeros(classes)
        shares = only_rows(self.weights, torch.from_numpy(fitted)).t()
        totals = (shares @ torch.ones(len(fitted), 1))[:, 0]
        sums = shares @ self.vectors[:, -self.plain_texts.shape[1] :].float()
        fits = (sums * self.plain_texts).sum(1) / totals
        return torch.where(totals > 0, fits, fits[totals > 0].mean())

    def _likeness(self, vectors: Tensor, fitted: np.ndarray) -> Tensor:
        if (texts := self.plain_texts) is None:
            return torch.zeros(len(vectors), self.weights.shape[1])
        return vectors[:, -texts.shape[1] :] @ texts.T - self.usual_fits(fitted)

    def learn(self, weights: Tensor, photos: Tensor) -> Discriminants:
        return Discriminants.fit(self.vectors, self.widths, weights)

    def held_out(self, learn: Learn) -> Trial:
        """With a fifth of the photos held out in turn."""
        return self._trial([(fitted, judged & ~fitted) for fitted, judged in self._folds()], learn)

    def left_out(self, learn: Learn) -> Trial:
        """With a fifth of the classes left out too."""
        # Unlike Generator, RandomState gives the same draw in every version of numpy.
        turns, splits = np.random.RandomState(0).permutation(np.unique(self.labels)), []
        for fold, (fitted, judged) in enumerate(self._folds()):
            left = np.isin(self.labels, turns[fold::FOLDS])
            splits.append((fitted & ~left, judged & (~fitted | left) & left.any()))
        trial = self._trial(splits, learn)
        return trial.where(trial.photos.any(1))

    def _folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        folds, judged = photo_folds(self.labels, self.groups), np.zeros(len(self.labels), bool)
        judged[capped(self.labels, self.groups, max(2, JUDGED // len(set(self.labels))))] = True
        return [(folds != fold, judged) for fold in range(FOLDS)]

    def _trial(self, splits: list[tuple[np.ndarray, np.ndarray]], learn: Learn) -> Trial:
        """Each split is the samples to fit to and those to judge, as ``[N]`` booleans."""
        (classes, blocks), parts = (self.weights.shape[1], len(self.widths)), []
        sums = self.weights @ torch.ones(classes, 1)
        for fitted, judged in splits:
            rows, photos = torch.from_numpy(np.flatnonzero(judged)), self.photos(fitted)
            vectors, cosines = self.vectors[rows].float(), torch.zeros(len(rows), classes, blocks)
            if len(rows) and (photos > 0).sum() > 1:
                own = only_rows(self.weights, torch.from_numpy(fitted))
                cosines = learn(own, photos).cosines(vectors)
            else:
                photos = 0 * photos
            names = self.names(vectors), self._likeness(vectors, fitted)
            labels = torch.from_numpy(self.labels)[rows]
            parts.append((labels, sums[rows, 0], cosines, *names, photos.expand(len(rows), -1)))
        return Trial(*map(torch.cat, zip(*parts, strict=True)))


def labelled(
    vectors: Tensor,
    widths: Sequence[int],
    weights: Tensor,
    groups: np.ndarray,
    texts: Tensor | None,
) -> Labelled:
    (rows, classes), values = weights.indices(), weights.values()
    labels, order = np.zeros(len(vectors), int), values.argsort(stable=True)
    labels[rows[order]] = classes[order]  # the last one written, and so the heaviest, stays
    if texts is None:
        return Labelled(vectors, widths, weights, labels, groups, None, None, None)
    totals = classes.bincount(values)
    shares = torch.zeros(len(vectors)).index_add_(0, rows, values / totals[classes].float())
    middle = shares @ vectors[:, -texts.shape[1] :].float() / shares.sum()
    centred = TEXT_SCALE * (texts - texts[classes.unique()].mean(0))
    return Labelled(vectors, widths, weights, labels, groups, TEXT_SCALE * texts, centred, middle)
