"""Judges each label by classifiers that have not seen its photo, and estimates how many are wrong.

A label is taken to be the true class, or else, at some rate, any other class. That rate and the
weights of the classifiers are those that explain the labels best.

Shapes: N samples, K classes, D numbers in a description, F kinds of evidence.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .discriminant import Discriminants, floored, label_weights, photo_counts, photo_folds
from .exemplars import Exemplars, capped
from .prototypes import NEVER, SCALE
from .trials import Labelled, labelled, roughness

CELLS_AT_ONCE = 2**20
WEIGHED, WEIGHED_CELLS = 5000, 2**21  # samples, and times the classes: enough for a few weights
REGRESSION_WORK, FEWEST_TO_REGRESS = 4e9, 20  # samples times K times D; and samples a class
LEAST_SKILL = 0.25  # of the way from guessing to being always right
LEAST_RATE = 0.01  # so that data which looks clean still has a list
LISTED_FROM = 0.02  # the chance that a label is wrong
# These were chosen on the changed labels of benchmarks/labels/audit.py, with its seeds from 10 on.
PRIOR = 0.5  # how far a class's size counts. In full, most false alarms would be of rare classes
ALLOWANCE = 4.0  # for a class whose few photos tell its looks only roughly
Witness = Callable[[Tensor], Tensor]  # the ``[N, K, F]`` evidence on some rows


class Judgement(NamedTuple):
    suggested: np.ndarray  # [N]: the class that fits best, which may be the given one
    scores: np.ndarray  # [N]: the log-odds that a label is wrong; NaN if no other photo has it
    preferred: np.ndarray  # [K, K]: the share of a row's samples that a column's class fits better
    photos: np.ndarray  # [K]: how many each class is on
    wrong: float  # how many labels are
    recalls: np.ndarray  # of each class that was judged, by its labels

    @property
    def chances(self) -> np.ndarray:
        return torch.from_numpy(self.scores).sigmoid().numpy()

    @property
    def listed(self) -> np.ndarray:
        """The rows that are worth showing, most suspect first."""
        rows = np.argsort(-self.scores, kind="stable")
        return rows[self.chances[rows] >= LISTED_FROM]

    @property
    def skill(self) -> float:
        """0 for guessing, and 1 for agreeing with every label."""
        if (classes := len(self.recalls)) < 2:
            return 1.0
        return float(self.recalls.mean() - 1 / classes) / (1 - 1 / classes)


@torch.no_grad()
def judge(
    descriptions: Tensor,
    widths: Sequence[int],
    labels: np.ndarray,
    photos: np.ndarray,
    classes: int,
    texts: Tensor | None = None,
) -> Judgement:
    """Args:
    widths: Of each network's part in a description.
    photos: Numbers the samples' photos, with one number for a photo and its copies.
    texts: ``[K, T]``, of the classes' names.
    """
    data = labelled(descriptions, widths, label_weights(labels, photos, classes), photos, texts)
    # Shuffled, since a photo of the same scene is a good witness. Unlike Generator, RandomState
    # gives the same draw in every version of numpy.
    folds = photo_folds(labels, np.random.RandomState(0).permutation(photos.max() + 1)[photos])
    # Twice, since a few wrong labels can outnumber a rare class's right ones.
    first = _judged(data, folds, torch.ones(len(labels)), regresses=False)
    if first.skill < LEAST_SKILL:  # it would only confirm its own guesses
        return first
    trust = torch.from_numpy(1 - np.nan_to_num(first.chances)).clamp(min=1e-3)
    # That trust has seen every label, so it would flatter the recalls.
    return _judged(data, folds, trust, regresses=True)._replace(recalls=first.recalls)


def _judged(data: Labelled, folds: np.ndarray, trust: Tensor, regresses: bool) -> Judgement:
    own, classes = torch.from_numpy(data.labels), data.weights.shape[1]
    on_photos = photo_counts(data.labels, data.groups, classes)
    sizes = own.bincount(trust, classes).clamp(min=1).log().float()
    suggested, scores = own.clone(), torch.full((len(own),), torch.nan)
    wins, wrong = torch.zeros(classes, classes), 0.0
    if witnesses := list(_witnesses(data, folds, trust, regresses)):
        weights, rate = _weighed(witnesses, own, sizes)
        any_other = np.log(max(rate, LEAST_RATE) / (1 - rate) / max((on_photos > 0).sum() - 1, 1))
        allowed = ALLOWANCE * roughness(torch.from_numpy(on_photos).float())
    for held, known, witness in witnesses:
        for rows in held.split(max(1, CELLS_AT_ONCE // classes)):
            logits, given = (witness(rows) @ weights).masked_fill(~known, NEVER), own[rows]
            wins.index_add_(0, given, (logits > logits.gather(1, given[:, None])).float())
            wrong += float((any_other + _odds_against(logits + sizes, given)).sigmoid().sum())
            is_doubted = logits.argmax(1) != given  # as if all classes were equally common
            logits += PRIOR * sizes
            rivals = logits.scatter(1, given[:, None], -torch.inf).argmax(1)
            suggested[rows] = torch.where(is_doubted, rivals, given)
            scores[rows] = any_other + _odds_against(logits, given) - allowed[given]
    scores = torch.where(suggested == own, scores.clamp(max=_log_odds(LISTED_FROM) - 0.01), scores)
    judged = own[scores.isfinite()].bincount(minlength=classes)
    recalls = own[scores.isfinite() & (suggested == own)].bincount(minlength=classes) / judged
    preferred = (wins / judged.clamp(min=1)[:, None]).numpy()
    return Judgement(
        suggested.numpy(), scores.numpy(), preferred, on_photos, wrong, recalls[judged > 0].numpy()
    )


def _log_odds(chance: float) -> float:
    return float(np.log(chance / (1 - chance)))


def _odds_against(logits: Tensor, labels: Tensor) -> Tensor:
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    return others - logits.gather(1, labels[:, None])[:, 0]


def _witnesses(
    data: Labelled, folds: np.ndarray, trust: Tensor, regresses: bool
) -> Iterator[tuple[Tensor, Tensor, Witness]]:
    """For each fold: the rows that it can judge, the ``[K]`` classes that it knows, and its own."""
    own, groups = torch.from_numpy(data.labels), torch.from_numpy(data.groups)
    believed, classes = np.flatnonzero((trust > 0.5).numpy()), data.weights.shape[1]
    exemplars = Exemplars(data.vectors, data.labels, data.groups, classes, believed)
    for fold in np.unique(folds):
        photos, values = data.photos(folds != fold), data.weights.values() * trust
        values = values * torch.from_numpy(folds != fold)
        rows = torch.from_numpy(np.flatnonzero(folds == fold))
        if (photos > 0).sum() < 2 or not len(rows := rows[photos[own[rows]] > 0]):
            continue
        places = data.weights.indices()[:, values > 0]
        weights = torch.sparse_coo_tensor(
            places, values[values > 0], data.weights.shape, check_invariants=True
        )
        model = Discriminants.fit(data.vectors, data.widths, weights.coalesce())
        regression = _regression(data, values) if regresses else None

        def witness(rows: Tensor, model=model, regression=regression, photos=photos) -> Tensor:  # type: ignore[no-untyped-def]
            vectors = data.vectors[rows].float()
            more = [SCALE * exemplars.cosines(vectors, groups[rows])]
            more += [regression(vectors)] if regression else []
            more += [data.names(vectors), SCALE * roughness(photos).expand(len(rows), -1)]
            return torch.cat([SCALE * model.cosines(vectors), torch.stack(more, 2)], 2)

        yield rows, photos > 0, witness


def _regression(data: Labelled, weights: Tensor) -> Callable[[Tensor], Tensor] | None:
    """Logistic, without a prior. With many samples it draws finer borders than the means do."""
    classes = data.weights.shape[1]
    if (
        most := int(REGRESSION_WORK / classes / data.vectors.shape[1])
    ) < FEWEST_TO_REGRESS * classes:
        return None
    rows = weights.nonzero()[:, 0]
    if len(rows) > most:
        kept = capped(data.labels[rows.numpy()], data.groups[rows.numpy()], most // classes)
        rows = rows[torch.from_numpy(kept)]
    vectors, labels, weights = (
        data.vectors[rows].float(),
        torch.from_numpy(data.labels)[rows],
        weights[rows],
    )
    centre, spread = vectors.mean(0), floored(vectors.std(0, correction=0))

    def scaled(own: Tensor) -> Tensor:
        parts = ((own - centre) / spread).split(list(data.widths), 1)
        return torch.cat([F.normalize(part) for part in parts], 1)

    vectors, sizes = scaled(vectors), labels.bincount(weights, classes).clamp(min=0.5).log().float()
    slopes = torch.zeros(vectors.shape[1], classes)

    def loss() -> Tensor:
        each = F.cross_entropy(vectors @ slopes + sizes, labels, reduction="none")
        return (weights @ each + 0.01 * slopes.square().sum()) / weights.sum()

    _minimise(loss, [slopes], 25)
    return lambda own: scaled(own) @ slopes


def _weighed(
    witnesses: list[tuple[Tensor, Tensor, Witness]], labels: Tensor, sizes: Tensor
) -> tuple[Tensor, float]:
    """The ``[F]`` weights of the evidence, and the rate of wrong labels."""
    most = min(WEIGHED, WEIGHED_CELLS // len(sizes)) // len(witnesses)
    generator, parts = torch.Generator().manual_seed(0), []
    for held, known, witness in witnesses:
        rows = held[torch.randperm(len(held), generator=generator)[:most]]
        prior = sizes.masked_fill(~known, NEVER).expand(len(rows), -1)
        parts.append((witness(rows), prior, labels[rows], (known.sum() - 1).expand(len(rows))))
    evidence, prior, given, others = map(torch.cat, zip(*parts, strict=True))
    start = F.pad(torch.full((evidence.shape[2] - 2,), 1.5 / (evidence.shape[2] - 2)), (0, 2))
    start[-2] = 0.1  # of the names
    weights, odds = start.clone(), torch.tensor(-3.0)
    least = F.pad(
        torch.zeros(len(start) - 1), (0, 1), value=-torch.inf
    )  # or chance would look like skill

    def loss() -> Tensor:
        against = _odds_against(evidence @ weights.maximum(least) + prior, given)
        right = F.logsigmoid(-odds) + F.logsigmoid(-against)
        wrong = F.logsigmoid(odds) + F.logsigmoid(against) - others.log()
        # A few samples must neither move the weights far, nor make guessing pass for wrong labels.
        doubt = 2 * (weights - start).square().sum() - 2 * F.logsigmoid(-odds)
        return (doubt - torch.logaddexp(right, wrong).sum()) / len(given)

    _minimise(loss, [weights, odds], 40)
    return weights.maximum(least), min(float(odds.sigmoid()), 0.5)


def _minimise(loss: Callable[[], Tensor], values: list[Tensor], steps: int) -> None:
    for each in values:
        each.requires_grad_()
    optimizer = torch.optim.LBFGS(
        values, max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def step() -> float:
        optimizer.zero_grad()
        (total := loss()).backward()
        return total.item()

    optimizer.step(step)
    for each in values:
        each.requires_grad_(False)
