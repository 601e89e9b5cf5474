"""Draws predictions on their images, with the toolkits' visualizers."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from PIL import Image

from reot_mm.data.samples import as_rgb
from reot_mm.data.video import Video, VideoWriter
from reot_mm.files import written_whole

from .image_inputs import Pictures
from .predictor import Prediction

SHOWN_SIDE = 224  # at least, so that a classifier's text fits


def drawn(loaded: np.ndarray, found: Prediction) -> np.ndarray:
    """RGB, of an image as it was loaded."""
    rgb = np.ascontiguousarray(as_rgb(loaded), np.uint8)
    names = [""] * (1 + int(found.labels.max(initial=0)))
    for label, name in zip(found.labels, found.names, strict=True):
        names[label] = name.replace("$", r"\$")  # matplotlib would take it for maths
    return (_with_class if found.boxes is None else _with_objects)(rgb, found, names)


def _with_class(rgb: np.ndarray, found: Prediction, names: list[str]) -> np.ndarray:
    from mmpretrain.structures import DataSample
    from mmpretrain.visualization import UniversalVisualizer

    sample = DataSample().set_pred_label(int(found.labels[0]))
    sample.set_pred_score(found.scores[found.labels.argsort()])
    side = max(SHOWN_SIDE, min(rgb.shape[:2]))
    return UniversalVisualizer().visualize_cls(rgb, sample, names, draw_gt=False, resize=side)


def _with_objects(rgb: np.ndarray, found: Prediction, names: list[str]) -> np.ndarray:
    from mmdet.visualization import DetLocalVisualizer

    fields: Any = {"bboxes": found.boxes, "scores": found.scores, "labels": found.labels}
    # By tiles, only boxes: the visualizer would hold each mask at the whole photo's size.
    fields |= {"masks": found.masks} if isinstance(found.masks, np.ndarray) else {}
    instances = InstanceData(**{key: torch.from_numpy(each) for key, each in fields.items()})
    return DetLocalVisualizer()._draw_instances(rgb, instances, names, "random")


def saved_drawings(
    results: Iterable[tuple[Prediction, np.ndarray]], inputs: Pictures, folder: Path
) -> Iterator[Prediction]:
    """Each is drawn below ``folder`` as its image lies below the others' folder."""
    root, videos = inputs.folder, [x for x in inputs.films if isinstance(x, Video)]
    stems = Counter(os.path.splitext(each.path)[0] for each in videos)
    for path, own in groupby(results, lambda each: str(each[0].path)):
        inner = folder / Path(os.path.abspath(path)).relative_to(root)
        if not (video := next((each for each in videos if each.path == path), None)):
            for found, loaded in own:
                _save_picture(drawn(loaded, found), inner, found.frame)
                yield found
            continue
        has_namesake = stems[os.path.splitext(path)[0]] > 1
        film = Path(f"{inner}.mp4") if has_namesake else inner.with_suffix(".mp4")
        with closing(VideoWriter(film, video.rate)) as writer:
            for found, loaded in own:
                writer.add(drawn(loaded, found), found.time)
                yield found


def _save_picture(rgb: np.ndarray, named: Path, page: int | None) -> None:
    named = named if page is None else Path(f"{named}.{page}")
    with written_whole(named if named.suffix == ".jpg" else Path(f"{named}.jpg"), False) as partial:
        Image.fromarray(rgb).save(partial, "JPEG", quality=95)
