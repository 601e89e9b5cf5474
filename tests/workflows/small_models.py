"""Data that a network with random weights can learn, and the flags of quick models for it."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import scene

COLOURS = [(230, 20, 20), (20, 220, 20), (20, 20, 235), (235, 235, 20), (20, 235, 235)]
SMALL = dict(backbone="resnet10t", image_size=64)
FEW_BOXES = {f"model.test_cfg.{stage}.max_per_img": 12 for stage in ("rpn", "rcnn")}
FEW_BOXES |= {"model.namer.crop_size": 32}


def photo(seed, colours):
    """With a square of each colour, and their boxes."""
    rng, image = np.random.default_rng(seed), scene(seed, (96, 64)).point(lambda x: 80 + x // 6)
    boxes = [
        [3 + 46 * place + int(rng.integers(9)), int(rng.integers(3, 30)), 30, 30]
        for place in (0, 1)
    ]
    for colour, (x, y, width, height) in zip(colours, boxes, strict=False):
        image.paste(
            Image.blend(Image.new("RGB", (30, 30), COLOURS[colour]), scene(seed, (30, 30)), 0.2),
            (x, y, x + width, y + height),
        )
    return image, boxes[: len(colours)]


def write_objects(path, names, photos, fields=None):
    """``photos`` has each one's colours by its seed. ``names`` has each colour's class."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    images, objects, listed = [], [], sorted(names.values())
    for seed, colours in photos.items():
        image, boxes = photo(seed, colours)
        image.save(path.parent / f"{seed}.png")
        images.append(
            dict(id=seed, file_name=f"{seed}.png", width=96, height=64)
            | (fields or {}).get(seed, {})
        )
        for colour, box in zip(colours, boxes, strict=True):
            own = dict(category_id=listed.index(names[colour]), bbox=box, area=900)
            objects.append(dict(id=len(objects) + 1, image_id=seed) | own)
    categories = [dict(id=key, name=name) for key, name in enumerate(listed)]
    path.write_text(json.dumps(dict(images=images, annotations=objects, categories=categories)))
    return path


def write_images(folder, names, photos):
    """As class folders, by each photo's first colour."""
    for seed, (colour, *_) in photos.items():
        Path(folder, names[colour]).mkdir(parents=True, exist_ok=True)
        photo(seed, [colour] * 2)[0].save(Path(folder, names[colour], f"{seed}.png"))
    return Path(folder)


def photos_of(colours, count, start=0):
    return {
        x: [colours[x % len(colours)], colours[x // 2 % len(colours)]]
        for x in range(start, start + count)
    }
