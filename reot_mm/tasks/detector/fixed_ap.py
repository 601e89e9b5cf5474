"""Gives the metric the detections that a model's own threshold and limit drop."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
import torch
from mmcv.ops import batched_nms
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torch import Tensor

from reot_mm.checks import check_flag
from reot_mm.errors import BadValue
from reot_mm.metrics import matching
from reot_mm.metrics.truth import best_of_each_class
from reot_mm.patches import replaced, variant
from reot_mm.runtime.checkpoints import unwrapped
from reot_mm.runtime.preflight import trial_prediction
from reot_mm.tasks import family_of


class FixedAPHook(Hook):
    """Makes ``FastCocoMetric`` and ``FastLVISMetric`` also give fixed AP.

    Args:
        every_validation: Not only in tests, and in the validation after the last training step.
    """

    priority = "LOW"  # after the checks that the model can validate at all

    def __init__(self, every_validation: bool = False) -> None:
        self.every_validation = check_flag("every_validation", every_validation)
        self._undo, self._training = ExitStack(), False

    def before_run(self, runner: Runner) -> None:
        self._family: Any = family_of(runner.cfg)
        if fault := self._family.add_fixed_ap(Config(runner.cfg.to_dict())):
            raise BadValue(f"Fixed AP {fault}.")

    def before_train(self, runner: Runner) -> None:
        self._training = True
        if runner.val_loop is None:
            return
        # Heads differ too much to tell by their class, and a failure at the end would cost the run.
        model = unwrapped(runner.model)
        try:
            with self._collecting(model, defaultdict(list)):
                trial_prediction(model, runner.val_dataloader)
        except (AssertionError, TypeError) as error:
            raise BadValue(
                f"Fixed AP is not available for {type(model).__name__} ({error}). Give "
                "--no-fixed-ap, or take out FixedAPHook."
            ) from None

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
        self._undo.enter_context(self._collecting(unwrapped(runner.model), present))

    def _collecting(self, model: Any, present: dict[Any, list[int]]) -> AbstractContextManager:
        """A Runner's loop has no other place for it."""
        return replaced(model, "predict", self._family.unlimited(model, present))


class Survivors:
    """Drops what can never count: a candidate below its class's 10,000th best so far."""

    def __init__(self, classes: int, nms: dict[str, Any] | None) -> None:
        self.nms, self.floors = nms, torch.full((classes,), -torch.inf)
        self.seen: list[tuple[np.ndarray, np.ndarray]] = []  # labels and scores

    def of_table(self, boxes: Tensor, scores: Tensor) -> InstanceData:
        """Of ``[R, K]`` scores, with ``[R, 4 K]`` or ``[R, 4]`` boxes."""
        rows, labels = (scores >= self.floors.to(scores.device)).nonzero(as_tuple=True)
        boxes = boxes.view(len(scores), boxes.shape[1] // 4, 4).expand(*scores.shape, 4)
        return self.of_list(boxes[rows, labels], scores[rows, labels], labels)

    def of_list(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> InstanceData:
        found = InstanceData(bboxes=boxes.float(), scores=scores.float(), labels=labels)
        found = found[scores >= self.floors.to(scores.device)[labels]]
        if len(found) and self.nms:
            # On a CPU class by class, since the cost grows with the square of a call's boxes.
            nms = dict(self.nms) | ({} if scores.is_cuda else {"split_thr": 0})
            scored, kept = batched_nms(found.bboxes, found.scores, found.labels, nms)
            found = found[kept]
            found.scores = scored[:, -1]  # soft NMS lowers them
        self.seen.append((found.labels.cpu().numpy(), found.scores.cpu().numpy()))
        if sum(len(labels) for labels, _ in self.seen[1:]) > len(self.seen[0][0]) / 2:
            self._raise_floors(len(self.floors))
        return found

    def _raise_floors(self, classes: int) -> None:
        labels, scores = map(np.concatenate, zip(*self.seen, strict=True))
        rows = best_of_each_class(labels, scores, matching.FIXED_AP_LIMIT)
        self.seen, floors = [(labels[rows], scores[rows])], np.full(classes, np.inf, np.float32)
        np.minimum.at(floors, labels[rows], scores[rows])
        floors[np.bincount(labels[rows], minlength=classes) < matching.FIXED_AP_LIMIT] = -np.inf
        self.floors = torch.from_numpy(floors)


def with_unlimited_boxes(model: Any, unlimited: Callable[..., list[InstanceData]]) -> Callable:
    """For a model with one head. ``unlimited`` gets the arguments of its ``predict_by_feat``."""

    def predict(*arguments: Any, **named: Any) -> Any:
        found: list[InstanceData] = []

        def also_unlimited(*outputs: Any, **settings: Any) -> Any:
            found[:] = unlimited(*outputs, **settings)
            return model.bbox_head.predict_by_feat(*outputs, **settings)

        twin = variant(model, bbox_head=variant(model.bbox_head, predict_by_feat=also_unlimited))
        samples = type(model).predict(twin, *arguments, **named)
        for sample, each in zip(samples, found, strict=True):
            sample.unlimited_instances = each
        return samples

    return predict
