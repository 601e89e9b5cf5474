"""Finds the images that are copies of each other: identical, mirrored, resized or recompressed.

A perceptual hash proposes pairs, and their thumbnails decide.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import cv2
import imagehash
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE = 16  # of a thumbnail
ORDERS, NEIGHBOURS = 32, 3  # how often the hashes are sorted, and how far each then looks
PAIRS_AT_ONCE = 4096
FLIPS = ((), (1,), (2,), (1, 2))  # the axes of [N, H, W]
# These were chosen with benchmarks/copies.py.
MOST_BITS = 10  # of 64, in which the hashes of copies differ
LEAST_SPREAD = 3  # grey levels; a flatter image has nothing to be known by
MOST_ERROR = 0.15  # between thumbnails, as a share of their spread
MOST_LEVELS = 10  # at any one place, so that a small object on a shared background counts
BLUR = 600  # over the shorter side: the further levels that resizing moves in a small image
MOST_TINT = 10  # levels, between their mean colours
BITS_SET = np.array([number.bit_count() for number in range(256)], np.uint8)


class Look(NamedTuple):
    """What resizing and compression leave of an image."""

    grey: bytes  # [2 * SIDE, 2 * SIDE]
    colour: Sequence[float]
    shorter_side: int


def look_of(pixels: np.ndarray) -> Look:
    """Of ``[H, W, 3]`` bytes."""
    height, width = pixels.shape[:2]
    if min(height, width) < 2 * SIDE:  # OpenCV enlarges by area unevenly, unlike a mirror
        pixels = cv2.resize(pixels, (max(width, 2 * SIDE), max(height, 2 * SIDE)))
    small = cv2.resize(pixels, (2 * SIDE, 2 * SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    means: Any = cv2.mean(small)
    return Look(grey.tobytes(), means[:3], min(height, width))


def copy_groups(
    digests: Sequence[Hashable],
    looks: Sequence[Look | None],
    classes: Sequence[Collection[Hashable]],
) -> list[int]:
    """For each image, the index of the first one of its group.

    Images with one digest are copies. Those that look alike are if they share a class or have none:
    a mirror image may be another class, and so may a part with a small flaw.
    """
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(digest, index), index) for index, digest in enumerate(digests)]
    seen = {index: look for index in first.values() if (look := looks[index])}
    indices = list(seen)
    for left, right in alike_pairs(list(seen.values())).tolist():
        own, other = classes[indices[left]], classes[indices[right]]
        if not (own or other) or not set(own).isdisjoint(other):
            pairs.append((indices[left], indices[right]))
    if not pairs:
        return []
    links = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), (len(digests),) * 2)
    groups = connected_components(links, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups].tolist()


def alike_pairs(looks: Sequence[Look]) -> np.ndarray:
    """``[P, 2]`` indices. The work grows as N log N, however alike the images are."""
    if not looks:
        return np.zeros((0, 2), int)
    pixels, colours, sides = zip(*looks, strict=True)
    large = np.frombuffer(b"".join(pixels), np.uint8).reshape(-1, 2 * SIDE, 2 * SIDE)
    greys = _mean_of([large[:, row::2, column::2] for row in (0, 1) for column in (0, 1)])
    tints, spreads = np.array(colours), greys.std(axis=(1, 2), dtype=np.float32)
    levels = MOST_LEVELS + BLUR / np.array(sides)
    # Of equal hashes, those of equal brightness will be neighbours.
    usable = np.flatnonzero(spreads >= LEAST_SPREAD)
    usable = usable[np.argsort(tints[usable].sum(axis=1), kind="stable")]
    pairs = usable[_near_hashes(_hashes(large)[usable])]
    pairs = pairs[np.abs(tints[pairs[:, 0]] - tints[pairs[:, 1]]).max(axis=1) <= MOST_TINT]
    alike = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), PAIRS_AT_ONCE):
        left, right = pairs[some := slice(start, start + PAIRS_AT_ONCE)].T
        own, other = greys[left].astype(np.float32), greys[right]
        error = MOST_ERROR * np.minimum(spreads[left], spreads[right])
        level = np.maximum(levels[left], levels[right])
        for axes in FLIPS:
            gaps = np.abs(own - np.flip(other, axes)).reshape(len(own), -1)
            alike[some] |= ((gaps**2).mean(1) <= error**2) & (gaps.max(1) <= level)
    return pairs[alike]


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
