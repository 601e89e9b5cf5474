"""The toolkits' resizing steps for an export, which has only numpy and Pillow."""

from typing import Any

import numpy as np
from PIL import Image

STEP_SETTINGS = {
    "Resize": ("scale", "keep_ratio", "backend", "interpolation"),
    "ResizeEdge": ("scale", "backend", "interpolation"),
    "CenterCrop": ("crop_size",),
}
WHOLE = 2048  # OpenCV's weights are fractions of this


def can_apply(step: dict[str, Any]) -> bool:
    known = step.keys() <= {"type", *STEP_SETTINGS.get(step["type"], ())}
    same = step.get("backend") == "pillow" or step.get("interpolation", "bilinear") == "bilinear"
    return step["type"] in STEP_SETTINGS and known and same


def apply_step(pixels: np.ndarray, step: dict[str, Any]) -> np.ndarray:
    height, width = pixels.shape[:2]
    across, down = np.broadcast_to(step.get("scale") or step["crop_size"], 2).tolist()
    if step["type"] == "CenterCrop":
        top, left = max(0, round((height - down) / 2)), max(0, round((width - across) / 2))
        return pixels[top : top + down, left : left + across]
    if step["type"] == "ResizeEdge":
        across, down = (int(across * side / min(width, height)) for side in (width, height))
    elif step.get("keep_ratio"):
        factor = min(max(across, down) / max(width, height), min(across, down) / min(width, height))
        across, down = int(width * factor + 0.5), int(height * factor + 0.5)
    if step.get("backend") != "pillow":
        return bilinear(pixels, across, down)
    kind = Image.Resampling[step.get("interpolation", "bilinear").upper()]
    return np.asarray(Image.fromarray(pixels).resize((across, down), kind))


def bilinear(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """``cv2.resize`` of bytes, with its rounding. Pillow's smooths, which changes the scores."""
    columns, across = _neighbours(pixels.shape[1], width, stops_at_edge=True)
    rows, down = _neighbours(pixels.shape[0], height, stops_at_edge=False)
    needed, places = np.unique(rows.ravel(), return_inverse=True)
    left, right = (pixels[needed].take(columns[i], 1) * across[i, :, None] for i in (0, 1))
    narrow, places = (left + right) >> 4, places.reshape(2, -1)
    upper, lower = ((narrow[places[i]] * down[i, :, None, None]) >> 16 for i in (0, 1))
    return ((upper + lower + 2) >> 2).astype(np.uint8)


def _neighbours(old: int, new: int, stops_at_edge: bool) -> tuple[np.ndarray, np.ndarray]:
    """``[2, new]`` each: the two old pixels around a new one, and their weights."""
    places = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    places = places.clip(0, old - 1) if stops_at_edge else places
    first = np.floor(places)
    weights = np.rint(np.stack([1 - (places - first), places - first]) * WHOLE).astype(np.int32)
    return np.stack([first, first + 1]).astype(int).clip(0, old - 1), weights
