"""How many large, overlapping boxes come out whole, if every pass detects perfectly. Synthetic.

python -m benchmarks.detectors.tile_joins
"""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import box_iou

from reot_mm.tasks.detector.tiles import Found, Window, objects_by_tiles

SIDE, TILE, PHOTOS, BOXES = 2000, 512, 10, 12


def joined(truth: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    parts = []

    def detect(windows: Sequence[Window]) -> Found:
        for window in windows:
            boxes = truth.clip(window[:2] * 2, window[2:] * 2)
            count = len(boxes := boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) > 0])
            parts.append((boxes, random.rand(count), np.zeros(count), np.tile(window, (count, 1))))
        return Found(*map(np.concatenate, zip(*parts, strict=True)))

    return np.array([box for _, box in objects_by_tiles(detect, (SIDE, SIDE), TILE)])


def measured(seed: int) -> tuple[int, int, int]:
    """The true boxes, those that come out at an IoU of 0.9, and all that come out."""
    random, right, given = np.random.RandomState(seed), 0, 0
    for _ in range(PHOTOS):
        sides = random.uniform(0.4 * TILE, 2 * TILE, (BOXES, 2))
        corners = random.rand(BOXES, 2) * (SIDE - sides)
        found = joined(truth := np.hstack([corners, corners + sides]), random)
        right += int((box_iou(torch.tensor(truth), torch.tensor(found)).amax(1) > 0.9).sum())
        given += len(found)
    return PHOTOS * BOXES, right, given


if __name__ == "__main__":
    for each in range(3):
        print("Of {} boxes, {} come out whole, among {}.".format(*measured(each)))
