"""Cuts objects out of a photo. Exports get a copy, so it needs only numpy and Pillow.

Shapes: N objects, S pixels along a crop's side.
"""

import numpy as np
from PIL import Image

CONTEXT = 1.2  # a crop's side, over its box's longer side
SMALLEST_CROP = 32  # pixels of the photo
BEYOND_THE_EDGE = (124, 116, 104)  # ImageNet's mean colour


def square_crops(rgb: np.ndarray, boxes: np.ndarray, size: int) -> np.ndarray:
    """``[N, 4, S, S]``: red, green and blue from 0 to 255, and 1 where the box is."""
    centres = np.abs((np.arange(size) + 0.5) / size - 0.5)
    crops = np.empty((len(boxes), 4, size, size), np.float32)
    for crop, (x1, y1, x2, y2) in zip(crops, boxes.tolist(), strict=True):
        side = round(max(SMALLEST_CROP, CONTEXT * max(x2 - x1, y2 - y1)))
        left, top = round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2)
        inside = rgb[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
        square = Image.new("RGB", (side, side), BEYOND_THE_EDGE)
        if inside.size:
            square.paste(Image.fromarray(inside.astype(np.uint8)), (max(-left, 0), max(-top, 0)))
        scaled = square.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2)
        crop[:3] = np.asarray(scaled).transpose(2, 0, 1)
        across, down = (centres <= max(x / side / 2, 1 / size) for x in (x2 - x1, y2 - y1))
        crop[3] = down[:, None] & across
    return crops
