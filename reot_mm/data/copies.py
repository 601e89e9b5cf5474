"""Finds the images that are copies of each other: identical, mirrored, resized or recompressed.

A perceptual hash and a thumbnail only propose a pair. It counts if the labels agree, and if no
detail differs at a size where a small object shows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import imagehash
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from .decoder import Picture, read_picture
from .image_loading import usable_range

SIDE = 16  # of a thumbnail
ORDERS, NEIGHBOURS = 32, 3  # how often the hashes are sorted, and how far each then looks
PAIRS_AT_ONCE = 4096
FLIPS = ((), (1,), (2,), (1, 2))  # the axes of [N, H, W]
# These were chosen with benchmarks/labels/copies.py.
MOST_BITS = 10  # of 64, in which the hashes of copies differ
LEAST_SPREAD = 3  # grey levels; a flatter image has nothing to be known by
MOST_ERROR = 0.15  # between thumbnails, as a share of their spread
MOST_LEVELS = 10  # at any one place, so that a small object on a shared background counts
BLUR = 600  # over the shorter side: the further levels that resizing moves in a small image
MOST_TINT = 10  # levels, between their mean colours
DETAIL_SIDE = 640  # at most: the longer side at which a pair is confirmed
# For a square of so many of those pixels: the levels by which its mean may differ; and the share
# of the nearby contrast beside that, since resizing and compression move edges.
MOST_GAPS = ((1, 24, 0.5), (4, 12, 0.2), (16, 5, 0.1))
SAME_PLACE = 0.5  # IoU
BITS_SET = np.array([number.bit_count() for number in range(256)], np.uint8)


class Look(NamedTuple):
    """What resizing and compression leave of an image."""

    grey: bytes  # [2 * SIDE, 2 * SIDE]
    colour: Sequence[float]
    size: tuple[int, int]
    source: Any  # its file or its array, to look at again


def look_of(source: Any, picture: Picture | None = None) -> Look:
    """``picture`` is the source, if it has been read already."""
    height, width = (pixels := _pixels(picture or read_picture(source))).shape[:2]
    if min(height, width) < 2 * SIDE:  # OpenCV enlarges by area unevenly, unlike a mirror
        pixels = cv2.resize(pixels, (max(width, 2 * SIDE), max(height, 2 * SIDE)))
    small = cv2.resize(pixels, (2 * SIDE, 2 * SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    means: Any = cv2.mean(small)
    return Look(grey.tobytes(), means[:3], (width, height), source)


def _pixels(picture: Picture) -> np.ndarray:
    return picture.rgb(usable_range(picture))


def copy_groups(
    digests: Sequence[Hashable],
    looks: Sequence[Look | None],
    classes: Sequence[Collection[Hashable]],
    boxes: Callable[[int], np.ndarray] | None = None,
) -> list[int]:
    """For each image, the index of the first one of its group, of which it is itself a copy.

    Images with one digest are copies. Those that look alike need the same labels too: a mirror
    image may be another class, and so may a part with a small flaw.

    Args:
        classes: Of each image; for objects, one for each.
        boxes: Gives an image's ``[N, 4]`` corners in that order, as shares of its sides.
    """
    first: dict[Hashable, int] = {}
    groups = [first.setdefault(digest, index) for index, digest in enumerate(digests)]
    seen = {index: look for index in first.values() if (look := looks[index])}
    indices = np.array(list(seen), int)
    pairs, gaps = alike_pairs(list(seen.values()))
    kinds: dict[Any, int] = {}
    labelled = np.array([kinds.setdefault(tuple(sorted(map(str, x))), len(kinds)) for x in classes])
    pairs = indices[pairs]
    agree = labelled[pairs[:, 0]] == labelled[pairs[:, 1]]
    neighbours = _nearest_links(pairs[agree], gaps[agree], len(digests))

    @lru_cache(8)
    def detail(index: int, size: tuple[int, int]) -> np.ndarray:
        pixels = _pixels(read_picture(seen[index].source))
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    def is_copy(leader: int, other: int) -> bool:
        halves = np.minimum(seen[leader].size, seen[other].size) / 2
        size = tuple(np.ceil(halves * min(1, DETAIL_SIDE / halves.max())).astype(int).tolist())
        for axes in _flips(seen[leader], seen[other]):
            placed = not boxes or _same_places(classes, boxes, leader, other, axes)
            if placed and _same_details(detail(leader, size), np.flip(detail(other, size), axes)):
                return True
        return False

    leaders: dict[int, int] = {}
    for leader in (index for index in sorted(neighbours) if index not in leaders):
        leaders[leader], members = leader, [leader]
        for member in members:  # which grow, each compared with the leader and not with a member
            for other in neighbours[member]:
                if other not in leaders and is_copy(leader, other):
                    leaders[other] = leader
                    members.append(other)
    return [leaders.get(index, index) for index in groups]


def joined_groups(first: Sequence[Hashable], second: Sequence[Hashable | None]) -> list[int]:
    """For each image, the index of the first that either grouping links it with."""
    known: dict[Any, int] = {}
    pairs = [
        (known.setdefault((kind, key), index), index)
        for kind, keys in enumerate((first, second))
        for index, key in enumerate(keys)
        if key is not None
    ]
    if not pairs:
        return []
    links = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), (len(first),) * 2)
    groups = connected_components(links, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups].tolist()


def _nearest_links(pairs: np.ndarray, gaps: np.ndarray, count: int) -> dict[int, list[int]]:
    """Fewer links than images, so that a fixed camera's frames cost no more than others."""
    neighbours = defaultdict(list)
    if len(pairs):
        tree = minimum_spanning_tree(
            coo_array((gaps + 1, tuple(pairs.T.astype("i"))), (count, count))
        )
        for left, right in np.transpose(tree.nonzero()).tolist():
            neighbours[left].append(right)
            neighbours[right].append(left)
    return neighbours


