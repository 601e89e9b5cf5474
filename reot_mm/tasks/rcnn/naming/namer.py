"""Scores each found object again, and joins that opinion with the detector's.

Shapes: R boxes of the detector, N objects among them, K classes, D numbers in a description.
The detector's scores are ``[R, K + 1]``, with background last.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.ops import nms
from mmdet.structures.bbox import bbox_overlaps
from mmengine.model import BaseModule
from torch import Tensor, nn

from reot_mm.checks import check_integer, check_range
from reot_mm.core.discriminant import Discriminant
from reot_mm.data.crops import square_crops
from reot_mm.features.crop_reader import BACKBONES, CROP_SIZE, CropReader
from reot_mm.tasks.detector.shipped import SAME_OBJECT

SCALE = 15.0  # of the cosines


class Namer(BaseModule):
    """The settings of ``NamingRCNN``'s ``namer``. Only ``backbone`` and ``crop_size`` need a new
    fit when they change, and ``crops_a_class`` acts only in a fit.

    Args:
        backbone: The timm model that reads the crops, or several.
        crop_size: The side that a crop is scaled to, in pixels.
        strength: Of the prior. At 1 every class is taken to be equally common, and at 0 as common
            as in training.
        weight: Of the namer's opinion. The detector's has the rest.
        min_objectness: A box that is less likely to be an object keeps the detector's scores.
        max_objects: So do the boxes beyond this many objects in a photo.
        crops_a_class: The most training objects of a class that are fitted to.
    """

    untaught: Tensor | None  # [K]: the classes that were added without training the detector

    def __init__(
        self,
        num_classes: int,
        backbone: str | Sequence[str] = BACKBONES,
        crop_size: int = CROP_SIZE,
        strength: float = 1.0,
        weight: float = 0.5,
        min_objectness: float = 0.1,
        max_objects: int = 100,
        crops_a_class: int = 300,
    ) -> None:
        super().__init__()
        self.crop_size = check_integer("crop_size", crop_size, 32)
        self.strength = check_range("strength", strength)
        self.weight = check_range("weight", weight, 0, 1)
        self.min_objectness = check_range("min_objectness", min_objectness, 0, 1)
        self.max_objects = check_integer("max_objects", max_objects, 1)
        self.crops_a_class = check_integer("crops_a_class", crops_a_class, 1)
        self.reader = CropReader([backbone] if isinstance(backbone, str) else backbone)
        width = self.reader.width + 2

        def fitted(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.zeros(shape), requires_grad=False)

        self.centre, self.whitening = fitted(width), fitted(width, width)
        self.directions, self.counts = fitted(num_classes, width), fitted(num_classes)
        self.register_buffer("untaught", None)

    def _load_from_state_dict(self, weights: dict, prefix: str, *rest: Any) -> None:
        has_any = f"{prefix}untaught" in weights
        self.untaught = torch.zeros_like(self.counts, dtype=torch.bool) if has_any else None
        super()._load_from_state_dict(weights, prefix, *rest)

    @property
    def is_fitted(self) -> bool:
        return bool(self.counts.any())

    def describe(self, photo: np.ndarray, boxes: Tensor) -> Tensor:
        """``[N, D]``, of a BGR photo and boxes in its pixels."""
        rgb = photo[..., 2::-1] if photo.ndim == 3 else photo
        crops = square_crops(rgb, boxes.cpu().numpy(), self.crop_size)
        return self.describe_crops(torch.from_numpy(crops), boxes)

    def describe_crops(self, crops: Tensor, boxes: Tensor, at_once: bool = False) -> Tensor:
        sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log()
        read = self.reader.read(crops) if at_once else self.reader(crops)[0]
        return torch.cat([read.to(self.centre), sides.to(self.centre)], dim=1)

    def logits(self, descriptions: Tensor) -> Tensor:
        """``[N, K]``. The cosines know no class's size, so a weaker prior adds the rest back."""
        cosines = Discriminant(self.centre, self.whitening, self.directions).cosines(descriptions)
        return SCALE * cosines + (1 - self.strength) * self.counts.clamp(min=1).log()

    def rescored(self, photo: np.ndarray, boxes: Tensor, scores: Tensor) -> Tensor:
        """The detector's ``scores`` with both opinions. How likely an object is stays as it was."""
        objectness = 1 - scores[:, -1]
        likely = (objectness > self.min_objectness).nonzero()[:, 0]
        if not (len(likely) and self.is_fitted):
            return scores
        boxes, objectness = boxes[likely], objectness[likely]
        objects = boxes[nms(boxes, objectness, SAME_OBJECT)[1][: self.max_objects]]
        # Each box follows the best object that it overlaps, so that an object is cropped once.
        overlaps = bbox_overlaps(boxes, objects) > SAME_OBJECT
        rows, own = overlaps.any(1), overlaps.int().argmax(1)
        named = self.logits(self.describe(photo, objects))[own]
        detected = scores[likely, :-1].clamp(min=torch.finfo(scores.dtype).tiny).log()
        joined = detected.lerp(named, self.weight).softmax(1)
        if self.untaught is not None:  # the namer alone gives those classes their share
            own, old = named.softmax(1) * self.untaught, joined * ~self.untaught
            joined = own + (1 - own.sum(1, keepdim=True)) * F.normalize(old, p=1, eps=1e-30)
        scores = scores.clone()
        scores[likely[rows], :-1] = (objectness[:, None] * joined)[rows]
        return scores
