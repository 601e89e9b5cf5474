"""On the synthetic vectors of test_prototypes.py."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from reot_mm.core.drafting import NO_LABEL, draft
from reot_mm.core.name_order import NameFits, better_order
from reot_mm.core.unlabelled import Pool
from tests.core.test_prototypes import WIDTH, World

FEW = [20] * 4 + [5] * 8 + [3] * 8


def pool_of(vectors):
    return Pool(vectors, np.arange(len(vectors)))


@pytest.mark.parametrize("mix", [[8 * x for x in FEW], [8 * x for x in FEW[::-1]]])
def test_a_pool_of_any_mix_raises_the_recall(mix):
    world = World(FEW, noise=1.6)
    plain, _ = world.fitted()
    taught, fit = world.fitted(pool=pool_of(world.drawn(mix)[0]))
    assert fit.pool.is_used and fit.pool.with_it > fit.pool.without
    assert world.recalls(taught).mean() > world.recalls(plain).mean() + 0.04
    assert torch.equal(taught.counts, plain.counts)  # the prior stays that of the labels


def test_a_pool_of_other_things_is_unknown_or_not_used():
    world, other = World(FEW, noise=1.0), World(FEW, noise=1.0)
    plain, _ = world.fitted()
    same, fit = world.fitted(pool=pool_of(other.test[0]))
    assert fit.pool.unknown > fit.pool.size and not fit.pool.is_used
    assert all(map(torch.equal, same.state_dict().values(), plain.state_dict().values()))


def test_a_class_that_is_merely_listed_takes_nothing_from_the_pool():
    world = World(FEW, noise=1.6)
    taught, fit = world.fitted(without=[7], pool=pool_of(world.test[0]))
    assert fit.pool.is_used and not taught.predicted[7] and not taught.directions[7].any()


def test_drafts_beat_the_names_alone_and_learn_from_decisions():
    world = World([40] * 12, noise=1.5)
    vectors, true = world.train
    texts = F.normalize(world.points + 1.8 * torch.randn(12, WIDTH))
    texts = F.normalize(0.3 * texts + F.normalize(torch.ones(1, WIDTH)))
    vectors[:, 16:] += 0.1 * F.normalize(torch.ones(1, WIDTH))
    labels, photos, true = np.full(480, NO_LABEL), np.arange(480), true.numpy()
    by_names = ((vectors[:, 16:] @ texts.T).argmax(1).numpy() == true).mean()
    first = draft(vectors, [16, WIDTH], labels, photos, 12, texts)
    reviewed = np.argsort(first.scores)[:100]
    labels[reviewed] = true[reviewed]
    second, rest = draft(vectors, [16, WIDTH], labels, photos, 12, texts), labels == NO_LABEL
    assert (first.best == true).mean() > by_names + 0.02
    assert (second.best == true)[rest].mean() > (first.best == true)[rest].mean() + 0.02
    assert (second.best == true)[reviewed].all() and not second.unknown[reviewed].any()


def fits_of(margin, level=12.0, classes=30):
    noise = np.random.default_rng(0).normal(0, 0.7, (classes, classes))
    return level - margin + margin * np.eye(classes) + noise


@pytest.mark.parametrize(
    "order",
    [np.roll(np.arange(30), 1), np.random.default_rng(0).permutation(30), [1, 0, *range(2, 30)]],
)
def test_the_order_that_fits_is_found(order):
    found = better_order(NameFits(fits_of(5)[order], np.full(30, 9)))
    assert found == {old: new for old, new in enumerate(order) if old != new}


@pytest.mark.parametrize("fits", [fits_of(5), fits_of(1.5), fits_of(0), 3 * fits_of(0, level=1)])
def test_a_right_order_and_names_that_mean_nothing_are_left_alone(fits):
    assert not better_order(NameFits(fits, np.full(30, 9)))
