"""Fits prototypes, and weighs their kinds of evidence on photos that they have not seen.

Shapes: N samples, K classes, B networks, T numbers in a text vector, F kinds of evidence.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

from .discriminant import FOLDS, ROWS_AT_ONCE, Discriminants
from .prototypes import NEVER, Prototypes
from .trials import Labelled, Learn, Mix, Trial, labelled
from .unknown import Bar
from .unlabelled import Pool, self_trained

POOL_TRIED = 10_000  # samples are enough to tell whether a pool helps
DOUBT = 0.5  # the deviation of a weight around its start, before any photo is seen
CLEAR_GAIN = 3.0  # in log-likelihood: less can be luck
UNCHECKED_NAME = 0.8, 0.0  # a lone name's weight and offset, where the others' mean nothing


class PoolTrial(NamedTuple):
    """Mean recall on held-out photos, without a pool and with it; None if there are too few."""

    size: int  # its samples, without the unknown ones
    unknown: int
    without: float | None
    with_it: float | None
    is_used: bool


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
    pool: PoolTrial | None = None


@torch.no_grad()
def fit_prototypes(
    prototypes: Prototypes,
    vectors: Tensor,
    weights: Tensor,
    groups: np.ndarray,
    texts: Tensor | None = None,
    added: Sequence[int] = (),
    examples: bool = True,
    pool: Pool | None = None,
) -> Fit:
    """Fills ``prototypes``. A class without samples is never predicted, unless it is ``added``.

    Args:
        weights: Sparse ``[N, K]``, as ``label_weights`` gives them.
        groups: ``[N]``: numbers the samples' photos, with one number for a photo and its copies.
        texts: ``[K, T]``, of length 1.
        added: The classes that are to be known by their names alone.
        examples: False knows every class by its name alone.
        pool: Unlabelled samples. They are learnt from only if that helps on held-out photos.
    """
    data = labelled(vectors, prototypes.widths, weights, groups, texts)
    photos = data.photos(everything := np.ones(len(vectors), bool))
    learn: Learn = data.learn
    held = data.held_out(learn)
    known = held.where(held.had_examples)

    absent = NEVER * (photos == 0)
    (alone,), gain = _fitted(held, held.names[..., None], absent, [0.0], doubt=2 * DOUBT)
    uses_names = texts is not None and gain > CLEAR_GAIN
    plain, mix = (_mix(known, None),) * 2
    if uses_names:
        mix = _mix(known, float(alone))
    if not examples:
        mix = Mix(0 * mix.networks, name=float(alone))
    scores = [known.accuracy(known.logits(each)) for each in (plain, mix)]
    tried, quick = None, learn
    if pool and examples:
        tried, better = _try_pool(data, pool, known, mix, float(alone) if uses_names else None)
        if better:
            learn, quick, known, mix = better
    left_out = data.left_out(quick)
    lone_name = _lone_name(left_out, mix) if uses_names else torch.tensor(UNCHECKED_NAME)
    bar = Bar.best(known, left_out, mix) if uses_names else Bar.fit(known, mix)

    fitted = learn(everything).parts
    name_weights = mix.of_names(photos)
    offsets = mix.offsets(photos, data.leads(everything)) + absent
    by_name = [label for label in added if not photos[label]]
    name_weights[by_name], offsets[by_name] = lone_name if examples else (alone, 0.0)
    bars = bar.of_classes(photos)
    if uses_names and examples:
        bars[by_name] = bars[by_name].clamp(min=bar.for_lone_names(left_out, lone_name))
    state = {
        "centre": torch.cat([each.centre for each in fitted]),
        "whitening": torch.block_diag(*(each.whitening for each in fitted)),
        "directions": torch.cat(
            [weight * each.directions for weight, each in zip(mix.networks, fitted, strict=True)], 1
        ),
        "counts": torch.zeros_like(photos).index_add_(0, weights.indices()[1], weights.values()),
        "bars": bars + bar.of_likeness * data.usual_fits(everything),
    } | dict.fromkeys(("texts", "likeness"), 0 * prototypes.texts)
    if data.texts:
        state["likeness"] = bar.of_likeness * data.texts.plain
        state["texts"] = name_weights[:, None] * data.texts.centred
        offsets = offsets - state["texts"] @ data.texts.middle
    for name, values in (state | {"offsets": offsets, "format": torch.tensor(2)}).items():
        getattr(prototypes, name).copy_(values)
    return Fit(
        (mix.networks / mix.networks.sum().clamp(min=1e-6)).tolist(),
        uses_names,
        scores[0],
        None if texts is None else held.accuracy(held.names + absent),
        scores[1],
        *bar.scores(left_out, mix),
        tried,
    )


def _logits(
    data: Labelled, mix: Mix, fitted: np.ndarray
) -> Callable[[Discriminants, Tensor], Tensor]:
    photos, leads = data.photos(fitted), data.leads(fitted)

    def of(model: Discriminants, vectors: Tensor) -> Tensor:
        names = data.names(vectors) if mix.name or mix.rough_name else torch.zeros(())
        return mix.logits(model.cosines(vectors), names, photos, leads)

    return of


def _try_pool(
    data: Labelled, pool: Pool, known: Trial, mix: Mix, names_alone: float | None
) -> tuple[PoolTrial, tuple[Learn, Learn, Trial, Mix] | None]:
    """If it helps, also how to learn from all of it and from a part; that trial; and its mix."""
    everything = np.ones(len(data.labels), bool)
    # By the logits alone: the likeness gets its weight only once the pool's part is decided.
    model, bars = data.learn(everything), Bar.fit(known, mix).of_classes(data.photos(everything))
    parts = map(partial(_logits(data, mix, everything), model), pool.vectors.split(ROWS_AT_ONCE))
    is_known = torch.cat([(logits >= bars).any(1) for logits in parts]).numpy()
    pool, sizes = pool.take(np.flatnonzero(is_known)), (int(is_known.sum()), int((~is_known).sum()))
    if not (len(known.labels) and sizes[0]):
        return PoolTrial(*sizes, None, None, False), None

    def learner(own: Pool) -> Learn:
        return lambda fitted: self_trained(
            data.vectors, data.widths, data.weights_of(fitted), own, _logits(data, mix, fitted)
        )

    quick = learner(pool.take(np.random.RandomState(0).permutation(sizes[0])[:POOL_TRIED]))
    held = data.held_out(quick)
    trial = held.where(held.had_examples)
    own_mix = _mix(trial, names_alone)
    before, after = known.logits(mix), trial.logits(own_mix)
    scores = known.accuracy(before) or 0, trial.accuracy(after) or 0
    old, new = (F.cross_entropy(each, trial.labels, reduction="none") for each in (before, after))
    gain = float(trial.fair_weights @ (old - new))
    helps = gain > CLEAR_GAIN and scores[1] > scores[0]
    better = (learner(pool), quick, trial, own_mix) if helps else None
    return PoolTrial(*sizes, *scores, helps), better


def _fitted(
    trial: Trial,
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
            (gradient,) = torch.autograd.grad(total, own)
        return total.item(), gradient.double().numpy()

    bounds = [(None if place in signed else 0, None) for place in range(len(start))]
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return torch.from_numpy(best.x).float(), loss(np.array(start))[0] - float(best.fun)


def _mix(known: Trial, names_alone: float | None) -> Mix:
    """``names_alone`` is what names get without examples."""
    blocks = known.cosines.shape[2]
    of_names = [] if names_alone is None else [names_alone / part for part in (4, 4, 8)]
    start = [1 / blocks] * blocks + [0.0, *of_names]
    evidence = known.evidence()[..., : len(start)]
    weights, _ = _fitted(known, evidence, NEVER * (known.photos == 0), start, signed=[blocks])
    return Mix(weights[:blocks], *weights[blocks:].tolist())


def _lone_name(left_out: Trial, mix: Mix) -> Tensor:
    """The weight and the offset that let a name alone compete fairly with examples."""
    lone = left_out.photos == 0
    lone &= torch.isin(torch.arange(lone.shape[1]), left_out.labels)
    evidence = torch.stack([left_out.names * lone, lone.float()], 2)
    given = left_out.logits(mix).masked_fill(lone, 0)
    return _fitted(_in_proportion(left_out), evidence, given, UNCHECKED_NAME, signed=[1])[0]


def _in_proportion(left_out: Trial) -> Trial:
    """A left-out class was judged on all its photos at once, and a known one on a fifth."""
    return left_out._replace(
        weights=left_out.weights / torch.where(left_out.had_examples, 1, FOLDS)
    )
