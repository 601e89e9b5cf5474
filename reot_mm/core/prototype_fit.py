"""Fits prototypes, and weighs their kinds of evidence on photos that they have not seen.

Shapes: N samples, K classes, B networks, T numbers in a text vector, F kinds of evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.stats import rankdata
from torch import Tensor

from .discriminant import FOLDS, Discriminants, only_rows, photo_counts, photo_folds
from .exemplars import capped
from .prototypes import NEVER, SCALE, Prototypes

KEPT = 0.95  # of the known samples, by `unknown`
JUDGED = 5000  # samples are enough to fit a few weights
TEXT_SCALE = 100.0  # of the texts' cosines, so that their weight is about 1
DOUBT = 0.5  # the deviation of a weight around its start, before any photo is seen
CLEAR_GAIN = 3.0  # in log-likelihood: less can be luck
UNCHECKED_NAME = 0.8, 0.0  # a lone name's weight and offset, where the others' mean nothing


@dataclass(frozen=True)
class Fit:
    """What held-out photos have shown. Accuracies are means over the classes, or None.

    Attributes:
        network_weights: Of each network's examples, as shares.
        unknown_auroc: How well ``unknown`` told left-out classes from known ones; 0.5 is chance.
        unknown_found: The share of those classes' samples that it flagged.
    """

    network_weights: list[float]
    uses_names: bool
    by_examples: float | None
    by_names: float | None
    by_both: float | None
    unknown_auroc: float | None
    unknown_found: float | None


class _Trial(NamedTuple):
    """Samples as they looked to discriminants that had not seen them."""

    labels: Tensor  # [N]
    weights: Tensor  # [N]
    cosines: Tensor  # [N, K, B]
    names: Tensor  # [N, K]: how well each class's name fits
    photos: Tensor  # [N, K]: how many each class had in that fit

    def where(self, kept: Tensor) -> "_Trial":
        return _Trial(*(each[kept] for each in self))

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
        rough = _roughness(self.photos)
        more = torch.stack([rough, self.names, rough * self.names], 2)
        return torch.cat([SCALE * self.cosines, more], 2)

    def logits(self, weights: Tensor) -> Tensor:
        return (self.evidence() @ weights).masked_fill(self.photos == 0, NEVER)

    def accuracy(self, logits: Tensor) -> float | None:
        right, fair = logits.argmax(1) == self.labels, self.fair_weights
        return float(fair[right].sum() / fair.sum()) if len(right) else None


def _roughness(photos: Tensor) -> Tensor:
    return photos.clamp(min=1) ** -0.5


class _Data(NamedTuple):
    vectors: Tensor
    widths: Sequence[int]
    weights: Tensor
    labels: np.ndarray
    groups: np.ndarray
    texts: Tensor | None  # [K, T], around their mean
    middle: Tensor | None  # [T]: the classes' mean picture, which some names fit better than others

    def photos(self, fitted: np.ndarray) -> Tensor:
        counts = photo_counts(self.labels[fitted], self.groups[fitted], self.weights.shape[1])
        return torch.from_numpy(counts).float()

    def trial(self, splits: list[tuple[np.ndarray, np.ndarray]]) -> _Trial:
        """Each split is the samples to fit to and those to judge, as ``[N]`` booleans."""
        (classes, blocks), parts = (self.weights.shape[1], len(self.widths)), []
        sums = self.weights @ torch.ones(classes, 1)
        for fitted, judged in splits:
            rows, photos = torch.from_numpy(np.flatnonzero(judged)), self.photos(fitted)
            vectors, cosines = self.vectors[rows].float(), torch.zeros(len(rows), classes, blocks)
            if len(rows) and (photos > 0).sum() > 1:
                own = only_rows(self.weights, torch.from_numpy(fitted))
                cosines = Discriminants.fit(self.vectors, self.widths, own).cosines(vectors)
            else:
                photos = 0 * photos
            names = torch.zeros(len(rows), classes)
            if self.texts is not None and self.middle is not None:
                names = (vectors[:, -len(self.middle) :] - self.middle) @ self.texts.T
            labels = torch.from_numpy(self.labels)[rows]
            parts.append((labels, sums[rows, 0], cosines, names, photos.expand(len(rows), -1)))
        return _Trial(*map(torch.cat, zip(*parts, strict=True)))


@torch.no_grad()
def fit_prototypes(
    prototypes: Prototypes,
    vectors: Tensor,
    weights: Tensor,
    groups: np.ndarray,
    texts: Tensor | None = None,
    added: Sequence[int] = (),
    examples: bool = True,
) -> Fit:
    """Fills ``prototypes``. A class without samples is never predicted, unless it is ``added``.

    Args:
        weights: Sparse ``[N, K]``, as ``label_weights`` gives them.
        groups: ``[N]``: numbers the samples' photos, with one number for a photo and its copies.
        texts: ``[K, T]``, of length 1.
        added: The classes that are to be known by their names alone.
        examples: False knows every class by its name alone.
    """
    data = _data(vectors, prototypes.widths, weights, groups, texts)
    photos = data.photos(np.ones(len(vectors), bool))
    held, left_out = _trials(data, photos > 0)
    known = held.where(held.had_examples)

    absent = NEVER * (photos == 0)
    (alone,), gain = _fitted(held, held.names[..., None], absent, [0.0], doubt=2 * DOUBT)
    uses_names = texts is not None and gain > CLEAR_GAIN
    plain, mix = (_mix(known, None),) * 2
    if uses_names:
        mix = _mix(known, float(alone))
    if not examples:
        mix = F.pad(alone[None], (len(mix) - 2, 1))
    lone_name = _lone_name(left_out, mix) if uses_names else torch.tensor(UNCHECKED_NAME)
    bar, slope = _bar(known, mix)

    fitted = Discriminants.fit(vectors, prototypes.widths, weights).parts
    (*of_networks, of_rough, of_name, of_rough_name), rough = mix, _roughness(photos)
    name_weights, offsets = of_name + of_rough_name * rough, of_rough * rough + absent
    by_name = [label for label in added if not photos[label]]
    name_weights[by_name], offsets[by_name] = lone_name if examples else (alone, 0.0)
    bars = bar + slope * rough
    if uses_names and examples:
        bars[by_name] = bars[by_name].clamp(min=_lone_bar(left_out, lone_name))
    state = {
        "centre": torch.cat([each.centre for each in fitted]),
        "whitening": torch.block_diag(*(each.whitening for each in fitted)),
        "directions": torch.cat(
            [weight * each.directions for weight, each in zip(of_networks, fitted, strict=True)], 1
        ),
        "counts": torch.zeros_like(photos).index_add_(0, weights.indices()[1], weights.values()),
        "bars": bars,
        "texts": 0 * prototypes.texts,
    }
    if data.texts is not None:
        state["texts"] = name_weights[:, None] * data.texts
        offsets = offsets - state["texts"] @ data.middle
    for name, values in (state | {"offsets": offsets, "format": torch.tensor(2)}).items():
        getattr(prototypes, name).copy_(values)

    def familiarity(trial: _Trial) -> Tensor:
        return (trial.logits(mix) - slope * _roughness(trial.photos)).amax(1) - bar

    return Fit(
        (mix[:-3] / mix[:-3].sum().clamp(min=1e-6)).tolist(),
        uses_names,
        known.accuracy(known.logits(plain)),
        None if texts is None else held.accuracy(held.names + absent),
        known.accuracy(known.logits(mix)),
        *_unknown_scores(familiarity(left_out), left_out.had_examples),
    )


def _data(
    vectors: Tensor,
    widths: Sequence[int],
    weights: Tensor,
    groups: np.ndarray,
    texts: Tensor | None,
) -> _Data:
    (rows, classes), values = weights.indices(), weights.values()
    labels, order = np.zeros(len(vectors), int), values.argsort(stable=True)
    labels[rows[order]] = classes[order]  # the last one written, and so the heaviest, stays
    if texts is None:
        return _Data(vectors, widths, weights, labels, groups, None, None)
    totals = classes.bincount(values)
    shares = torch.zeros(len(vectors)).index_add_(0, rows, values / totals[classes].float())
    middle = shares @ vectors[:, -texts.shape[1] :].float() / shares.sum()
    texts = TEXT_SCALE * (texts - texts[classes.unique()].mean(0))
    return _Data(vectors, widths, weights, labels, groups, texts, middle)


def _trials(data: _Data, present: Tensor) -> tuple[_Trial, _Trial]:
    """With a fifth of the photos held out in turn; and with a fifth of the classes left out too."""
    labels, folds = data.labels, photo_folds(data.labels, data.groups)
    judged = np.zeros(len(labels), bool)
    judged[capped(labels, data.groups, max(2, JUDGED // int(present.sum())))] = True
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    turns = np.random.RandomState(0).permutation(np.flatnonzero(present.numpy()))
    held, left_out = [], []
    for fold in range(FOLDS):
        fitted, left = folds != fold, np.isin(labels, turns[fold::FOLDS])
        held.append((fitted, judged & ~fitted))
        left_out.append((fitted & ~left, judged & (~fitted | left) & left.any()))
    second = data.trial(left_out)
    return data.trial(held), second.where(second.photos.any(1))


def _fitted(
    trial: _Trial,
    evidence: Tensor,
    given: Tensor,
    start: Sequence[float],
    signed: Sequence[int] = (),
    doubt: float = DOUBT,
) -> tuple[Tensor, float]:
    """The ``[F]`` weights under which ``given + evidence @ weights`` best explains the labels.

    Only those at the places ``signed`` are offsets, which may be negative, and are less certain.
    Also returns how much the log-likelihood has gained over the ``start``.
    """
    first, fair = torch.tensor(start), trial.fair_weights
    doubts = torch.tensor([10 * doubt if x in signed else doubt for x in range(len(start))])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            own = torch.tensor(weights, dtype=torch.float32, requires_grad=True)
            each = F.cross_entropy(given + evidence @ own, trial.labels, reduction="none")
            total = fair.double() @ each.double() + ((own - first) / doubts).square().sum() / 2
            total.backward()
        return total.item(), np.array(own.grad, float)

    bounds = [(None if place in signed else 0, None) for place in range(len(start))]
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return torch.from_numpy(best.x).float(), loss(np.array(start))[0] - float(best.fun)


def _mix(known: _Trial, names_alone: float | None) -> Tensor:
    """The weights of ``evidence``. ``names_alone`` is what names get without examples."""
    blocks = known.cosines.shape[2]
    start = [1 / blocks] * blocks + [0.0] + ([] if names_alone is None else [names_alone / 4] * 2)
    evidence = known.evidence()[..., : len(start)]
    weights, _ = _fitted(known, evidence, NEVER * (known.photos == 0), start, signed=[blocks])
    return F.pad(weights, (0, blocks + 3 - len(start)))


def _lone_name(left_out: _Trial, mix: Tensor) -> Tensor:
    """The weight and the offset that let a name alone compete fairly with examples."""
    lone = left_out.photos == 0
    lone &= torch.isin(torch.arange(lone.shape[1]), left_out.labels)
    evidence = torch.stack([left_out.names * lone, lone.float()], 2)
    given = left_out.logits(mix).masked_fill(lone, 0)
    return _fitted(_in_proportion(left_out), evidence, given, UNCHECKED_NAME, signed=[1])[0]


def _lone_bar(left_out: _Trial, lone_name: Tensor) -> float:
    """What a class's own pictures reach by its name alone, which is on another scale."""
    if not len((lone := left_out.where(~left_out.had_examples)).labels):
        return NEVER
    own = lone.names.gather(1, lone.labels[:, None])[:, 0]
    return float((lone_name[0] * own + lone_name[1]).quantile(1 - KEPT))


def _in_proportion(left_out: _Trial) -> _Trial:
    """A left-out class was judged on all its photos at once, and a known one on a fifth."""
    return left_out._replace(
        weights=left_out.weights / torch.where(left_out.had_examples, 1, FOLDS)
    )


def _bar(known: _Trial, mix: Tensor) -> tuple[float, float]:
    """The logit below which a sample is unknown, and how it falls with a class's roughness."""
    if not len(known.labels):
        return NEVER, 0.0
    logits, rough, fair = known.logits(mix), _roughness(known.photos), known.fair_weights
    own = rough.gather(1, known.labels[:, None])[:, 0]
    own = own - fair @ own / fair.sum()
    slope = min(0.0, float(fair @ (own * logits.amax(1)) / (fair @ own.square() + 1)))
    best, order = (logits - slope * rough).amax(1).sort()
    # It holds over all samples, and over the classes, so it does not fall on the rare ones.
    shares = (each[order].cumsum(0) / each.sum() for each in (fair, torch.ones_like(fair)))
    lost = min(int((each <= 1 - KEPT).sum()) for each in shares)
    return float(best[max(lost - 1, 0)]), slope


def _unknown_scores(familiarity: Tensor, is_known: Tensor) -> tuple[float | None, float | None]:
    known, unseen = int(is_known.sum()), int((~is_known).sum())
    if not (known and unseen):
        return None, None
    wins = rankdata(familiarity.numpy())[is_known.numpy()].sum() - known * (known + 1) / 2
    return float(wins / known / unseen), float((familiarity[~is_known] < 0).float().mean())
