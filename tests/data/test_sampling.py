import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reot_mm import ClassBalancedSampler, LongTailedSubset, StratifiedPart
from reot_mm.data.subsets import long_tailed_indices
from tests.runtime.toy import ToyDataset, toy_runner


def counts_of(dataset):
    return np.bincount([dataset[index]["labels"] for index in range(len(dataset))]).tolist()


@pytest.mark.parametrize(
    ("classes", "sizes"), [(10, (11203, 12406, 20431)), (100, (9502, 10847, 19573))]
)
def test_the_standard_cifar_lt_sizes(classes, sizes):
    labels = np.arange(50_000) % classes
    assert (
        tuple(len(long_tailed_indices(labels, classes, each)) for each in (200, 100, 10)) == sizes
    )


@given(st.lists(st.integers(10, 90), min_size=2, max_size=6), st.floats(1, 10), st.booleans())
def test_any_source_gives_a_sorted_tail_without_duplicates(available, imbalance, reverse):
    labels = np.repeat(range(len(available)), available)
    kept = long_tailed_indices(labels, len(available), imbalance, reverse=reverse)
    counts = np.bincount(labels[kept]).tolist()
    assert len(set(kept)) == len(kept)
    assert counts == sorted(counts, reverse=not reverse)
    assert min(counts) == int(max(counts) / imbalance + 1e-9)


def test_long_tailed_uniform_and_reversed_subsets():
    source = ToyDataset([0, 1, 2] * 16 + [0] * 4)
    assert counts_of(LongTailedSubset(source, 4)) == [20, 10, 5]
    assert counts_of(LongTailedSubset(source, 1)) == [16, 16, 16]
    assert counts_of(LongTailedSubset(source, 4, reverse=True, max_count=8)) == [2, 4, 8]
    draws = [LongTailedSubset(source, 4, seed=seed).indices for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(imbalance=0.01), "imbalance must be a number of at least 1"),
        (dict(imbalance=100), "leaves the rarest class empty"),
        (dict(imbalance=2, max_count=50), "Class 0 has 8 samples"),
    ],
)
def test_impossible_subsets_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        LongTailedSubset(ToyDataset(), **settings)


def test_parts_are_disjoint_whole_and_alike():
    halves = [StratifiedPart(ToyDataset([0] * 10 + [1] * 4 + [2] * 2), part) for part in (0, 1)]
    assert sorted(halves[0].indices + halves[1].indices) == list(range(16))
    assert counts_of(halves[0]) == counts_of(halves[1]) == [5, 2, 1]


def test_the_hook_counts_the_subset_and_not_its_source(tmp_path):
    subset = LongTailedSubset(ToyDataset([0, 1, 2] * 8), 4)
    assert toy_runner(tmp_path, dataset=subset).train().loss_module.class_counts == [8, 4, 2]


@pytest.mark.parametrize("power", [0, 0.5])
def test_sampler_draws_the_mix_that_it_tells(power):
    labels = np.repeat([0, 1, 3], [8100, 900, 100])
    sampler = ClassBalancedSampler(ToyDataset(labels.tolist(), "abcd"), power, seed=0)
    told = sampler.drawn_class_counts([8100, 900, 0, 100])
    assert told == pytest.approx([6300, 2100, 0, 700] if power else [9100 / 3] * 2 + [0, 9100 / 3])
    assert np.bincount(labels[list(sampler)]) == pytest.approx(told, rel=0.1)


def test_ranks_share_one_draw_that_changes_each_epoch(monkeypatch):
    def draw(rank, ranks, epoch):
        monkeypatch.setattr("mmengine.dataset.sampler.get_dist_info", lambda: (rank, ranks))
        sampler = ClassBalancedSampler(ToyDataset(), seed=1)
        sampler.set_epoch(epoch)
        assert len(sampler) == 12 // ranks
        return list(sampler)

    whole = draw(0, 1, epoch=0)
    assert [draw(rank, 2, epoch=0) for rank in (0, 1)] == [whole[::2], whole[1::2]]
    assert draw(0, 1, epoch=1) != whole


def test_the_prior_is_uniform_under_balanced_sampling(tmp_path):
    model = toy_runner(tmp_path, loader=dict(sampler=dict(type="ClassBalancedSampler"))).train()
    assert model.loss_module.class_counts == [4, 4, 4]
