"""One image's predictions, held compactly until evaluation: LVIS val has six million."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

EXACT_MASK = "mask_rle"  # the field beside the polygons, in a COCO file of `reot predict`
MOST_MISSING = 0.05  # of a mask, as a share of the image's longer side


@dataclass(frozen=True)
class Detections:
    image_id: int
    boxes: np.ndarray  # [N, 4] as left, top, width, height
    scores: np.ndarray
    labels: np.ndarray
    mask_size: tuple[int, ...] = ()
    masks: list[Any] | None = None  # the `counts` of run-length encodings; None where unneeded
    mask_scores: np.ndarray | None = None
    path: str | None = None  # of the image

    @classmethod
    def from_sample(cls, sample: dict[str, Any], field: str = "pred_instances") -> "Detections":
        predicted = sample[field] | mended(sample[field], sample.get("ori_shape"))
        size, masks = (), None
        if "masks" in predicted:
            encoded = encode_masks(predicted["masks"])
            size = next((tuple(mask["size"]) for mask in encoded if mask), ())
            masks = [mask and mask["counts"] for mask in encoded]
        boxes = _floats(predicted["bboxes"]).astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        return cls(
            image_id=sample["img_id"],
            boxes=boxes,
            scores=_floats(predicted["scores"]),
            labels=predicted["labels"].long().cpu().numpy(),
            mask_size=size,
            masks=masks,
            mask_scores=_floats(predicted["mask_scores"]) if "mask_scores" in predicted else None,
            path=sample.get("img_path"),
        )

    def take(self, rows: np.ndarray) -> "Detections":
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            masks=self.masks and [self.masks[row] for row in rows.tolist()],
            mask_scores=None if self.mask_scores is None else self.mask_scores[rows],
        )

    def scores_of(self, kind: str) -> np.ndarray:
        return self.mask_scores if kind == "segm" and self.mask_scores is not None else self.scores

    def encoded_masks(self, rows: np.ndarray) -> list[dict[str, Any]]:
        size, masks = list(self.mask_size), self.masks or []
        return [{"size": size, "counts": masks[row]} for row in rows.tolist()]

    def records(self, kind: str, category_ids: Sequence[int]) -> Iterator[dict[str, Any]]:
        """In the results format of COCO and LVIS."""
        columns = self.boxes.tolist(), self.scores_of(kind).tolist(), self.labels.tolist()
        size = list(self.mask_size)
        for row, (box, score, label) in enumerate(zip(*columns, strict=True)):
            record = {
                "image_id": self.image_id,
                "bbox": box,
                "score": score,
                "category_id": category_ids[label],
            }
            if kind == "segm" and self.masks is not None:
                counts = self.masks[row]
                text = counts.decode() if isinstance(counts, bytes) else counts
                record["segmentation"] = {"size": size, "counts": text}
            yield record


def mended(predicted: Any, image_shape: Sequence[int] | None) -> dict[str, Any]:
    """The fields that some of MMDetection's mask heads leave unfinished."""
    masks, fields = predicted.get("masks"), {}
    if not isinstance(masks, torch.Tensor):
        return {}
    # RTMDet-Ins swaps the two scale factors, so its masks can end a little before the edge.
    if image_shape is not None:
        below, right = np.subtract(image_shape[:2], masks.shape[1:]).tolist()
        if min(below, right) >= 0 and 0 < max(below, right) <= MOST_MISSING * max(image_shape):
            fields["masks"] = torch.nn.functional.pad(masks, (0, right, 0, below))
    if len(masks) and not predicted["bboxes"].any():  # SOLO predicts none
        from mmdet.structures.mask import mask2bbox

        fields["bboxes"] = mask2bbox(masks)
    return fields


def _floats(values: torch.Tensor) -> np.ndarray:
    # numpy has no bfloat16
    return values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()


def encode_masks(masks: torch.Tensor | Sequence[dict]) -> Sequence[dict]:
    if not isinstance(masks, torch.Tensor):
        return masks
    if len(masks) == 0:
        return []
    from pycocotools import mask as rle  # it comes with MMDetection; `reot score` needs neither

    # The encoder reads column by column. Transposing on the device spares a slow copy a mask.
    columns = masks.detach().transpose(1, 2).to(torch.uint8).contiguous().cpu().numpy()
    return rle.encode(columns.T)