def _flips(first: Look, second: Look) -> list[tuple[int, ...]]:
    """The axes along which the second may be mirrored. A symmetric picture allows several."""
    own, other = (np.frombuffer(x.grey, np.uint8).reshape(2 * SIDE, -1) for x in (first, second))
    flips = [tuple(axis - 1 for axis in axes) for axes in FLIPS]
    gaps = [np.abs(own.astype(int) - np.flip(other, axes)).mean() for axes in flips]
    return [axes for axes, gap in zip(flips, gaps, strict=True) if gap <= 2 * min(gaps) + 1]


def _same_places(
    classes: Sequence[Collection[Hashable]],
    boxes: Callable[[int], np.ndarray],
    first: int,
    second: int,
    axes: tuple[int, ...],
) -> bool:
    own, other = boxes(first)[:, None], boxes(second).copy()
    for sides in ([1, 3] if axis == 0 else [0, 2] for axis in axes):
        other[:, sides] = 1 - other[:, sides[::-1]]
    ends = np.minimum(own[..., 2:], other[:, 2:])
    shared = (ends - np.maximum(own[..., :2], other[:, :2])).clip(0).prod(2)
    areas = sum((x[..., 2:] - x[..., :2]).prod(-1) for x in (own, other))
    alike = np.array(list(classes[first]))[:, None] == np.array(list(classes[second]))
    matches = (shared > SAME_PLACE * (areas - shared)) & alike
    return bool(matches.any(0).all() and matches.any(1).all())


def _same_details(first: np.ndarray, second: np.ndarray) -> bool:
    """Of ``[H, W, 3]``. Colour may differ twice as much, since JPEG keeps less of it."""
    both = [cv2.cvtColor(np.ascontiguousarray(x), cv2.COLOR_RGB2YCrCb) for x in (first, second)]
    gaps = (both[0].astype("f") - both[1]) * np.array([1, 0.5, 0.5], "f")
    gaps -= gaps.mean((0, 1))
    for side, levels, share in MOST_GAPS:
        near = np.ones((side + 2, side + 2), np.uint8)
        # The lesser of the two, so that an object does not excuse itself.
        contrast = np.minimum(*(cv2.morphologyEx(x, cv2.MORPH_GRADIENT, near) for x in both))
        if (np.abs(cv2.blur(gaps, (side, side))) > levels + np.float32(share) * contrast).any():
            return False
    return True


