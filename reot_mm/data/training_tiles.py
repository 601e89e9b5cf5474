"""Cuts a split's photos into tiles, for ``reot init --tile``.

These tiles do not overlap, so that no part of an object is scored twice.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np
from PIL import Image

from reot_mm.files import written_whole

from .annotation_file import has_mask, image_name
from .crops import BEYOND_THE_EDGE
from .decoder import file_bytes
from .image_loading import LoadImage
from .mask_windows import MaskWindow
from .parts import objects_file
from .survey import Split

LEAST_SHOWN = 0.3  # of an object. A smaller piece is not scored, unless it is the largest


def tiled(split: Split, side: int, folder: Path, load: LoadImage) -> Split:
    """Each tile's file is named by its contents, so the tiles of earlier runs stay as they are."""
    file, source = objects_file(split)
    file.annotations = file.scorable_annotations()
    images, annotations, by_image = list[Any](), list[Any](), file.annotations_by_image()
    for key, photo in file.images.items():
        path, size = source / image_name(photo), (photo["width"], photo["height"])
        whole = Image.fromarray(load.pixels(file_bytes(path), size, path)[..., ::-1])
        width, height = min(side, whole.width), min(side, whole.height)
        corners = product(range(0, whole.width, side), range(0, whole.height, side))
        starts = {corner: place for place, corner in enumerate(corners)}
        for each in by_image[key]:
            for start, piece in _pieces(each, (width, height), whole.size):
                ids = {"id": len(annotations) + 1, "image_id": len(images) + 1 + starts[start]}
                annotations.append(piece | ids)
        for left, top in starts:
            tile = Image.new("RGB", (width, height), BEYOND_THE_EDGE)
            tile.paste(whole, (-left, -top))
            own = {"id": len(images) + 1, "file_name": _saved(tile, folder), "tile_of": str(path)}
            images.append(photo | own | {"width": width, "height": height})
    contents = {"images": images, "categories": file.categories, "annotations": annotations}
    settings = {"ann_file": contents, "data_prefix": {"img": str(folder)}}
    return replace(split, dataset=split.dataset | settings)


def most_in_a_tile(split: Split, side: int) -> int:
    """Objects, by their centres."""
    boxes = ((x["image_id"], x["bbox"]) for x in objects_file(split)[0].scorable_annotations())
    tiles = Counter((key, (x + w / 2) // side, (y + h / 2) // side) for key, (x, y, w, h) in boxes)
    return max(tiles.values(), default=0)


def _saved(tile: Image.Image, folder: Path) -> str:
    name = f"{hashlib.sha256(str(tile.size).encode() + tile.tobytes()).hexdigest()[:20]}.png"
    if not (folder / name).exists():
        with written_whole(folder / name, durable=False) as partial:
            tile.save(partial, "PNG", compress_level=1)
    return name


def _pieces(
    annotation: dict[str, Any], tile: tuple[int, int], photo: tuple[int, int]
) -> Iterator[tuple[tuple[int, int], dict[str, Any]]]:
    """Each with its tile's upper left corner."""
    corner, sides = np.reshape(annotation["bbox"], (2, 2))
    end = np.minimum(corner + sides, photo)
    spans = zip(corner.clip(0) // tile * tile, np.ceil(end), tile, strict=True)
    across, down = (range(*map(int, span)) for span in spans)
    starts = list(product(across, down))
    near = (corner - np.reshape(starts, (-1, 2))).clip(0, tile)
    shown = (end - np.reshape(starts, (-1, 2))).clip(0, tile) - near
    areas, pieces = shown.clip(0).prod(1), {}
    mask = MaskWindow.of(annotation["segmentation"], photo) if has_mask(annotation) else None
    for place in np.flatnonzero(areas > 0).tolist():
        box = [*near[place].tolist(), *shown[place].tolist()]
        piece: dict[str, Any] = {"bbox": box, "area": float(areas[place])}
        if mask is not None:
            own = mask.seen_in(starts[place], tile)
            encoded = hotcoco.mask.encode(own)
            piece |= {"area": int(own.sum()), "segmentation": _as_text(encoded)}
            if own.any() and areas[place] < areas.sum():
                piece["bbox"] = list(map(float, hotcoco.mask.toBbox(encoded)))
        pieces[place] = piece
    sizes = {place: piece["area"] for place, piece in pieces.items()}
    enough = min(LEAST_SHOWN * sum(sizes.values()), max(sizes.values(), default=0))
    for place, piece in pieces.items():
        if sizes[place]:
            crowd = {} if sizes[place] >= enough else {"iscrowd": 1}
            yield starts[place], annotation | piece | crowd


def _as_text(encoded: dict[str, Any]) -> dict[str, Any]:
    counts = encoded["counts"]
    text = counts.decode() if isinstance(counts, bytes) else counts
    return {"size": list(encoded["size"]), "counts": text}
