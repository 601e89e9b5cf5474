"""On synthetic vectors: a class is a point, its samples lie around it, and its name near it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

from reot_mm.core.discriminant import fit_discriminant, label_weights, photo_folds
from reot_mm.core.prototype_fit import fit_prototypes
from reot_mm.core.prototypes import Prototypes
from reot_mm.core.trials import Mix, Trial
from reot_mm.core.unknown import Bar

WIDTH = 48
TAIL = [80] * 8 + [20] * 8 + [3] * 14
RARE = slice(16, 30)


class World:
    def __init__(self, counts=TAIL, noise=2.0):
        self.counts, self.noise, self.points = counts, noise, torch.randn(len(counts), WIDTH)
        named = F.normalize(self.points + 0.8 * torch.randn(self.points.shape))
        # A real model's texts are much alike, and far from its pictures.
        self.texts = F.normalize(0.15 * named + F.normalize(torch.ones(1, WIDTH)))
        self.train = self.drawn(counts)
        self.test = self.drawn([100] * len(counts))

    def drawn(self, counts):
        labels = torch.repeat_interleave(torch.tensor(counts))
        seen = F.normalize(self.points[labels] + self.noise * torch.randn(len(labels), WIDTH))
        return torch.cat([F.normalize(torch.randn(len(labels), 16)), seen], 1), labels

    def fitted(self, texts=None, without=(), **more):
        vectors, labels = (x[~np.isin(self.train[1], without)] for x in self.train)
        prototypes, photos = (
            Prototypes(len(self.counts), [16, WIDTH], WIDTH),
            np.arange(len(labels)),
        )
        weights = label_weights(labels.numpy(), photos, len(self.counts))
        return prototypes, fit_prototypes(prototypes, vectors, weights, photos, texts, **more)

    def familiarity(self, prototypes):
        return prototypes.familiarity(self.test[0], prototypes.logits(self.test[0]))

    def recalls(self, prototypes):
        right = prototypes.logits(self.test[0]).argmax(1) == self.test[1]
        return right.view(len(self.counts), -1).float().mean(1)


def test_examples_are_discriminant_analysis_without_a_prior(monkeypatch):
    monkeypatch.setattr("reot_mm.core.discriminant.SHRINKAGE", 1e-9)
    labels = torch.tensor([0] * 200 + [1] * 30 + [2] * 5)  # and none of the last class
    points = (torch.randn(4, 6)[labels] + torch.randn(235, 6)) @ torch.randn(6, 6)
    fitted = fit_discriminant(points, label_weights(labels.numpy(), np.arange(235), 4))
    oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(points.double(), labels)
    precision, centre = np.linalg.inv(oracle.covariance_), oracle.means_.mean(0)
    own, means = points.numpy() - centre, oracle.means_ - centre
    lengths = [np.sqrt(np.einsum("ij,jk,ik->i", x, precision, x)) for x in (own, means)]
    cosines = own @ precision @ means.T / np.outer(*lengths)
    assert fitted.cosines(points)[:, :3].numpy() == pytest.approx(cosines, abs=2e-3)


def test_a_soft_label_counts_as_the_sample_once_for_each_class():
    points, shares = torch.randn(40, 6), torch.rand(40, 3).softmax(1)
    apart = torch.cat([shares * torch.eye(3)[label] for label in range(3)])
    soft, hard = (
        fit_discriminant(points.repeat(times, 1), weights.to_sparse())
        for times, weights in ((1, shares), (3, apart))
    )
    torch.testing.assert_close(soft.cosines(points), hard.cosines(points), atol=1e-4, rtol=0)


def test_names_raise_the_rare_classes_accuracy_and_the_fit_knows_it():
    world = World()
    (plain, _), (named, fit) = world.fitted(), world.fitted(world.texts)
    before, after = world.recalls(plain), world.recalls(named)
    assert after[RARE].mean() > before[RARE].mean() + 0.1 and after.mean() > before.mean()
    assert fit.uses_names and fit.by_both > fit.by_examples + 0.03
    assert fit.by_both == pytest.approx(after.mean().item(), abs=0.1)
    assert fit.network_weights[0] < 0.2  # that network sees only noise


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["shuffled", "noise", "equal"])
def test_wrong_names_do_no_harm(kind, seed):
    torch.manual_seed(seed)
    world = World()
    texts = dict(
        shuffled=world.texts[torch.randperm(30)],
        noise=F.normalize(torch.randn(30, WIDTH)),
        equal=world.texts[[0] * 30],
    )[kind]
    plain, named = (world.recalls(world.fitted(x)[0]).mean() for x in (None, texts))
    assert named > plain - 0.005


def test_classes_with_codes_for_names_do_not_lose_to_the_well_named():
    world, coded = World([8] * 40), slice(0, None, 4)
    world.texts[coded] = F.normalize(
        0.15 * F.normalize(torch.randn(10, WIDTH)) + F.normalize(torch.ones(1, WIDTH))
    )
    (plain, _), (named, fit) = world.fitted(), world.fitted(world.texts)
    before, after = world.recalls(plain), world.recalls(named)
    assert fit.uses_names and after.mean() > before.mean()
    assert after[coded].mean() > before[coded].mean() - 0.05


def test_a_name_alone_adds_a_class_and_a_listed_one_is_never_predicted():
    world = World()
    before = world.recalls(world.fitted(world.texts, without=[0, 1, 2])[0])
    after = world.recalls(world.fitted(world.texts, without=[0, 1, 2], added=[0, 1])[0])
    assert not before[:3].any() and not after[2]
    assert after[:2].mean() > 0.7 * world.recalls(world.fitted(world.texts)[0])[:2].mean()
    assert after[3:].mean() > before[3:].mean() - 0.02


def test_names_help_where_each_class_has_one_photo():
    world = World([1] * 30)
    (plain, _), (named, fit) = world.fitted(), world.fitted(world.texts)
    assert world.recalls(named).mean() > world.recalls(plain).mean() + 0.1
    assert fit.by_examples is fit.unknown_auroc is None and not named.tells_unknown


def test_unknown_keeps_rare_classes_too_and_its_estimate_holds():
    world, unseen = World([80] * 10 + TAIL, noise=0.9), list(range(10))
    prototypes, fit = world.fitted(world.texts, without=unseen)
    familiarity = world.familiarity(prototypes)
    flagged = (familiarity < 0).view(40, -1).float().mean(1)
    assert flagged[10:].mean() < 0.06 and flagged[26:].mean() < 0.08 and flagged[:10].mean() > 0.7
    auroc = roc_auc_score(world.test[1] >= 10, familiarity)
    assert fit.unknown_auroc == pytest.approx(auroc, abs=0.04)


def test_a_good_name_alone_is_not_judged_as_leniently_as_a_few_photos():
    world = World([8] * 10 + [30, 20, 8, 5, 3, 3], noise=0.4)
    prototypes, _ = world.fitted(world.texts, without=range(10), added=[7, 8, 9])
    familiarity = world.familiarity(prototypes)
    flagged = (familiarity < 0).view(16, -1).float().mean(1)
    assert flagged[:7].mean() > 0.8 and flagged[7:10].mean() < 0.05


def test_the_names_likeness_does_not_turn_against_a_class_whose_name_is_a_code(monkeypatch):
    world, flagged = World([40] * 40, noise=1.0), []
    world.texts = F.normalize(world.points)
    world.texts[0] = F.normalize(torch.randn(WIDTH), dim=0)
    for weight in (0.0, 2.0):
        monkeypatch.setattr("reot_mm.core.unknown.LIKENESS_WEIGHTS", [weight])
        prototypes, _ = world.fitted(world.texts, without=range(30, 40))
        flagged.append((world.familiarity(prototypes) < 0).view(40, -1).float().mean(1))
    before, after = flagged
    assert prototypes.likeness.any() and after[:30].mean() < 0.07 and after[0] <= before[0]


def test_the_names_likeness_counts_only_where_it_tells_unseen_classes():
    labels, photos = torch.arange(400) % 4, torch.tensor([9.0, 9, 0, 0]).expand(400, -1)
    is_own, none = F.one_hot(labels).float(), torch.zeros(400, 4)
    cosines, mix = (is_own + torch.randn(400, 4))[..., None] / 15, Mix(torch.ones(1))
    for likeness, is_used in ((is_own, True), (9 * torch.randn(400, 4), False)):
        trial = Trial(labels, torch.ones(400), cosines, none, none, likeness, photos)
        bar = Bar.best(trial.where(labels < 2), trial, mix)
        assert (bar.of_likeness > 0) == is_used


def test_a_mix_is_used_as_it_was_fitted():
    names, leads, likeness = torch.randn(3, 9, 4)
    cosines, photos, weights = torch.randn(9, 4, 2), torch.randint(1, 50, (9, 4)), torch.randn(6)
    trial = Trial(torch.zeros(9), torch.ones(9), cosines, names, leads, likeness, photos.float())
    used = trial.logits(Mix(weights[:2], *weights[2:].tolist()))
    assert torch.allclose(used, trial.evidence() @ weights, atol=1e-4)


def test_the_estimate_counts_each_class_equally():
    labels, logits = torch.tensor([0] * 50 + [1] * 3 + [2] * 40 + [3] * 2), torch.randn(95).round()
    photos = torch.tensor([1.0, 1, 0, 0]).expand(95, -1)
    cosines, none = logits[:, None, None].expand(-1, 4, 1), torch.zeros(95, 4)
    trial = Trial(labels, torch.ones(95), cosines, none, none, none, photos)
    auroc, found = Bar(0.0, 0.0, 0.0).scores(trial, Mix(torch.ones(1)))
    weights = 1 / labels.bincount()[labels]
    assert auroc == pytest.approx(roc_auc_score(labels < 2, logits, sample_weight=weights))
    assert found == pytest.approx(
        np.mean([(logits[labels == x] < 0).float().mean() for x in (2, 3)])
    )


def test_the_estimate_tells_when_unknown_fails():
    _, fit = World(noise=8).fitted()
    assert fit.unknown_auroc < 0.6 and fit.unknown_found < 0.15


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), min_size=1, max_size=12))
def test_any_few_samples_give_finite_logits(samples):
    labels, photos = np.array(samples).T
    vectors, texts = F.normalize(torch.randn(len(labels), 8)), F.normalize(torch.randn(5, 4))
    prototypes = Prototypes(5, [4, 4], 4)
    fit_prototypes(prototypes, vectors, label_weights(labels, photos, 5), photos, texts, [4])
    logits = prototypes.logits(torch.randn(9, 8))
    assert logits.isfinite().all() and set(logits.argmax(1).tolist()) <= {*labels, 4}


def test_a_photo_stays_in_one_fold_and_neighbours_share_one():
    labels, photos = np.array([0] * 20 + [1] * 2), np.array([*range(20), 0, 19])
    folds = photo_folds(labels, photos)
    assert folds[0] == folds[20] != folds[21] == folds[19]
    assert np.count_nonzero(np.diff(folds[1:19])) == 4


def test_a_newer_format_is_refused():
    weights = Prototypes(2, [4]).state_dict() | dict(format=torch.tensor(3))
    with pytest.raises(RuntimeError, match="format 3"):
        Prototypes(2, [4]).load_state_dict(weights)
