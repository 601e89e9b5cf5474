"""Finds the objects in new images."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.structures import InstanceData

from reot_mm.checks import check_integer, check_range, warn
from reot_mm.data.limits import SMALLEST_TILE
from reot_mm.errors import BadValue
from reot_mm.metrics.detections import mended
from reot_mm.metrics.thresholds import NEVER, Thresholds
from reot_mm.patches import variant
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.runtime.threshold_hook import threshold_of
from reot_mm.tasks.image_inputs import ImageFile
from reot_mm.tasks.image_predictor import (
    ClassScores,
    ImagePredictor,
    Prepared,
    scored_dataset,
)
from reot_mm.tasks.predictor import Prediction, PredictOptions, Reporter

from .objects import NO_LABEL, one_label_each
from .shipped import RUNNER_UP
from .tiled_objects import PlacedMasks, tiled_objects
from .tiles import Window, seen_in, windows_of

if TYPE_CHECKING:
    from . import Detector

DEFAULT_THRESHOLD = 0.3
FAR_LARGER = 2.5  # times the longer side of the training photos
Select = Callable[[InstanceData], InstanceData]
Forward = Callable[[list[Prepared]], list[Any]]


def _limits_in(module: Any) -> list[Any]:
    parts = parts_of([vars(module).get("test_cfg")])
    return [part for part in parts if "score_thr" in part and "nms" in part]


def keeping_from(module: Any, score: float) -> Any:
    """A twin of a model that drops only what scores less before its last NMS."""
    twins = {name: keeping_from(x, score) for name, x in module._modules.items() if x is not None}
    changed = {name: twin for name, twin in twins.items() if twin is not module._modules[name]}
    if not _limits_in(module):
        return variant(module, **changed) if changed else module
    twin = variant(module, **changed, test_cfg=copy.deepcopy(module.test_cfg))
    for limit in _limits_in(twin):
        limit["score_thr"] = score
    return twin


class DetectorPredictor(ImagePredictor):
    family: "Detector"
    unit = "objects"
    takes = ("threshold", "thresholds", "all_classes", "show_dir", "image_column", "tile", "every")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.batch_size = 1 if get_device() == "cpu" else 4  # a CPU gains nothing from more
        self._warned: set[str] = set()
        self._threshold = threshold_of(self.record, self.checkpoint, self.model)
        # An export has it in its config.
        self.threshold = (
            self._threshold.value if self._threshold else self.cfg.get("score_threshold")
        )

    def prepared_config(self, cfg: Config) -> Config:
        cfg.default_scope = "mmdet"
        return cfg

    @cached_property
    def steps(self) -> list[Any]:  # type: ignore[override]
        steps = scored_dataset(self.cfg)["pipeline"]
        return [step for step in steps if "Annotations" not in type_name(step)]

    @property
    def class_count(self) -> int:
        heads = (each for name, each in self.model.named_modules() if "rpn_head" not in name)
        return next(each.num_classes for each in heads if getattr(each, "num_classes", None))

    @property
    def score_limits(self) -> list[Any]:
        """The settings in the built model that drop low scores before its last NMS."""
        return [part for each in self.model.modules() for part in _limits_in(each)]

    def lowest_scores(self, options: PredictOptions) -> tuple[np.ndarray, str]:
        """The threshold of each class, and where those come from."""
        if options.thresholds and options.threshold is not None:
            raise BadValue("Give one of threshold and thresholds.")
        if options.thresholds:
            origin = f"the thresholds of {options.thresholds}"
            return Thresholds.read(options.thresholds).of(self.classes), origin
        if options.threshold is None and (own := self.cfg.get("score_thresholds")):
            return np.array(own), "the export's threshold for each class"
        if options.threshold is not None:
            shared = check_range("--threshold", options.threshold, 0, 1)
            return np.full(len(self.classes), shared), f"threshold {shared:g}"
        # Only the user may go below the config.
        floors = [limit["score_thr"] for limit in self.score_limits]
        shared = max([self.threshold or DEFAULT_THRESHOLD, *floors])
        origin = f"threshold {shared:.3f}, the best in validation"
        if self._threshold and not self._threshold.weights:
            origin = (
                f"threshold {shared:.3f}, carried over from an earlier model. `reot test` "
                "chooses its own"
            )
        elif not self.threshold:
            origin = (
                f"threshold {shared:g}, since no validation of these weights is on record. "
                "`reot test` on the validation set records one"
            )
        return np.full(len(self.classes), shared), origin

    def selecting(self, select: Select, floor: float, lowest: float) -> Any:
        """A twin of the model that outlines only what ``select`` returns; None if it has none.

        Args:
            floor: The lowest score that ``select`` is to see.
            lowest: No detection that scores less will be selected.
        """
        return None

    def outputs(
        self,
        inputs: Iterable[object],
        options: PredictOptions,
        reporter: Reporter,
        forward: Forward | None = None,
    ) -> Iterator[tuple[Prepared, Any]]:
        if forward is None:  # so that a file of thresholds is read once
            lowest, _ = self.lowest_scores(options)
            forward = partial(self._detect, lowest=lowest, all_classes=options.all_classes)
            if tile := self.tile_side(options):
                forward = partial(self._by_tiles, forward, tile, options.all_classes)
            else:
                forward = partial(self._whole, forward)
        return super().outputs(inputs, options, reporter, forward)

    def tile_side(self, options: PredictOptions) -> int | None:
        """A model that was trained on tiles predicts by them."""
        tile = self.cfg.get("tile") if options.tile is None else options.tile
        return None if tile is None else check_integer("--tile", tile, SMALLEST_TILE)

    def _whole(self, forward: Forward, batch: list[Prepared]) -> list[Any]:
        for each in batch:
            usual = self.record.train_side or max(each.inputs["inputs"].shape[1:])
            if (side := max(each.pixels.shape[:2])) > FAR_LARGER * usual:
                self._warn_once(
                    "large",
                    f"{each.path or 'An image'} is {side:,} pixels long, and the model is used to "
                    f"{usual:,}. If its objects are no larger than those of training, they shrink "
                    f"too much to be found: add --tile {usual}.",
                )
        return forward(batch)

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warn(message)

    def _in_windows(
        self, forward: Forward, photo: Prepared, windows: Sequence[Window], tile: int
    ) -> Iterator[tuple[Window, np.ndarray, InstanceData]]:
        """Each with the factors of its boxes, and its output."""
        for start in range(0, len(windows), self.batch_size):
            some = windows[start : start + self.batch_size]
            parts, factors = zip(*(seen_in(photo.pixels, x, tile) for x in some), strict=True)
            outputs = forward([self.prepared(each, photo.path) for each in parts])
            yield from zip(some, factors, outputs, strict=True)

    def _by_tiles(
        self, forward: Forward, tile: int, all_classes: bool, batch: list[Prepared]
    ) -> list[Any]:
        def instances(parts: list[Prepared]) -> list[InstanceData]:
            return [each.pred_instances for each in forward(parts)]

        samples = [each.inputs["data_samples"].new() for each in batch]
        for photo, sample in zip(batch, samples, strict=True):
            detect = partial(self._in_windows, instances, photo, tile=tile)
            sample.pred_instances = tiled_objects(detect, photo.origin["size"], tile, all_classes)
        return samples

    def _detect(self, batch: list[Prepared], lowest: np.ndarray, all_classes: bool) -> list[Any]:
        most = min((x.get("max_per_img", math.inf) for x in self.score_limits), default=math.inf)

        def reaching(found: InstanceData) -> np.ndarray:
            needed = lowest[found.labels.long().cpu().numpy()]
            return np.flatnonzero(found.scores.cpu().double().numpy() >= needed)

        def select(found: InstanceData) -> InstanceData:
            if found.scores.isnan().any():
                raise BadValue("The model predicts NaN. It has diverged: lower the learning rate.")
            if lowest.min() > 0 and len(reaching(found)) >= most > 0:
                self._warn_once(
                    "limit",
                    f"A photo has reached the model's limit of {most} detections, so some may be "
                    "missing. Give a small --tile, or raise max_per_img under model.test_cfg.",
                )
            found = found if all_classes or "second_labels" in found else one_label_each(found)
            return found[torch.from_numpy(reaching(found)).to(found.scores.device)]

        least = 0.999 * float(lowest.min())
        # A runner-up scores low, but is not worth a mask as large as the photo.
        floor = least if all_classes else min(least, RUNNER_UP)
        if (model := self.selecting(select, floor, least)) is None:
            has_masks = not all_classes and self.family.predicts_masks(self.cfg)
            model = keeping_from(self.model, least if has_masks else floor)
        samples = self.forward(batch, model)
        for sample in samples:
            (found := sample.pred_instances).set_data(mended(found, sample.ori_shape))
            sample.pred_instances = select(found).cpu()
        return samples

    def postprocess(self, prepared: Prepared, output: Any) -> Prediction:
        found = output.pred_instances
        found = found[found.scores.argsort(descending=True, stable=True)]
        labels, more = found.labels.long().numpy(), dict[str, Any]()
        if "second_labels" in found:
            seconds = found.second_labels.tolist()
            more["second_names"] = [None if x == NO_LABEL else self.classes[x] for x in seconds]
            more["second_scores"] = found.second_scores.numpy()
        if "unknown" in found:
            more["unknown"] = found.unknown.numpy()
        if "masks" in found:
            more["masks"] = found.masks.bool().numpy()
        elif "patches" in found:
            more["masks"] = PlacedMasks(found.patches, prepared.pixels.shape[:2])
        return Prediction(
            [self.classes[label] for label in labels],
            found.scores.float().numpy(),
            labels,
            boxes=found.bboxes.float().numpy(),
            **prepared.origin,
            **more,
        )

    def unlimited(self, model: Any) -> Callable:
        """As the family's, without masks. An object that is like no class has the label K."""
        return self.family.unlimited(model, defaultdict(list))

    def class_scores(
        self, files: Sequence[ImageFile], options: PredictOptions, reporter: Reporter
    ) -> Iterator[ClassScores]:
        """From below every threshold and limit, since that is where rare classes score."""
        tile = self.tile_side(options)

        def without_limits(batch: list[Prepared]) -> list[InstanceData]:
            model = keeping_from(self.model, NEVER)  # or what passed would get a mask
            model = variant(model, predict=self.unlimited(model))
            return [each.unlimited_instances for each in self.forward(batch, model)]

        def at_input_size(batch: list[Prepared]) -> list[InstanceData]:
            """So that masks are not enlarged to the photo's size."""
            samples = [each.inputs["data_samples"] for each in batch]
            scales = [each.scale_factor for each in samples]
            for sample in samples:
                sample.set_metainfo({"ori_shape": sample.img_shape, "scale_factor": (1.0, 1.0)})
            found = [x.pred_instances for x in self.forward(batch, keeping_from(self.model, 0))]
            for each, scale in zip(found, scales, strict=True):
                each.bboxes = each.bboxes / each.bboxes.new_tensor(scale).repeat(2)
            return found

        def best_objects(photo: Prepared) -> ClassScores:
            best, boxes = np.zeros(len(self.classes) + 1), np.zeros((len(self.classes) + 1, 4))
            forward = at_input_size if self.family.fixed_ap_fault(self.cfg) else without_limits
            windows = windows_of(photo.origin["size"], side := tile or max(photo.pixels.shape[:2]))
            for window, factors, found in self._in_windows(forward, photo, windows, side):
                found = found.cpu()
                labels, scores = found.labels.long().numpy(), found.scores.float().numpy()
                np.maximum.at(best, labels, scores)
                leading = scores == best[labels]
                boxes[labels[leading]] = (
                    found.bboxes.float().numpy()[leading] * factors + window[:2] * 2
                )
            return ClassScores(str(photo.path), best, boxes)

        def each_best(batch: list[Prepared]) -> list[ClassScores]:
            return list(map(best_objects, batch))

        each_photo = self.outputs(
            files, options, reporter, each_best if tile else partial(self._whole, each_best)
        )
        return (found for _, found in each_photo)
