"""Turns a detector's detections, one for each class that an object may be, into objects."""

import torch
from mmengine.structures import InstanceData

from .shipped import SAME_OBJECT

NO_LABEL = -1


def one_label_each(found: InstanceData) -> InstanceData:
    """Each object under its best class, with ``second_labels`` and ``second_scores``."""
    from mmcv.ops import nms
    from mmdet.structures.bbox import bbox_overlaps

    boxes, scores = found.bboxes.float().contiguous(), found.scores.float()
    kept = nms(boxes, scores, SAME_OBJECT)[1] if len(found) else found.labels.long()
    objects = found[kept]
    rivals = bbox_overlaps(boxes[kept], boxes) > SAME_OBJECT
    rivals &= (objects.labels[:, None] != found.labels) & (scores[kept, None] >= scores)
    # A last column of zeros stands for no rival, and gives an image without detections a maximum.
    best, places = torch.nn.functional.pad(rivals * scores, (0, 1)).max(dim=1)
    labels = torch.cat([found.labels.long(), kept.new_tensor([NO_LABEL])])
    objects.second_labels = torch.where(best > 0, labels[places], NO_LABEL)
    objects.second_scores = best
    return objects
