"""COCO's AP, also for rare, common and frequent classes."""

from collections.abc import Sequence
from typing import Any

from reot_mm.checks import check_choice, check_integer, check_range
from reot_mm.data.rarity import COMMON_UP_TO, RARE_UP_TO
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue

from .benchmark_ap import AP_ITEMS
from .detector_scores import MORE_ITEMS
from .lvis_metric import FastLVISMetric
from .truth import CocoFile


class FastCocoMetric(FastLVISMetric):
    """The metrics of ``FastLVISMetric`` for a plain COCO file, by COCO's rules.

    Args:
        class_counts: The training count of each class, which decides its group.
            ``ClassCountsHook`` and ``QSchedulerHook`` supply them.
        rare_up_to: A class with at most this many is rare.
        common_up_to: One with more than this is frequent.
        max_dets: The limit of detections for each class of an image.
        rare_by: What those hooks count: a class's ``'objects'``, or the ``'photos'`` that it is in,
            as LVIS does.
        **common: ``ann_file``, ``metric``, ``classwise`` and the rest of ``FastLVISMetric``.
    """

    default_prefix = "coco"
    file_type: Any = CocoFile

    def __init__(
        self,
        class_counts: Sequence[float] | None = None,
        rare_up_to: float = RARE_UP_TO,
        common_up_to: float = COMMON_UP_TO,
        max_dets: int = 100,
        rare_by: str = "objects",
        **common: Any,
    ) -> None:
        super().__init__(**common)
        for name in self.metrics:
            check_choice("metric", name, ("bbox", "segm"))
        for item in self.metric_items or ():
            check_choice("each of metric_items", item, AP_ITEMS + MORE_ITEMS)
        check_choice("backend", self.backend, ("hotcoco",))
        self.train_counts = class_counts
        self.counts_photos = check_choice("rare_by", rare_by, ("objects", "photos")) == "photos"
        self.rare_up_to = check_range("rare_up_to", rare_up_to)
        self.common_up_to = check_range("common_up_to", common_up_to, rare_up_to)
        if "proposal_nums" in common:  # CocoMetric's name for it, whose largest is the limit
            if max_dets not in (100, max(self.proposal_nums)):
                raise BadValue("max_dets and proposal_nums set the same limit. Give one of them.")
            max_dets = max(self.proposal_nums)
        self.max_dets = check_integer("max_dets", max_dets, 1)

    def check_ready(self) -> None:
        super().check_ready()
        counts, classes = self.train_counts, len(self.truth.categories)
        if not self.format_only and (counts is None or len(counts) != classes):
            raise BadValue(
                f"FastCocoMetric needs a training count for each of {classes} classes. Add "
                "default_hooks = dict(class_counts=dict(type='ClassCountsHook')), or class_counts."
            )
        if counts is not None and len(counts) == classes:
            self.truth.group_by_counts(counts, self.rare_up_to, self.common_up_to)
        self.truth.max_dets = self.max_dets

    def _label_names(self) -> Sequence[str] | None:
        if names := super()._label_names():
            return names
        # CocoDataset keeps the categories that `classes` names, in the file's order.
        wanted = set(map(class_name, (self.dataset_meta or {}).get("classes") or ()))
        names = [each["name"] for each in self.truth.categories if each["name"] in wanted]
        if len(set(names)) < len(names):
            raise BadValue(
                f"{self.truth.path} has two categories of one name. Use AnnotatedImages."
            )
        return names