def alike_pairs(looks: Sequence[Look]) -> tuple[np.ndarray, np.ndarray]:
    """``[P, 2]`` indices, and how far their thumbnails differ. It grows as N log N."""
    if not looks:
        return np.zeros((0, 2), int), np.zeros(0)
    pixels, colours, sides, _ = zip(*looks, strict=True)
    large = np.frombuffer(b"".join(pixels), np.uint8).reshape(-1, 2 * SIDE, 2 * SIDE)
    greys = _mean_of([large[:, row::2, column::2] for row in (0, 1) for column in (0, 1)])
    tints, spreads = np.array(colours), greys.std(axis=(1, 2), dtype=np.float32)
    levels = MOST_LEVELS + BLUR / np.min(sides, axis=1)
    # Of equal hashes, those of equal brightness will be neighbours.
    usable = np.flatnonzero(spreads >= LEAST_SPREAD)
    usable = usable[np.argsort(tints[usable].sum(axis=1), kind="stable")]
    pairs = usable[_near_hashes(_hashes(large)[usable])]
    pairs = pairs[np.abs(tints[pairs[:, 0]] - tints[pairs[:, 1]]).max(axis=1) <= MOST_TINT]
    least = np.full(len(pairs), np.inf)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        left, right = pairs[some := slice(start, start + PAIRS_AT_ONCE)].T
        own, other = greys[left].astype(np.float32), greys[right]
        error = MOST_ERROR * np.minimum(spreads[left], spreads[right])
        level = np.maximum(levels[left], levels[right])
        for axes in FLIPS:
            gaps = np.abs(own - np.flip(other, axes)).reshape(len(own), -1)
            squares, largest = (gaps**2).mean(1), gaps.max(1)
            alike = (squares <= error**2) & (largest <= level)
            least[some] = np.minimum(least[some], np.where(alike, largest + squares, np.inf))
    return pairs[np.isfinite(least)], least[np.isfinite(least)]


def _mean_of(four: list[np.ndarray]) -> np.ndarray:
    return (sum(four, np.full(four[0].shape, 2, np.uint16)) // 4).astype(np.uint8)


def _hashes(greys: np.ndarray) -> np.ndarray:
    """``[N, 8]`` bytes. Folded twice like a sheet of paper, an image equals its mirror images."""
    folded = _mean_of([np.flip(greys, axes)[:, :SIDE, :SIDE] for axes in FLIPS])
    images = (Image.frombytes("L", (SIDE, SIDE), each.tobytes()) for each in folded)
    bits = [imagehash.phash(image, highfreq_factor=SIDE // 8).hash for image in images]
    return np.packbits(bits).reshape(-1, 8)


def _near_hashes(hashes: np.ndarray) -> np.ndarray:
    """Sorted by their bits in a random order, near hashes are often neighbours (Charikar 2002)."""
    bits, count, found = np.unpackbits(hashes, axis=1), len(hashes), []
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    random = np.random.RandomState(0)
    for _ in range(ORDERS):
        keys = np.packbits(bits.take(random.permutation(64), axis=1)).view(">u8")
        order = np.argsort(keys.astype(np.uint64), kind="stable")
        ranked = hashes[order]
        for step in range(1, NEIGHBOURS + 1):
            near = BITS_SET[ranked[step:] ^ ranked[:-step]].sum(axis=1) <= MOST_BITS
            left, right = order[:-step][near], order[step:][near]
            found.append(np.minimum(left, right) * count + np.maximum(left, right))
    return np.stack(np.divmod(np.unique(np.concatenate(found)), max(count, 1)), axis=1)
