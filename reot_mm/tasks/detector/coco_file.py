"""Writes a detector's predictions as a COCO file."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from reot_mm.data.annotation_fields import corners
from reot_mm.files import written_whole
from reot_mm.metrics.detections import EXACT_MASK, encode_masks
from reot_mm.tasks.predictor import Prediction


def write_coco_file(
    out: Path, predictions: Iterable[Prediction], classes: list[str], root: Path
) -> list[int]:
    """Image names start at ``root``. Returns the number of objects in each image."""
    images, counts, objects = list[str](), list[int](), 0
    ids = {name: key for key, name in enumerate(classes, 1)}
    with written_whole(out) as partial, partial.open("w") as file:
        file.write('{"annotations": [')  # one image at a time, so that memory stays flat
        for key, found in enumerate(predictions, 1):
            name = Path(os.path.abspath(str(found.path))).relative_to(root).as_posix()
            sides = dict(zip(("width", "height"), found.size or (), strict=True))
            image = {"id": key, "file_name": name} | sides
            if found.frame is not None:  # labelling tools know an image by its name
                image["file_name"] = f"{name}.frame_{found.frame:06}.jpg"
                image |= {"source": name, "frame": found.frame, "time": found.time}
            images.append(json.dumps(image))
            counts.append(len(found))
            for record in _annotations(found, ids):
                objects += 1
                entry = {"id": objects, "image_id": key} | record
                file.write(",\n"[objects == 1 :] + json.dumps(entry))
        categories = [{"id": key, "name": name} for key, name in enumerate(classes, 1)]
        file.write(f'],\n"images": [{",".join(images)}],\n"categories": {json.dumps(categories)},')
        file.write('\n"info": {"description": "Predicted by a model"}, "licenses": []}\n')
    return counts


def _annotations(found: Prediction, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    for index, (x1, y1, x2, y2) in enumerate(np.asarray(found.boxes).tolist()):
        record = {
            "category_id": int(found.labels[index]) + 1,
            "score": float(found.scores[index]),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "iscrowd": 0,
            "segmentation": [],
        }
        if found.masks is not None:
            (encoded,) = encode_masks(torch.from_numpy(mask := found.masks[index])[None])
            record["area"] = float(np.count_nonzero(mask))
            record["segmentation"] = polygons_of(mask) or [corners([x1, y1, x2 - x1, y2 - y1])]
            record[EXACT_MASK] = encoded | {"counts": encoded["counts"].decode()}
        if found.second_names and (second := found.second_names[index]) is not None:
            record["second_category_id"] = ids[second]
            record["second_score"] = float(np.asarray(found.second_scores)[index])
        if found.unknown is not None:
            record["unknown"] = bool(np.asarray(found.unknown)[index])
        yield record


def polygons_of(mask: np.ndarray) -> list[list[float]]:
    """What labelling tools import: the outline of each part, without its holes."""
    left, top, width, height = cv2.boundingRect(pixels := np.ascontiguousarray(mask, np.uint8))
    # Contours pass through the centres of pixels. At twice the size, those lie near their edges.
    doubled = pixels[top : top + height, left : left + width].repeat(2, 0).repeat(2, 1)
    contours = (
        cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] if width else ()
    )
    simpler = (cv2.approxPolyDP(each, 1, closed=True) for each in contours)
    outlines = (x if len(x) > 3 else whole for x, whole in zip(simpler, contours, strict=True))
    return [((each[:, 0] + 0.5) / 2 + (left, top)).ravel().tolist() for each in outlines]
