"""An R-CNN's scores before NMS, for whatever makes detections of them.

Shapes: R boxes, K classes. A table has ``bboxes``, and ``[R, K + 1]`` ``scores``.
"""

from collections.abc import Callable
from typing import Any

from mmengine.structures import InstanceData
from torch import nn

from reot_mm.patches import variant

Choose = Callable[[InstanceData], InstanceData]  # the detections of one image's table


def last_head(roi_head: Any) -> Any:
    heads = roi_head.bbox_head
    return heads[-1] if isinstance(heads, nn.ModuleList) else heads


def choosing_head(roi_head: Any, choose: Choose, rescore: Callable | None = None) -> Any:
    """A twin that outlines and reports what ``choose`` gives.

    Args:
        rescore: First edits each table. It also gets the image's meta, and ``rescale``.
    """
    last = last_head(roi_head)

    def chosen(
        *,
        batch_img_metas: list[dict],
        rcnn_test_cfg: Any = None,
        rescale: bool = False,
        **outputs: Any,
    ) -> list[InstanceData]:
        tables = last.predict_by_feat(**outputs, batch_img_metas=batch_img_metas, rescale=rescale)
        for table, meta in zip(tables, batch_img_metas, strict=True) if rescore else ():
            rescore(table, meta, rescale)  # type: ignore[misc]
        return list(map(choose, tables))

    heads = variant(last, predict_by_feat=chosen)
    if last is not roi_head.bbox_head:
        heads = nn.ModuleList([*roi_head.bbox_head[:-1], heads])
    return variant(roi_head, bbox_head=heads)


def choosing(model: Any, choose: Choose, lowest: float = 0) -> Any:
    """The same for a whole model. ``choose`` keeps nothing that scores under ``lowest``."""
    if hasattr(model, "namer"):
        return variant(model, choose=choose, lowest=lowest)
    return variant(model, roi_head=choosing_head(model.roi_head, choose))
