"""A drop-in for mmdet's ``LVISMetric``."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.evaluation import eval_recalls
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from reot_mm.checks import check_choice, check_flag, check_range, warn
from reot_mm.data.memory import collector_paused
from reot_mm.data.text import class_name
from reot_mm.environment import require
from reot_mm.errors import BadValue
from reot_mm.files import written_whole

from .benchmark_ap import AP_ITEMS, AR_ITEMS, official_tables, tables_of
from .detections import Detections
from .detector_scores import MORE_ITEMS, detector_scores
from .matching import best_rows, match
from .mistakes import describe_detector
from .truth import LVISFile

IMAGES_BETWEEN_PRUNING = 500
BACKENDS = ("hotcoco", "lvis")


class FastLVISMetric(BaseMetric):
    """LVIS box and mask AP, with the arguments and result keys of ``LVISMetric``, unrounded.

    It adds ``pooled_AP`` and ``macro_F1`` with its threshold, and with ``FixedAPHook``
    ``fixed_AP``.

    Args:
        ann_file: The LVIS-format file that the dataset reads.
        metric: Any of ``'bbox'``, ``'segm'``, ``'proposal'`` and ``'proposal_fast'``.
        classwise: Also give each class's AP as ``NAME_precision``, for the last of the metrics.
        proposal_nums: The limits for ``'proposal_fast'``. AP always counts 300 per image.
        iou_thrs: The IoU thresholds to average over; 0.5 to 0.95 if not given.
        metric_items: The metrics to return, such as ``['AP', 'APr', 'AR@300']``.
        format_only: Export the results and score nothing.
        outfile_prefix: Export to ``PREFIX.bbox.json`` and ``PREFIX.segm.json``.
        backend: ``'hotcoco'``, our matching on that library's overlaps; or ``'lvis'``, the official
            API.
    """

    default_prefix = "lvis"
    file_type: Any = LVISFile
    results: list[tuple[Detections, Any]]
    # A command sets these for its report, and then reads `resampled` and `mistakes`.
    resamples, describes, counts_photos = 0, False, False
    model_threshold: float | None = None
    mistakes: dict[str, Any] | None = None

    def __init__(
        self,
        ann_file: str | None = None,
        metric: str | Sequence[str] = "bbox",
        classwise: bool = False,
        proposal_nums: Sequence[int] = (100, 300, 1000),
        iou_thrs: float | Sequence[float] | None = None,
        metric_items: Sequence[str] | None = None,
        format_only: bool = False,
        outfile_prefix: str | None = None,
        collect_device: str = "cpu",
        prefix: str | None = None,
        file_client_args: dict | None = None,
        backend_args: dict | None = None,
        backend: str = "hotcoco",
    ) -> None:
        super().__init__(collect_device=collect_device, prefix=prefix)
        if ann_file is None:
            raise BadValue(
                f"{type(self).__name__} needs ann_file, the file that the dataset reads."
            )
        if format_only and outfile_prefix is None:
            raise BadValue("format_only=True needs outfile_prefix, the place of the results.")
        if file_client_args is not None:
            raise BadValue("MMDetection has dropped file_client_args. Use backend_args.")
        self.metrics = [metric] if isinstance(metric, str) else list(metric)
        for name in self.metrics:
            check_choice("metric", name, ("bbox", "segm", "proposal", "proposal_fast"))
        for item in metric_items or ():
            check_choice("each of metric_items", item, AP_ITEMS + MORE_ITEMS + AR_ITEMS)
        self.iou_thrs = np.linspace(0.5, 0.95, 10) if iou_thrs is None else np.atleast_1d(iou_thrs)
        for threshold in self.iou_thrs.tolist():
            check_range("each of iou_thrs", threshold, 0, 1)
        self.backend = check_choice("backend", backend, BACKENDS)
        if backend == "lvis":
            require("lvis", purpose="backend='lvis'")
        self.classwise = check_flag("classwise", classwise)
        self.proposal_nums = list(proposal_nums)
        unused = self.file_type.lvis_style and "proposal_fast" not in self.metrics
        if unused and self.proposal_nums not in ([100, 300, 1000], [300]):
            warn(
                "proposal_nums serves only metric='proposal_fast'. LVIS's AP counts 300 per image."
            )
        self.metric_items = metric_items
        self.format_only = check_flag("format_only", format_only)
        self.outfile_prefix = outfile_prefix
        self.resampled: dict[str, list[float]] = {}

        # Read now, so that a faulty file stops the run before training; only one rank scores.
        if is_main_process():
            self.truth = self.file_type(ann_file, backend_args)
            if not format_only:
                self.truth.check_scorable(masks="segm" in self.metrics)
            if classwise:
                self.truth.category_names()  # refuses two of one name, which would share a key

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if "segm" in self.metrics and "masks" not in sample["pred_instances"]:
                raise BadValue("metric='segm' needs a model that predicts masks. Use 'bbox'.")
            unlimited = None
            if "unlimited_instances" in sample:
                unlimited = Detections.from_sample(sample, "unlimited_instances")
                if len(self.results) % IMAGES_BETWEEN_PRUNING == 0:
                    self._prune()
            self.results.append((Detections.from_sample(sample), unlimited))

    def _prune(self) -> None:
        """Forget the detections that better ones have since pushed out of fixed AP's limit."""
        kept = best_rows([unlimited for _, unlimited in self.results], "bbox")
        self.results = [
            (own, unlimited.take(np.flatnonzero(rows)))
            for (own, unlimited), rows in zip(self.results, kept, strict=True)
        ]

    def labels_by_image(self) -> dict[Any, list[int]]:
        """The classes that each image has objects of. Every rank must call it."""
        shared: list[Any] = [None]
        if is_main_process():
            self.check_ready()
            by_image, label_of = self.truth.annotations_by_image(), self.truth.label_of
            shared = [
                {key: [label_of[a["category_id"]] for a in by_image[key]] for key in by_image}
            ]
        broadcast_object_list(shared)
        return shared[0]

    def check_ready(self) -> None:
        """Refuse what would stop the scoring. Only the main process has the file to check."""
        if names := self._label_names():
            self.truth.label_by_name(names)

    @collector_paused()
    def compute_metrics(self, pairs: list[tuple[Detections, Any]]) -> dict[str, float]:
        results = [own for own, _ in pairs]
        unlimited = [each for _, each in pairs if each is not None]
        self.check_ready()
        self.truth.check_results(results)
        if len(results) < len(self.truth.images):
            warn(
                f"Only {len(results)} of the {len(self.truth.images)} images in {self.truth.path} "
                "were predicted. The objects of the others count as missed."
            )
        if self.outfile_prefix is not None:
            self._export(results)
        figures: dict[str, float] = {}
        for metric in [] if self.format_only else self.metrics:
            if metric == "proposal_fast":
                figures |= self._proposal_recall(results)
                continue
            kind = "segm" if metric == "segm" else "bbox"
            matches = match(self.truth, results, kind, self.iou_thrs, by_size=True)
            if self.backend == "lvis" and any(len(each.labels) for each in results):
                tables = official_tables(self.truth, results, kind, self.iou_thrs)
            else:
                tables = tables_of(matches, self.truth, self.iou_thrs)
            summary = tables.summary()
            if metric == "proposal":
                figures |= {item: summary[item] for item in self.metric_items or AR_ITEMS}
                continue
            if self.classwise:
                figures |= {f"{name}_precision": ap for name, ap in tables.class_ap().items()}
            every = match(self.truth, unlimited, kind, self.iou_thrs) if unlimited else None
            more = detector_scores(self.truth, matches, every, len(self.iou_thrs), self.resamples)
            summary |= more.values
            if self.describes and metric == self.metrics[-1]:
                threshold = self.model_threshold or more.values["macro_F1_threshold"]
                self.mistakes = describe_detector(self.truth, results, matches, threshold)
                self.mistakes["counted"] = "photos" if self.counts_photos else "objects"
            if absent := [item for item in self.metric_items or () if item not in summary]:
                warn(f"{absent[0]} is left out: FixedAPHook did not run in this evaluation.")
            items = [item for item in self.metric_items or AP_ITEMS + MORE_ITEMS if item in summary]
            figures |= {f"{metric}_{item}": summary[item] for item in items}
            self.resampled |= {
                f"{self.prefix}/{metric}_{item}": each for item, each in more.resampled.items()
            }
        return figures

    def class_names(self, num_classes: int) -> list[str]:
        return list(self._label_names() or (str(each["name"]) for each in self.truth.categories))

    def _label_names(self) -> Sequence[str] | None:
        """None where the labels follow the order of the file."""
        meta = self.dataset_meta or {}
        return list(map(class_name, meta["classes"])) if meta.get("labels_by_name") else None

    def _export(self, results: list[Detections]) -> None:
        has_masks = any(each.masks is not None for each in results)
        for kind in ["bbox", "segm"] if has_masks else ["bbox"]:
            path = Path(f"{self.outfile_prefix}.{kind}.json")
            # An image at a time: all records at once would take gigabytes.
            images = (list(each.records(kind, self.truth.category_ids)) for each in results)
            with written_whole(path) as partial, partial.open("w") as file:
                file.write("[")
                for index, records in enumerate(filter(None, images)):
                    file.write(("," if index else "") + json.dumps(records)[1:-1])
                file.write("]")
            print_log(f"Wrote {path}", "current")

    def _proposal_recall(self, results: list[Detections]) -> dict[str, float]:
        objects = self.truth.annotations_by_image()
        limits = self.proposal_nums
        recalled = np.zeros(len(limits))
        # An image at a time: on current numpy, mmdet crashes when their object counts differ.
        for each in results:
            if boxes := [annotation["bbox"] for annotation in objects[each.image_id]]:
                corners = np.array(boxes, dtype=np.float32)
                corners[:, 2:] += corners[:, :2]
                found = np.hstack([each.boxes[:, :2], each.boxes[:, :2] + each.boxes[:, 2:]])
                recalls = eval_recalls([corners], [found], limits, self.iou_thrs, "silent")
                recalled += len(boxes) * recalls.mean(axis=1)
        shares = (recalled / len(self.truth.annotations)).tolist()
        return {f"AR@{limit}": share for limit, share in zip(limits, shares, strict=True)}
