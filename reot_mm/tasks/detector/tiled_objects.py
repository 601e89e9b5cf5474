"""Joins the detections of a photo's tiles, and keeps their masks small."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.structures import InstanceData

from .tiles import whole_objects


class Patch(NamedTuple):
    """The part of a mask that is not empty."""

    left: int
    top: int
    pixels: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, left: int, top: int) -> "Patch":
        rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
        if not len(rows):
            return cls(0, 0, mask[:0, :0].copy())
        inner = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cls(left + columns[0], top + rows[0], inner.copy())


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


def joined(parts: Iterable[tuple[Any, Any]], size: tuple, all_classes: bool) -> InstanceData:
    """Of each tile with its detections. ``patches`` take the place of ``masks``."""
    placed, patches = [], list[Patch]()
    for tile, found in parts:
        if has_masks := "masks" in found:
            patches += [Patch.of(mask, *tile[:2]) for mask in found.pop("masks").bool().numpy()]
        found.bboxes = found.bboxes.float() + torch.tensor(tile[:2] * 2)
        found.tiles = torch.tensor(tile).expand(len(found), 4)
        placed.append(found)
    keys = set.intersection(*(set(each.keys()) for each in placed))
    found = InstanceData(**{key: torch.cat([each[key] for each in placed]) for key in keys})
    kinds = found.labels.numpy() * all_classes
    boxes, scores, tiles = found.bboxes.numpy(), found.scores.float().numpy(), found.tiles.numpy()
    objects = list(whole_objects(boxes, scores, kinds, tiles, size))
    found = found[torch.tensor([pieces[0] for pieces, _ in objects], dtype=torch.long)]
    found.bboxes = torch.from_numpy(np.array([box for _, box in objects], "f").reshape(-1, 4))
    if has_masks:
        found.patches = [[patches[piece] for piece in pieces] for pieces, _ in objects]
    return found
