"""One image's predictions, held compactly until evaluation: LVIS val has six million."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pycocotools import mask as rle


@dataclass(frozen=True)
class Detections:
    image_id: int
    boxes: np.ndarray  # [N, 4] as left, top, width, height
    scores: np.ndarray
    labels: np.ndarray
    mask_size: tuple[int, ...] = ()
    masks: list[str | bytes] | None = None  # the `counts` of run-length encodings
    mask_scores: np.ndarray | None = None

    @classmethod
    def from_sample(cls, sample: dict[str, Any]) -> "Detections":
        predicted = sample["pred_instances"]
        size, masks = (), None
        if "masks" in predicted:
            encoded = _encoded(predicted["masks"])
            size = tuple(encoded[0]["size"]) if encoded else ()
            masks = [mask["counts"] for mask in encoded]
        boxes = _floats(predicted["bboxes"]).astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        return cls(
            image_id=sample["img_id"],
            boxes=boxes,
            scores=_floats(predicted["scores"]),
            labels=predicted["labels"].cpu().numpy(),
            mask_size=size,
            masks=masks,
            mask_scores=_floats(predicted["mask_scores"]) if "mask_scores" in predicted else None,
        )

    def scores_of(self, kind: str) -> np.ndarray:
        return self.mask_scores if kind == "segm" and self.mask_scores is not None else self.scores

    def records(
        self, kind: str, category_ids: Sequence[int], rows: np.ndarray | None = None
    ) -> Iterator[dict[str, Any]]:
        """The given rows, or all, in the results format of COCO and LVIS."""
        rows = np.arange(len(self.scores)) if rows is None else rows
        columns = (rows, self.boxes[rows], self.scores_of(kind)[rows], self.labels[rows])
        size = list(self.mask_size)
        for row, box, score, label in zip(*(each.tolist() for each in columns), strict=True):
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


def _floats(values: torch.Tensor) -> np.ndarray:
    # numpy has no bfloat16
    return values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()


def _encoded(masks: torch.Tensor | Sequence[dict]) -> Sequence[dict]:
    if not isinstance(masks, torch.Tensor):
        return masks
    if len(masks) == 0:
        return []
    # The encoder reads column by column. Transposing on the device spares a slow copy a mask.
    columns = masks.detach().transpose(1, 2).to(torch.uint8).contiguous().cpu().numpy()
    return rle.encode(columns.T)
