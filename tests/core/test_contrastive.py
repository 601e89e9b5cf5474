import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.neighbors import KNeighborsClassifier

from reot_mm.core import contrastive_loss, uniform_targets
from reot_mm.core.contrastive import draw_positives
from reot_mm.core.features import feature_measures, knn_votes
from reot_mm.core.targets import match_targets, moved_centres


@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [0, 0, 0], [0, 0, 1]])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_finite_without_positives_or_negatives_and_exact_under_autocast(labels, dtype):
    points, labels = torch.randn(len(labels), 8).to(dtype).requires_grad_(), torch.tensor(labels)
    same, itself = labels[:, None] == labels, torch.eye(len(labels), dtype=torch.bool)
    with torch.autocast("cpu"):
        losses = contrastive_loss(points, points, same, excluded=itself, temperature=0.01)
    exact = contrastive_loss(*[points.double()] * 2, same, excluded=itself, temperature=0.01)
    torch.testing.assert_close(losses.double(), exact, atol=1e-4, rtol=1e-4)
    assert (losses[same.sum(1) == 1] == 0).all()
    assert torch.autograd.grad(losses.sum(), points)[0].isfinite().all()


def test_draws_are_k_candidates_and_fair():
    candidates = torch.tensor([[1, 0, 1, 1, 1], [0, 0, 0, 1, 0]]).bool().repeat(4000, 1)
    drawn = draw_positives(candidates, 3)
    assert drawn.sum(1).tolist() == [3, 1] * 4000 and not (drawn & ~candidates).any()
    assert drawn[::2].float().mean(0).tolist() == pytest.approx(
        [0.75, 0, 0.75, 0.75, 0.75], abs=0.03
    )


def largest_cosine(targets):
    return float((targets @ targets.T).fill_diagonal_(-1).max())


@given(st.integers(1, 12), st.integers(1, 12))
def test_targets_are_unit_vectors_and_a_simplex_where_one_fits(classes, dim):
    targets = uniform_targets(classes, dim)
    assert targets.shape == (classes, dim)
    torch.testing.assert_close(targets.norm(dim=1), torch.ones(classes))
    if 1 < classes <= dim + 1:
        assert largest_cosine(targets) == pytest.approx(-1 / (classes - 1), abs=1e-6)


@pytest.mark.parametrize(
    ("classes", "dim", "best"),  # a decagon, an octahedron, an icosahedron, a cross-polytope
    [(10, 2, math.cos(math.pi / 5)), (6, 3, 0), (12, 3, 5**-0.5), (16, 8, 0), (100, 3, 0.9329)],
)
def test_targets_reach_the_best_known_packings(classes, dim, best):
    state = torch.get_rng_state()
    assert best - 1e-4 < largest_cosine(uniform_targets(classes, dim)) < best + 0.02
    assert torch.equal(state, torch.get_rng_state())


def test_centres_move_and_the_match_is_the_best_of_all_permutations():
    centres, features = F.normalize(torch.randn(5, 3)), 4 * torch.randn(3, 3)
    moved = moved_centres(centres, features, torch.tensor([1, 4, 1]))
    mean = F.normalize(F.normalize(features[::2]).mean(0), dim=0)
    torch.testing.assert_close(moved[1], F.normalize(0.9 * centres[1] + 0.1 * mean, dim=0))
    assert torch.equal(moved[[0, 2, 3]], centres[[0, 2, 3]])
    targets = uniform_targets(5, 3)
    best = max(itertools.permutations(range(5)), key=lambda p: (moved * targets[list(p)]).sum())
    assert match_targets(moved, targets).tolist() == list(best)


def test_knn_is_sklearns_and_the_nearest_breaks_a_tie():
    references, queries, labels = torch.randn(80, 4), torch.randn(300, 4), torch.randint(2, (80,))
    theirs = KNeighborsClassifier(5, metric="cosine").fit(references, labels).predict(queries)
    assert knn_votes(queries, references, labels, 2, 5).argmax(1).tolist() == theirs.tolist()
    tied = knn_votes(references, references, torch.arange(80), 80, 5)
    assert tied.argmax(1).tolist() == list(range(80))


def test_feature_measures_equal_scipys_distances():
    features, labels = F.normalize(torch.randn(12, 3).double()), torch.tensor([0, 2, 3] * 4)
    tree = torch.rand(4, 4)
    groups = [features[start::3] for start in range(3)]
    centres = F.normalize(torch.stack([group.mean(0) for group in groups]))
    between = cdist(centres, centres)
    nearest = between.argsort()[:, 1]
    assert feature_measures(3 * features, labels, 1, tree) == pytest.approx(
        dict(
            alignment=sum(pdist(group).mean() for group in groups) / 3,
            uniformity=pdist(centres).mean(),
            neighbourhood_uniformity=between[range(3), nearest].mean(),
            reasonability=tree[labels[:3], labels[nearest]].mean().item(),
        )
    )
