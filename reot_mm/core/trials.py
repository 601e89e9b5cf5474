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
Learn = Callable[[np.ndarray], Discriminants]  # from the samples where ``[N]`` booleans are true


class Mix(NamedTuple):
    """The weight of each kind of evidence, in the order of ``Trial.evidence``."""

    networks: Tensor  # [B]
    rough: float = 0.0
    name: float = 0.0
    rough_name: float = 0.0
    lead: float = 0.0

    def of_names(self, photos: Tensor) -> Tensor:
        return self.name + self.rough_name * roughness(photos)

    def offsets(self, photos: Tensor, leads: Tensor) -> Tensor:
        return self.rough * roughness(photos) - self.lead * leads

    def logits(self, cosines: Tensor, names: Tensor, photos: Tensor, leads: Tensor) -> Tensor:
        logits = SCALE * cosines @ self.networks + self.offsets(photos, leads)
        return (logits + self.of_names(photos) * names).masked_fill_(photos == 0, NEVER)


class Trial(NamedTuple):
    """Samples as they looked to discriminants that had not seen them."""

    labels: Tensor  # [N]
    weights: Tensor  # [N]
    cosines: Tensor  # [N, K, B]
    names: Tensor  # [N, K]: how well each class's name fits
    leads: Tensor  # [N, K]: as `Labelled.leads` gives them in that fit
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
        """``[N, K, B + 4]``. With few photos, a class's mean is rough and its name counts more."""
        rough = roughness(self.photos)
        more = torch.stack([rough, self.names, rough * self.names, -self.leads], 2)
        return torch.cat([SCALE * self.cosines, more], 2)

    def logits(self, mix: Mix) -> Tensor:
        return mix.logits(self.cosines, self.names, self.photos, self.leads)

    def accuracy(self, logits: Tensor) -> float | None:
        right, fair = logits.argmax(1) == self.labels, self.fair_weights
        return float(fair[right].sum() / fair.sum()) if len(right) else None


def roughness(photos: Tensor) -> Tensor:
    return photos.clamp(min=1) ** -0.5


class Texts(NamedTuple):
    plain: Tensor  # [K, T], of length TEXT_SCALE
    centred: Tensor  # the same, around their mean
    middle: Tensor  # [T]: the classes' mean picture, which some names fit better than others

    def part_of(self, vectors: Tensor) -> Tensor:
        return vectors[:, -len(self.middle) :].float()


class Labelled(NamedTuple):
    vectors: Tensor
    widths: Sequence[int]
    weights: Tensor
    labels: np.ndarray
    groups: np.ndarray
    texts: Texts | None

    def weights_of(self, fitted: np.ndarray) -> Tensor:
        return only_rows(self.weights, torch.from_numpy(fitted))

    def photos(self, fitted: np.ndarray) -> Tensor:
        counts = photo_counts(self.labels[fitted], self.groups[fitted], self.weights.shape[1])
        return torch.from_numpy(counts).float()

    def names(self, vectors: Tensor) -> Tensor:
        """``[N, K]``: how well each class's name fits them."""
        if not (texts := self.texts):
            return torch.zeros(len(vectors), self.weights.shape[1])
        return (texts.part_of(vectors) - texts.middle) @ texts.centred.T

    def leads(self, fitted: np.ndarray) -> Tensor:
        """``[K]``: how much better a name fits its class's samples than the others fit theirs.

        Without a handicap for that, a class with a code for a name would lose to the well named.
        """
        if not (texts := self.texts):
            return torch.zeros(self.weights.shape[1])
        fits = ((self._means(texts, fitted) - texts.middle) * texts.centred).sum(1)
        photos = self.photos(fitted)
        return (fits - fits.nanmean()).nan_to_num() * photos / (photos + 1)

    def usual_fits(self, fitted: np.ndarray) -> Tensor:
        """``[K]``: of each name to its own class's samples; for a class without any, their mean."""
        if not (texts := self.texts):
            return torch.zeros(self.weights.shape[1])
        fits = (self._means(texts, fitted) * texts.plain).sum(1)
        return fits.nan_to_num(float(fits.nanmean().nan_to_num()))

    def _means(self, texts: Texts, fitted: np.ndarray) -> Tensor:
        """``[K, T]``, with NaN for a class without samples."""
        shares = self.weights_of(fitted).t()
        return shares @ texts.part_of(self.vectors) / (shares @ torch.ones(len(fitted), 1))

    def _likeness(self, vectors: Tensor, fitted: np.ndarray) -> Tensor:
        if not (texts := self.texts):
            return torch.zeros(len(vectors), self.weights.shape[1])
        return texts.part_of(vectors) @ texts.plain.T - self.usual_fits(fitted)

    def learn(self, fitted: np.ndarray) -> Discriminants:
        return Discriminants.fit(self.vectors, self.widths, self.weights_of(fitted))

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
                cosines = learn(fitted).cosines(vectors)
            else:
                photos = 0 * photos
            leads = self.leads(fitted).expand(len(rows), -1)
            names = self.names(vectors), leads, self._likeness(vectors, fitted)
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
        return Labelled(vectors, widths, weights, labels, groups, None)
    totals = classes.bincount(values)
    shares = torch.zeros(len(vectors)).index_add_(0, rows, values / totals[classes].float())
    middle = shares @ vectors[:, -texts.shape[1] :].float() / shares.sum()
    centred = TEXT_SCALE * (texts - texts[classes.unique()].mean(0))
    own = Texts(TEXT_SCALE * texts, centred, middle)
    return Labelled(vectors, widths, weights, labels, groups, own)
