"""Synthetic scenes of scikit-learn's handwritten digits, as LVIS-format files.

A class is a digit in a colour. Training classes follow Zipf's law. Validation has equally many
objects of each class, drawn from glyphs that training has not seen.
"""

import colorsys
import itertools
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle
from sklearn.datasets import load_digits

from reot_mm.data.rarity import frequency_group
from reot_mm.errors import BadValue

SIDE = 96  # pixels
CELL = SIDE // 3  # each object has a cell of its own
OBJECTS_A_SCENE = 4
GLYPH_SIDES = (18, CELL)


def write_digit_scenes(
    folder: Path,
    *,
    colours: int = 10,
    train_images: int = 800,
    val_images: int = 300,
    zipf_exponent: float = 1.5,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """Write train.json, val.json and their images. Returns the ``10 * colours`` categories."""
    rng = np.random.default_rng(seed)
    num_classes = 10 * colours
    shares = rng.permutation(np.arange(1, num_classes + 1) ** -zipf_exponent)
    labels = {
        "train": _scene_labels(shares, train_images, rng),
        "val": _scene_labels(np.ones(num_classes), val_images, rng),
    }
    categories = [_category(label, labels["train"]) for label in range(num_classes)]
    digits, palette = load_digits(), _palette(colours)
    held_out = np.arange(len(digits.target)) % 4 == 0
    for split, scenes in labels.items():
        usable = held_out == (split == "val")
        glyphs = [digits.images[usable & (digits.target == digit)] / 16 for digit in range(10)]
        (folder / split).mkdir(parents=True, exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, scene in enumerate(scenes.tolist(), start=1):
            pixels, masks = _draw_scene(scene, glyphs, palette, rng)
            name = f"{split}/{image_id}.png"
            (folder / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
            images.append(_image(image_id, name, scene, num_classes if split == "val" else 0))
            for label, mask in zip(scene, masks, strict=True):
                annotations.append(_annotation(len(annotations) + 1, image_id, label, mask))
        contents = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"{split}.json").write_text(json.dumps(contents))
    return categories


def _scene_labels(shares: np.ndarray, scenes: int, rng: np.random.Generator) -> np.ndarray:
    """``[scenes, OBJECTS_A_SCENE]``: each class once, and the other places by its share."""
    spare = scenes * OBJECTS_A_SCENE - len(shares)
    if spare < 0:
        raise BadValue(f"{scenes} scenes cannot hold {len(shares)} classes. Ask for more.")
    borders = np.round(np.cumsum(shares) / shares.sum() * spare).astype(int)
    counts = 1 + np.diff(borders, prepend=0)
    return rng.permutation(np.repeat(np.arange(len(shares)), counts)).reshape(scenes, -1)


def _palette(colours: int) -> np.ndarray:
    """Up to 20 hues; for more colours, those hues at several saturations and brightnesses."""
    hues = min(colours, 20)
    shades = itertools.product((1.0, 0.75, 0.55), (1.0, 0.55), range(hues))
    palette = [colorsys.hsv_to_rgb(hue / hues, tint, light) for light, tint, hue in shades]
    if colours > len(palette):
        raise BadValue(f"colours must be at most {len(palette)}, got {colours}.")
    return 255 * np.array(palette[:colours])


def _draw_scene(
    labels: list[int], glyphs: list[np.ndarray], palette: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray]]:
    pixels = rng.normal(30, 10, (SIDE, SIDE, 3))
    masks = []
    for label, cell in zip(labels, rng.choice(9, len(labels), replace=False), strict=True):
        colour, digit = divmod(label, 10)
        side = int(rng.integers(*GLYPH_SIDES, endpoint=True))
        top, left = CELL * np.array(divmod(cell, 3)) + rng.integers(CELL - side + 1, size=2)
        ink = np.zeros((SIDE, SIDE))
        ink[top : top + side, left : left + side] = cv2.resize(
            rng.choice(glyphs[digit]), (side, side)
        )
        masks.append(ink > 0.3)
        opacity = np.minimum(2 * ink, 1)[..., None]
        pixels += opacity * (palette[colour] - pixels)
    return pixels.clip(0, 255).astype(np.uint8), masks


def _category(label: int, train_scenes: np.ndarray) -> dict[str, Any]:
    colour, digit = divmod(label, 10)
    present = train_scenes == label
    images = int(present.any(axis=1).sum())
    return {
        "id": label + 1,
        "name": f"{digit}_colour{colour}",
        "image_count": images,
        "instance_count": int(present.sum()),
        "frequency": frequency_group(images),
    }


def _image(image_id: int, name: str, labels: list[int], verified_classes: int) -> dict[str, Any]:
    return {
        "id": image_id,
        "file_name": name,
        "coco_url": name,  # where mmdet's LVIS v1 dataset looks for the path
        "height": SIDE,
        "width": SIDE,
        "neg_category_ids": [label + 1 for label in range(verified_classes) if label not in labels],
        "not_exhaustive_category_ids": [],
    }


def _annotation(annotation_id: int, image_id: int, label: int, mask: np.ndarray) -> dict[str, Any]:
    encoded = rle.encode(np.asfortranarray(mask, dtype=np.uint8))
    return {
        "id": annotation_id,
        "image_id": image_id,
        "category_id": label + 1,
        "bbox": rle.toBbox(encoded).tolist(),
        "area": int(mask.sum()),
        "segmentation": {"size": [SIDE, SIDE], "counts": encoded["counts"].decode()},
    }
