"""COCO's greedy rule, which gives each detection at most one object, in many settings at once.

A setting is an IoU threshold and a range of sizes. Each is one bit of an integer, so a single pass
over the overlapping pairs serves them all.

Shapes: N detections, G objects, P pairs, A ranges of sizes, T IoU thresholds.
"""

from typing import NamedTuple

import numpy as np


class Pairs(NamedTuple):
    """``[P]`` each: a detection and an object of one image and class, and their IoU."""

    detections: np.ndarray
    objects: np.ndarray
    overlaps: np.ndarray


def assign(
    pairs: Pairs, scores: np.ndarray, counted: np.ndarray, crowds: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """``[2, N, A, T]``: whether a detection gets an object that counts, or one that does not.

    ``counted`` is ``[G, A]``, and ``least`` holds the thresholds. The best detection chooses first,
    and takes a free object that counts before any other. A crowd is never used up.
    """
    shape = counted.shape[1], len(least)
    reached = _as_bits(np.tile(pairs.overlaps[:, None] >= least, shape[0]))
    # An object is offered twice: in the settings where it counts, and then in the others.
    free = _as_bits(np.repeat(np.concatenate([counted, ~counted]), shape[1], axis=1))
    lasting = np.tile(crowds, 2).tolist()
    turns = np.lexsort(
        (-pairs.objects, -pairs.overlaps, pairs.detections, -scores[pairs.detections])
    )
    starts = np.cumsum(np.diff(pairs.detections[turns], prepend=-1) != 0)
    excused, places = np.divmod(np.argsort(np.tile(starts, 2), kind="stable"), max(len(turns), 1))
    turns = turns[places]
    offers = pairs.objects[turns] + excused * len(counted)
    served = [0] * len(scores)
    wins, settings = [], []
    columns = (turns.tolist(), pairs.detections[turns].tolist(), offers.tolist())
    for step, (pair, detection, offer) in enumerate(zip(*columns, strict=True)):
        if won := reached[pair] & free[offer] & ~served[detection]:
            served[detection] |= won
            if not lasting[offer]:
                free[offer] ^= won
            wins.append(step)
            settings.append(won)
    outcomes = np.zeros((2, len(scores), *shape), bool)
    win, size, threshold = np.nonzero(_from_bits(settings, shape))
    steps = np.array(wins, int)[win]
    outcomes[excused[steps], pairs.detections[turns[steps]], size, threshold] = True
    return outcomes


def _as_bits(rows: np.ndarray) -> list[int]:
    packed = np.packbits(rows, axis=1)
    return [int.from_bytes(row, "big") for row in packed.view(f"V{packed.shape[1]}")[:, 0].tolist()]


def _from_bits(values: list[int], shape: tuple[int, int]) -> np.ndarray:
    count = shape[0] * shape[1]
    width = -(-count // 8)
    packed = np.frombuffer(b"".join(each.to_bytes(width, "big") for each in values), np.uint8)
    return np.unpackbits(packed.reshape(-1, width), axis=1, count=count).reshape(-1, *shape)
