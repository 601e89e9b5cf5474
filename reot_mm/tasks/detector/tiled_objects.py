"""Joins the detections of a photo's tiles, and keeps their masks small."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData

from .tiles import Found, Patch, Window, joined_mask, objects_by_tiles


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
        return joined_mask(self._patches[index], self.shape[1:])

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
