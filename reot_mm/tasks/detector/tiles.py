"""Predicting by overlapping tiles. Exports get a copy, so it needs only numpy and Pillow.

A window is the part of a photo that one pass sees: a tile, or a larger part that is shrunk to a
tile's size. Windows and boxes are x1, y1, x2 and y2, in the whole photo's pixels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

OVERLAP = 0.25  # at least, as a share of a window
AT_BORDER = 0.02  # of a window: a box that ends so near its border may go on beyond
SAME_PART = 0.5  # IoU
FINER_SEES = 0.1  # of a shrunken window: an object this short lies whole in one of half its side
ROOM = 1.25  # around an object that gets a window of its own
Window = tuple[int, int, int, int]


class Found(NamedTuple):
    """Detections of several windows."""

    boxes: np.ndarray
    scores: np.ndarray
    kinds: np.ndarray  # only those of one kind can be one object
    windows: np.ndarray


class Patch(NamedTuple):
    """The part of a mask that is not empty."""

    left: int
    top: int
    pixels: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, window: Window, factors: np.ndarray) -> "Patch":
        """Of a mask that covers the window, at a size that ``factors`` enlarge to the window's."""
        rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
        if not len(rows):
            return cls(0, 0, mask[:0, :0].copy())
        inner = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
        x1, y1, x2, y2 = (inner * factors).round().astype(int).tolist()
        pixels = 255 * mask[inner[1] : inner[3], inner[0] : inner[2]].astype(np.uint8)
        size = x2 - x1, y2 - y1
        enlarged = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
        return cls(window[0] + x1, window[1] + y1, np.array(enlarged) > 127)


def joined_mask(patches: Sequence[Patch], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool, order="F")  # as COCO's encoder reads it
    for left, top, pixels in patches:
        mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] |= pixels
    return mask


def tiles_of(width: int, height: int, tile: int) -> list[Window]:
    def spans(side: int) -> list[tuple[int, int]]:
        count = 1 + math.ceil(max(side - tile, 0) / (tile * (1 - OVERLAP)))
        starts = np.linspace(0, max(side - tile, 0), count).round().astype(int).tolist()
        return [(start, min(start + tile, side)) for start in starts]

    return [(x1, y1, x2, y2) for y1, y2 in spans(height) for x1, x2 in spans(width)]


def windows_of(size: tuple, tile: int) -> list[Window]:
    """The tiles, then those of twice their side, and so on up to the whole photo."""
    windows = tiles_of(size[0], size[1], tile)
    return windows + (windows_of(size, 2 * tile) if len(windows) > 1 else [])


def seen_in(pixels: np.ndarray, window: Window, tile: int) -> tuple[np.ndarray, np.ndarray]:
    """Its pixels, and the factors that take a box in those back to the photo's scale."""
    x1, y1, x2, y2 = window
    part, sides = np.ascontiguousarray(pixels[y1:y2, x1:x2]), np.array([x2 - x1, y2 - y1])
    if sides.max() > tile:
        size = (sides * tile / sides.max()).round().clip(min(tile, sides.min(), 16)).astype(int)
        shrunk = Image.fromarray(part.astype(np.uint8)).resize(tuple(size), Image.Resampling.BOX)
        part = np.array(shrunk, pixels.dtype)
    return part, np.tile(sides / part.shape[1::-1], 2).astype("f")


def objects_by_tiles(
    detect: Callable[[Sequence[Window]], Found], size: tuple, tile: int
) -> list[tuple[list[int], np.ndarray]]:
    """Each object once: the detections that make it up, of which the first names it; and its box.

    ``detect`` looks at some more windows, and gives all that it has found so far.
    """
    found = detect(windows := windows_of(size, tile))
    if closer := sorted(set(_own_windows(found, size, tile)) - set(windows)):
        found = detect(closer)
    return list(_whole_objects(found, size, tile))


def _own_windows(found: Found, size: tuple, tile: int) -> Iterator[Window]:
    """Around each object that the tiles have cut, and that one tile could hold."""
    sure = ~_is_cut(found, size) & (_sides(found.windows) <= tile)
    given: np.ndarray = np.zeros((0, 4))
    for pieces, box in _whole_objects(found, size, tile):
        wanted = min(tile, ROOM * _sides(box))
        middle = (box[:2] + box[2:]) / 2
        around = np.concatenate([middle - wanted / 2, middle + wanted / 2]).clip(0, size * 2)
        is_held = ((given[:, :2] <= around[:2]) & (given[:, 2:] >= around[2:])).all(1).any()
        if not (sure[pieces[0]] or is_held or _sides(box) > tile):
            x1, y1 = (
                (middle - tile / 2)
                .clip(0, np.maximum(np.subtract(size, tile), 0))
                .astype(int)
                .tolist()
            )
            yield (window := (x1, y1, min(x1 + tile, size[0]), min(y1 + tile, size[1])))
            given = np.vstack([given, window])


def _whole_objects(found: Found, size: tuple, tile: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """An object is taken from the finest window that holds it whole, or else joined from pieces."""
    boxes, scores, kinds, windows = found
    is_cut, scales = _is_cut(found, size), np.maximum(_sides(windows), tile)
    counts = (scales == tile) | (~is_cut & (_sides(boxes) > FINER_SEES * scales))
    passes = np.unique(windows, axis=0, return_inverse=True)[1].reshape(-1)
    free, order = np.ones(len(boxes), bool), np.lexsort((-scores, scales, is_cut))
    for best in order[counts[order]].tolist():
        if not free[best]:
            continue
        free[best], pieces, asked = False, [best], passes == passes[best]
        for piece in pieces:
            others = np.flatnonzero(free & ~asked & (kinds == kinds[best]))
            fits = _agreement(boxes[piece], windows[piece], boxes[others], windows[others])
            same = others[np.argsort(-fits, kind="stable")[: np.sum(fits > SAME_PART)]]
            # One of each pass: what a pass has told apart stays apart.
            same = same[np.unique(passes[same], return_index=True)[1]]
            free[same], asked = False, asked | np.isin(passes, passes[same])
            pieces += same[counts[same]].tolist() if is_cut[best] else []
        yield pieces, np.concatenate([boxes[pieces, :2].min(0), boxes[pieces, 2:].max(0)])


def _sides(boxes: np.ndarray) -> np.ndarray:
    """The longer ones."""
    return (boxes[..., 2:] - boxes[..., :2]).max(-1)


def _is_cut(found: Found, size: tuple) -> np.ndarray:
    margins = AT_BORDER * _sides(found.windows)[:, None] + 1
    return (
        (np.abs(found.boxes - found.windows) <= margins) & (found.windows != (0, 0, *size))
    ).any(1)


def _agreement(
    box: np.ndarray, window: np.ndarray, boxes: np.ndarray, windows: np.ndarray
) -> np.ndarray:
    """The IoU of two boxes within the part of the photo that both windows show."""
    own, other = _shared(box, windows), _shared(boxes, window)
    both = _area(_shared(own, other))
    return both / (_area(own) + _area(other) - both).clip(1e-6)


def _shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]])


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)
