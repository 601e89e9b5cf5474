"""Scores each found object again, and joins that opinion with the detector's.

Shapes: R boxes of the detector, N objects among them, K classes, D numbers in a description.
The detector's scores are ``[R, K + 1]``, with background last.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.ops import nms
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from reot_mm.checks import check_integer, check_range
from reot_mm.core.prototypes import NEVER, Prototypes
from reot_mm.data.samples import as_rgb
from reot_mm.features.encoder import CropEncoder
from reot_mm.features.names import Names
from reot_mm.tasks.detector.shipped import SAME_OBJECT

from . import BACKBONES, CROP_SIZE, CROPS_A_CLASS


class Namer(Prototypes):
    """The settings of ``NamingRCNN``'s ``namer``. ``strength``, ``weight``, ``min_objectness`` and
    ``max_objects`` can be changed without a new fit.

    Args:
        backbone: The timm model that reads the crops, or several, or none.
        crop_size: The side that a crop is scaled to for those, in pixels.
        strength: Of the prior. At 1 every class is taken to be equally common, and at 0 as common
            as in training.
        weight: Of the namer's opinion. The detector's has the rest.
        min_objectness: A box that is less likely to be an object keeps the detector's scores.
        max_objects: So do the boxes beyond this many objects in a photo.
        crops_a_class: The most training objects of a class that are fitted to.
        encoder: A vision-language model that reads the crops too, and the classes' names.
        names: The settings of ``Names``.
    """

    untaught: Tensor | None  # [K]: the classes that the detector was not trained on

    def __init__(
        self,
        num_classes: int,
        backbone: str | Sequence[str] | None = BACKBONES,
        crop_size: int = CROP_SIZE,
        strength: float = 1.0,
        weight: float = 0.5,
        min_objectness: float = 0.1,
        max_objects: int = 100,
        crops_a_class: int = CROPS_A_CLASS,
        encoder: str | dict[str, Any] | None = None,
        names: dict[str, Any] | None = None,
    ) -> None:
        backbones = [backbone] if isinstance(backbone, str) else backbone or ()
        reader = CropEncoder(backbones, check_integer("crop_size", crop_size, 32), encoder)
        super().__init__(num_classes, reader.widths, reader.text_width)
        self.reader, self.crop_size, self.names = reader, crop_size, Names(**names or {})
        self.strength = check_range("strength", strength)
        self.weight = check_range("weight", weight, 0, 1)
        self.min_objectness = check_range("min_objectness", min_objectness, 0, 1)
        self.max_objects = check_integer("max_objects", max_objects, 1)
        self.crops_a_class = check_integer("crops_a_class", crops_a_class, 1)
        self.register_buffer("untaught", None)
        self.stored: Callable[[np.ndarray, Tensor], Tensor] | None = None  # for the reader's own

    def init_weights(self) -> None:
        self.reader.load_pretrained()

    def _load_from_state_dict(self, weights: dict, prefix: str, *rest: Any) -> None:
        has_any = f"{prefix}untaught" in weights
        self.untaught = torch.zeros_like(self.counts, dtype=torch.bool) if has_any else None
        super()._load_from_state_dict(weights, prefix, *rest)

    @property
    def without_samples(self) -> tuple[Tensor, Tensor]:
        """``[K]`` booleans of such classes: those that the detector knows, and the others."""
        untaught = torch.zeros_like(self.predicted) if self.untaught is None else self.untaught
        return ~self.predicted & ~untaught, ~self.predicted & untaught

    def describe(self, photo: np.ndarray, boxes: Tensor) -> Tensor:
        """``[N, D]``, of a BGR photo and boxes in its pixels."""
        return (self.stored or self.reader.describe)(as_rgb(photo), boxes)

    def opinion(self, descriptions: Tensor) -> tuple[Tensor, Tensor]:
        """Logits ``[N, K]`` and familiarity ``[N]``. A weaker prior adds the class sizes back."""
        logits = self.logits(descriptions)
        sizes = self.counts.clamp(min=1).log()
        return logits + (1 - self.strength) * sizes, self.familiarity(descriptions, logits)

    def rescored(
        self, photo: np.ndarray, boxes: Tensor, scores: Tensor, lowest: float = 0
    ) -> tuple[Tensor, Tensor]:
        """The detector's ``scores`` with both opinions, and each box's familiarity.

        How likely an object is stays as it was. So no class of an object under ``lowest`` can reach
        that score, and it is not named.
        """
        objectness = 1 - scores[:, -1]
        familiar = torch.zeros_like(objectness)
        detectors_own, never = self.without_samples
        scores = scores.masked_fill(F.pad(never, (0, 1)), 0)
        likely = (objectness > max(self.min_objectness, lowest)).nonzero()[:, 0]
        if not (len(likely) and self.is_fitted):
            return scores, familiar
        boxes, objectness = boxes[likely], objectness[likely]
        objects = boxes[nms(boxes, objectness, SAME_OBJECT)[1][: self.max_objects]]
        # Each box follows the best object that it overlaps, so that an object is cropped once.
        overlaps = bbox_overlaps(boxes, objects) > SAME_OBJECT
        rows, own = overlaps.any(1), overlaps.int().argmax(1)
        named, familiarity = (each[own] for each in self.opinion(self.describe(photo, objects)))
        detected = scores[likely, :-1].clamp(min=torch.finfo(scores.dtype).tiny).log()
        joined = detected.lerp(named, self.weight)
        if self.untaught is None:
            joined = joined.softmax(1)
        else:  # the namer alone gives those classes their share
            new, old = named.softmax(1) * self.untaught, joined.masked_fill(self.untaught, NEVER)
            joined = new + (1 - new.sum(1, keepdim=True)) * old.softmax(1)
        kept = detected.softmax(1) * detectors_own
        joined = kept + (1 - kept.sum(1, keepdim=True)) * joined
        scores[likely[rows], :-1] = (objectness[:, None] * joined)[rows]
        familiar[likely[rows]] = familiarity[rows]
        return scores, familiar
