from hypothesis import given
from hypothesis import strategies as st

from reot_mm.data.holdout import Group, are_held

SIZES = st.lists(st.integers(1, 30), min_size=1, max_size=8)


def groups_of(sizes, prefix=""):
    return [Group(f"{prefix}{k}/{i}", [k]) for k, size in enumerate(sizes) for i in range(size)]


@given(SIZES)
def test_a_class_trains_on_half_of_its_images_and_is_scored_if_it_has_two(sizes):
    held = are_held(groups := groups_of(sizes))
    for k, size in enumerate(sizes):
        own = sum(side for group, side in zip(groups, held, strict=True) if group.classes == [k])
        assert (size > 1) <= own <= size // 2
    renamed = [group._replace(classes=[-group.classes[0]]) for group in reversed(groups)]
    assert are_held(renamed) == held[::-1]


def test_a_fifth_is_held_out_whatever_else_is_there():
    held = are_held(groups := groups_of([3000]))
    assert 0.18 < sum(held) / len(held) < 0.22
    assert are_held(groups[::3] + groups_of([500, 40], "new"))[:1000] == held[::3]


@given(SIZES, SIZES, st.randoms(use_true_random=False))
def test_an_earlier_side_is_kept_in_the_smallest_class_too(sizes, more, random):
    held = are_held(groups := groups_of(sizes))
    known = [x._replace(was_held=side) for x, side in zip(groups, held, strict=True)]
    kept = random.sample(known, len(known) // 2)
    assert are_held(kept + groups_of(more, "new"))[: len(kept)] == [x.was_held for x in kept]


@given(st.lists(st.sets(st.integers(0, 5), max_size=3), max_size=12))
def test_no_class_of_objects_is_lost_to_training(photos):
    held = are_held([Group(str(number), own) for number, own in enumerate(photos)])
    trained = (own for own, side in zip(photos, held, strict=True) if not side)
    assert set().union(*trained) == set().union(*photos)
