"""Decodes an object's mask without an array as large as its photo. Points are x, then y."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import hotcoco
import numpy as np

from .annotation_file import as_rle, whole_polygons


class MaskWindow(NamedTuple):
    corner: np.ndarray
    pixels: np.ndarray  # [H, W], around all of the object

    @classmethod
    def of(cls, mask: Any, photo: Sequence[int]) -> "MaskWindow":
        """Of COCO's polygons or run lengths, in a photo of that width and height."""
        return _of_polygons(mask, photo) if isinstance(mask, list) else _of_runs(mask)

    def seen_in(self, start: Sequence[int], size: Sequence[int]) -> np.ndarray:
        """``[H, W]`` bytes, of the window of that size at ``start``."""
        seen, shift = np.zeros(size[::-1], np.uint8, order="F"), self.corner - start
        (left, top), (x, y) = shift.clip(0), (-shift).clip(0)
        room = seen[top:, left:]
        part = self.pixels[y : y + room.shape[0], x : x + room.shape[1]]
        room[: part.shape[0], : part.shape[1]] = part
        return seen


def _of_polygons(polygons: list[Any], photo: Sequence[int]) -> MaskWindow:
    outlines = [np.reshape(x, (-1, 2)) for x in whole_polygons(polygons)]
    points, last = np.concatenate(outlines), np.subtract(photo, 1)
    corner = points.min(0).clip(0, last).astype(int)
    width, height = (points.max(0) + 1).clip(0, last).astype(int) + 1 - corner
    moved = [(each - corner).astype(float).ravel().tolist() for each in outlines]
    return MaskWindow(corner, hotcoco.mask.decode(as_rle(moved, int(height), int(width))))


def _of_runs(mask: dict[str, Any]) -> MaskWindow:
    (height, width), counts = mask["size"], mask["counts"]
    if not isinstance(counts, list):
        counts = _run_lengths(counts.decode() if isinstance(counts, bytes) else counts)
    starts, lengths = np.cumsum(counts)[:-1:2], np.array(counts[1::2], int)
    places = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    points = np.stack(np.divmod(places[places < height * width], height), axis=1)
    corner = points.min(0, initial=max(width, height))
    pixels = np.zeros((points - corner).max(0, initial=0)[::-1] + 1, np.uint8)
    pixels[tuple((points - corner).T[::-1])] = 1
    return MaskWindow(corner, pixels)


def _run_lengths(text: str) -> list[int]:
    """COCO writes five bits a letter; from the fourth run on, the change from two runs before."""
    runs, value, bits = list[int](), 0, 0
    for letter in (ord(each) - ord("0") for each in text):
        value, bits = value | (letter & 31) << bits, bits + 5
        if letter < 32:  # the last of its number, whose highest bit is the sign
            value -= (letter >= 16) << bits
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs
