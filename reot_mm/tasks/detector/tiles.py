"""Predicting by overlapping tiles. Exports get a copy, so it needs only numpy.

Tiles and boxes are x1, y1, x2 and y2, in the whole photo's pixels.
"""

import math
from collections.abc import Iterator

import numpy as np

OVERLAP = 0.25  # at least, as a share of a tile
AT_BORDER = 0.01  # of a tile: a box that ends so near its border may go on beyond
SAME_PART = 0.5  # IoU


def tiles_of(width: int, height: int, tile: int) -> list[tuple[int, int, int, int]]:
    def spans(side: int) -> list[tuple[int, int]]:
        count = 1 + math.ceil(max(side - tile, 0) / (tile * (1 - OVERLAP)))
        starts = np.linspace(0, max(side - tile, 0), count).round().astype(int).tolist()
        return [(start, min(start + tile, side)) for start in starts]

    return [(x1, y1, x2, y2) for y1, y2 in spans(height) for x1, x2 in spans(width)]


def whole_objects(
    boxes: np.ndarray, scores: np.ndarray, kinds: np.ndarray, tiles: np.ndarray, size: tuple
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each object once: the detections that make it up, of which the first names it; and its box.

    An object that one tile holds whole is taken from there. Any other is joined from its pieces.

    Args:
        kinds: Only detections of one kind can be one object.
        tiles: Of each detection.
        size: The photo's width and height.
    """
    margins = AT_BORDER * np.tile(tiles[:, 2:] - tiles[:, :2], 2) + 1
    is_cut = ((np.abs(boxes - tiles) <= margins) & (tiles != (0, 0, *size))).any(1)
    free = np.ones(len(boxes), bool)
    for best in np.lexsort((-scores, is_cut)).tolist():
        if not free[best]:
            continue
        free[best], pieces = False, [best]
        for piece in pieces:
            others = np.flatnonzero(free & (kinds == kinds[best]) & (tiles != tiles[piece]).any(1))
            same = others[_agreement(boxes[piece], tiles[piece], boxes[others], tiles[others])]
            free[same] = False
            pieces += same.tolist() if is_cut[best] else []
        yield pieces, np.concatenate([boxes[pieces, :2].min(0), boxes[pieces, 2:].max(0)])


def _agreement(
    box: np.ndarray, tile: np.ndarray, boxes: np.ndarray, tiles: np.ndarray
) -> np.ndarray:
    """Whether two boxes are the same within the part of the photo that both tiles show."""
    own, other = _shared(box, tiles), _shared(boxes, tile)
    both = _area(_shared(own, other))
    return both > SAME_PART * (_area(own) + _area(other) - both)


def _shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]])


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)
