"""Gives the metric the detections that a model's own threshold and limit drop."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from mmcv.ops import batched_nms
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import InstanceData

from reot_mm.checks import check_flag
from reot_mm.errors import BadValue
from reot_mm.metrics import matching
from reot_mm.metrics.detections import encode_masks
from reot_mm.metrics.truth import best_of_each_class
from reot_mm.runtime.checkpoints import unwrapped

from .additions import fixed_ap_fault

MASKS_AT_ONCE = 100  # each is as large as its image


class FixedAPHook(Hook):
    """Makes ``FastCocoMetric`` and ``FastLVISMetric`` also give fixed AP, for an R-CNN.

    Args:
        every_validation: Not only in tests, and in the validation after the last training step.
    """

    def __init__(self, every_validation: bool = False) -> None:
        self.every_validation = check_flag("every_validation", every_validation)
        self._undo, self._training = ExitStack(), False

    def before_run(self, runner: Runner) -> None:
        if fault := fixed_ap_fault(runner.cfg):
            raise BadValue(f"Fixed AP {fault}.")

    def before_train(self, runner: Runner) -> None:
        self._training = True

    def before_val_epoch(self, runner: Runner) -> None:
        if self.every_validation or not self._training or runner.iter >= runner.max_iters:
            self._collect(runner, runner.val_evaluator)

    def before_test_epoch(self, runner: Runner) -> None:
        self._collect(runner, runner.test_evaluator)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._undo.close()

    after_test_epoch = after_val_epoch

    def _collect(self, runner: Runner, evaluator: Any) -> None:
        metrics = [each for each in evaluator.metrics if hasattr(each, "labels_by_image")]
        if not (metrics := [each for each in metrics if not each.format_only]):
            return
        present: dict[Any, list[int]] = defaultdict(list)
        for metric in metrics:
            for key, labels in metric.labels_by_image().items() if "segm" in metric.metrics else ():
                present[key] += labels
        roi_head = unwrapped(runner.model).roi_head
        self._undo.enter_context(_replaced(roi_head, "predict", _Collector(roi_head, present)))


@contextmanager
def _replaced(owner: Any, method: str, stand_in: Callable) -> Iterator[None]:
    setattr(owner, method, stand_in)
    try:
        yield
    finally:
        delattr(owner, method)


class _Collector:
    """Stands in for an RoI head's ``predict``, and adds ``unlimited_instances`` to each sample.

    Two shortcuts change no score. A candidate below its class's 10,000th best so far can never
    count. And a detection of a class that the image lacks is wrong, so it needs no mask.
    """

    def __init__(self, roi_head: Any, present: dict[Any, list[int]]) -> None:
        self.roi_head, self.present = roi_head, present
        self.predict, self.predict_bbox = roi_head.predict, roi_head.predict_bbox
        self.floors = torch.tensor(-torch.inf)
        self.seen: list[tuple[np.ndarray, np.ndarray]] = []  # labels and scores

    def __call__(self, x: Any, proposals: Any, samples: list[Any], rescale: bool = False) -> Any:
        raw: list[InstanceData] = []

        def also_raw(*arguments: Any, **named: Any) -> Any:
            raw.extend(
                self.predict_bbox(*arguments, **named | {"rcnn_test_cfg": None, "rescale": False})
            )
            return self.predict_bbox(*arguments, **named)

        with _replaced(self.roi_head, "predict_bbox", also_raw):
            results = self.predict(x, proposals, samples, rescale=rescale)
        found = list(map(self._survivors, raw))
        if self.roi_head.with_mask:
            self._add_masks(
                found, samples, partial(self.predict, x, proposals, samples, rescale=rescale)
            )
        for sample, each in zip(samples, found, strict=True):
            if rescale:
                each.bboxes = each.bboxes / each.bboxes.new_tensor(sample.scale_factor).repeat(2)
            sample.unlimited_instances = each
        return results

    def _survivors(self, raw: InstanceData) -> InstanceData:
        scores = raw.scores[:, :-1].float()
        rois, labels = (scores >= self.floors.to(scores.device)).nonzero(as_tuple=True)
        boxes = raw.bboxes.float().view(len(scores), raw.bboxes.shape[1] // 4, 4)
        found = InstanceData(
            bboxes=boxes.expand(*scores.shape, 4)[rois, labels],
            scores=scores[rois, labels],
            labels=labels,
        )
        if len(found):
            # On a CPU class by class, since the cost grows with the square of a call's boxes.
            nms = dict(self.roi_head.test_cfg.nms) | ({} if scores.is_cuda else {"split_thr": 0})
            scored, kept = batched_nms(found.bboxes, found.scores, found.labels, nms)
            found = found[kept]
            found.scores = scored[:, -1]  # soft NMS lowers them
        self.seen.append((found.labels.cpu().numpy(), found.scores.cpu().numpy()))
        if sum(len(labels) for labels, _ in self.seen[1:]) > len(self.seen[0][0]) / 2:
            self._raise_floors(scores.shape[1])
        return found

    def _raise_floors(self, classes: int) -> None:
        labels, scores = map(np.concatenate, zip(*self.seen, strict=True))
        rows = best_of_each_class(labels, scores, matching.FIXED_AP_LIMIT)
        self.seen, floors = [(labels[rows], scores[rows])], np.full(classes, np.inf, np.float32)
        np.minimum.at(floors, labels[rows], scores[rows])
        floors[np.bincount(labels[rows], minlength=classes) < matching.FIXED_AP_LIMIT] = -np.inf
        self.floors = torch.from_numpy(floors)

    def _add_masks(self, found: list[InstanceData], samples: list[Any], predict: Callable) -> None:
        """By the head's own ``predict``, which is handed our boxes in the place of its own."""
        needed = [
            torch.isin(each.labels, each.labels.new_tensor(self.present[sample.img_id])).nonzero()[
                :, 0
            ]
            for each, sample in zip(found, samples, strict=True)
        ]
        masks: list[list[Any]] = [[None] * len(each) for each in found]
        for start in range(0, max(map(len, needed)), MASKS_AT_ONCE):
            parts = [rows[start : start + MASKS_AT_ONCE] for rows in needed]
            boxes = [each[rows] for each, rows in zip(found, parts, strict=True)]
            with _replaced(self.roi_head, "predict_bbox", lambda *_, given=boxes, **__: given):
                for own, rows, result in zip(masks, parts, predict(), strict=True):
                    for row, mask in zip(rows.tolist(), encode_masks(result.masks), strict=True):
                        own[row] = mask
        for each, own in zip(found, masks, strict=True):
            each.masks = own
