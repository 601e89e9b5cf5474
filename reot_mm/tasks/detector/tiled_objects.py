"""Joins the detections of a photo's tiles, and keeps their masks small."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData

from .tiles import Found, Window, objects_by_tiles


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
        return cls(window[0] + x1, window[1] + y1, cv2.resize(pixels, (x2 - x1, y2 - y1)) > 127)


class PlacedMasks(Sequence):
    """Stands for ``[N, H, W]`` booleans, and makes each mask only when it is asked for."""

    def __init__(self, patches: list[list[Patch]], shape: tuple[int, ...]) -> None:
        self._patches, self.shape = patches, (len(patches), *shape)

    def __len__(self) -> int:
        return len(self._patches)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer):
            rows = np.arange(len(self))[index]
            return PlacedMasks([self._patches[row] for row in rows], self.shape[1:])
        mask = np.zeros(self.shape[1:], bool, order="F")  # as COCO's encoder reads it
        for left, top, pixels in self._patches[index]:
            mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] |= pixels
        return mask

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(list(self), dtype or bool).reshape(self.shape)


def tiled_objects(
    detect: Callable[[Sequence[Window]], Iterable], size: tuple, tile: int, all_classes: bool
) -> InstanceData:
    """``detect`` gives each window with its factors and its detections.

    ``patches`` take the place of ``masks``.
    """
    placed: list[InstanceData] = []

    def so_far() -> InstanceData:
        keys = set.intersection(*(set(each.keys()) for each in placed)) - {"patches"}
        return InstanceData(**{key: torch.cat([each[key] for each in placed]) for key in keys})

    def look_at(windows: Sequence[Window]) -> Found:
        for window, factors, found in detect(windows):
            if "masks" in found:
                masks = found.pop("masks").bool().numpy()
                found.patches = [Patch.of(mask, window, factors) for mask in masks]
            found.bboxes = found.bboxes.float() * torch.tensor(factors) + torch.tensor(
                window[:2] * 2
            )
            found.windows = torch.tensor(window).expand(len(found), 4)
            placed.append(found)
        found = so_far().numpy()
        return Found(found.bboxes, found.scores, found.labels * all_classes, found.windows)

    objects = objects_by_tiles(look_at, size, tile)
    found = so_far()[torch.tensor([pieces[0] for pieces, _ in objects], dtype=torch.long)]
    found.bboxes = torch.from_numpy(np.array([box for _, box in objects], "f").reshape(-1, 4))
    if "patches" in placed[0]:
        patches = [patch for each in placed for patch in each.patches]
        found.patches = [[patches[piece] for piece in pieces] for pieces, _ in objects]
    return found
