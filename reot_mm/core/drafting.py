"""Gives unlabelled samples a class, from the classes' names and from any labelled samples.

Shapes: N samples, K classes, D numbers in a description, T of them from a vision-language model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .discriminant import ROWS_AT_ONCE, Discriminants, label_weights, only_rows
from .prototype_fit import fit_prototypes
from .prototypes import SCALE, Prototypes
from .trials import TEXT_SCALE
from .unlabelled import Pool, SoftLabels, by_transport, soft_weights

NO_LABEL = -1
ROUNDS, PARTS = 2, 3
OF_NAMES, OF_LOOKS = 0.6, 0.8  # the weights of the two, once the images have taught their looks
REVIEWED_WEIGHT = 2.0
# A picture is unknown if its best name fits by less than both, in hundredths of a cosine.
LEAST_FIT, OF_THE_BEST_TENTH = 7.0, 0.58


class Drafted(NamedTuple):
    best: np.ndarray  # [N]
    second: np.ndarray
    scores: np.ndarray  # of the best, from 0 to 1
    unknown: np.ndarray
    uses_names: bool


@torch.no_grad()
def draft(
    vectors: Tensor,
    widths: Sequence[int],
    labels: np.ndarray,
    photos: np.ndarray,
    classes: int,
    texts: Tensor | None,
    examples: int = 0,
    soft_labels: SoftLabels = by_transport,
) -> Drafted:
    """Of the samples after the first ``examples``. Those with a label keep it.

    Args:
        labels: ``[N]``, with ``NO_LABEL`` for those that are to be drafted.
        photos: ``[N]``: numbers the samples' photos, with one number for a photo and its copies.
        texts: ``[K, T]``, of length 1.
    """
    is_open, uses_names = labels == NO_LABEL, True
    given, own = np.flatnonzero(~is_open), torch.from_numpy(np.flatnonzero(is_open))
    pool, known = Pool(vectors[own], photos[is_open], soft_labels), vectors[torch.from_numpy(given)]
    if not len(own):
        chances, unknown = torch.zeros(0, classes), torch.zeros(0).bool()
    elif examples or texts is None:
        model = Prototypes(classes, widths, 0 if texts is None else texts.shape[1])
        weights = label_weights(labels[given], photos[given], classes)
        added = () if texts is None else range(classes)
        uses_names = fit_prototypes(
            model, known, weights, photos[given], texts, added, pool=pool
        ).uses_names
        logits = list(map(model.logits, parts := pool.vectors.split(ROWS_AT_ONCE)))
        chances = torch.cat(logits).softmax(1)
        unknown = torch.cat(list(map(model.familiarity, parts, logits))) < 0
    else:
        chances, unknown = _by_names(pool, widths, texts, known, labels[given], photos[given])
    best, second, scores = labels.copy(), np.full(len(labels), NO_LABEL), np.ones(len(labels))
    flags, (values, places) = np.zeros(len(labels), bool), chances.topk(2)
    best[is_open], second[is_open] = places.T.numpy()
    scores[is_open], flags[is_open] = values[:, 0].numpy(), unknown.numpy()
    return Drafted(
        best[examples:], second[examples:], scores[examples:], flags[examples:], uses_names
    )


def _by_names(
    pool: Pool,
    widths: Sequence[int],
    texts: Tensor,
    reviewed: Tensor,
    labels: np.ndarray,
    photos: np.ndarray,
) -> tuple[Tensor, Tensor]:
    """The names label the images, and those teach each other what the classes look like.

    A reviewer has seen the least sure ones, which cannot show how to weigh names against looks.
    """
    classes, even = len(texts), torch.ones(len(texts))
    names, of_reviewed = (
        TEXT_SCALE * x[:, -texts.shape[1] :].float() @ texts.T for x in (pool.vectors, reviewed)
    )
    fits = names.amax(1)
    bar = max(LEAST_FIT, OF_THE_BEST_TENTH * float(np.quantile(fits.numpy(), 0.9)))
    chances, both = pool.soft_labels(names, even), torch.cat([pool.vectors, reviewed])
    sure = label_weights(labels, photos, classes) * REVIEWED_WEIGHT if len(labels) else None
    turns = np.random.RandomState(0).permutation(pool.groups.max() + 1) % PARTS
    parts = torch.from_numpy(turns[pool.groups])
    for _ in range(ROUNDS):
        weights, logits = soft_weights(chances * (fits >= bar)[:, None], pool.groups), names.clone()
        for part in range(PARTS):  # or each image would vouch for its own label
            own = only_rows(weights, parts != part)
            own = (own if sure is None else torch.cat([own, sure])).coalesce()
            seen = torch.zeros(classes).index_add_(0, own.indices()[1], own.values())
            if (seen > 0).sum() < 2:
                continue
            model, trust = Discriminants.fit(both, widths, own), seen / (seen + 1)
            for rows in (parts == part).nonzero()[:, 0].split(ROWS_AT_ONCE):
                looks = OF_LOOKS * SCALE * model.cosines(pool.vectors[rows]).mean(2)
                # For a class with few images, its name stands in for its looks.
                centred = names[rows] - names[rows].mean(1, keepdim=True)
                logits[rows] = (
                    OF_NAMES * centred + trust * looks + (1 - trust) * (1 - OF_NAMES) * centred
                )
        chances = pool.soft_labels(logits, even)
    # A class whose reviewed images do not fit its name is known by their looks alone.
    fitting = (of_reviewed[np.arange(len(labels)), labels] >= bar).numpy()
    is_named = 2 * np.bincount(labels, fitting, classes) >= np.bincount(labels, minlength=classes)
    return chances, (fits < bar) & torch.from_numpy(is_named)[chances.argmax(1)]
