"""Finds the objects in new images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.structures import InstanceData

from reot_mm.checks import check_integer, check_range, warn
from reot_mm.data.limits import SMALLEST_TILE
from reot_mm.data.video import Video
from reot_mm.errors import BadValue
from reot_mm.metrics.detections import mended
from reot_mm.metrics.thresholds import NEVER, Thresholds
from reot_mm.patches import replaced
from reot_mm.runtime.checkpoints import our_entry
from reot_mm.runtime.config_parts import parts_of, type_name
from reot_mm.runtime.threshold_hook import noted_threshold
from reot_mm.tasks.image_predictor import (
    ClassScores,
    ImageFile,
    ImagePredictor,
    Prepared,
    common_folder,
    scored_dataset,
)
from reot_mm.tasks.predictor import Prediction, PredictOptions, Reporter, Written

from .coco_file import write_coco_file
from .objects import NO_LABEL, one_label_each
from .shipped import RUNNER_UP
from .tiled_objects import PlacedMasks, joined
from .tiles import tiles_of

DEFAULT_THRESHOLD = 0.3
FAR_LARGER = 2.5  # times the longer side of the training photos
Select = Callable[[Any], Any]


class DetectorPredictor(ImagePredictor):
    takes = ("threshold", "thresholds", "all_classes", "show_dir", "image_column", "tile", "every")
    suffix = drafts_suffix = ".json"
    _has_warned = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.batch_size = 1 if get_device() == "cpu" else 4  # a CPU gains nothing from more
        self.threshold = noted_threshold(self.checkpoint, self.model)
        self.threshold = self.threshold or self.cfg.get("score_threshold")  # as an export has it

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
        settings = (getattr(each, "test_cfg", None) for each in self.model.modules())
        return [part for part in parts_of(list(settings)) if "score_thr" in part and "nms" in part]

    @contextmanager
    def keeping_from(self, score: float) -> Iterator[None]:
        own = [limit["score_thr"] for limit in self.score_limits]
        for limit in self.score_limits:
            limit["score_thr"] = score
        try:
            yield
        finally:
            for limit, earlier in zip(self.score_limits, own, strict=True):
                limit["score_thr"] = earlier

    def lowest_scores(self, options: PredictOptions) -> tuple[np.ndarray, str]:
        """The threshold of each class, and where those come from."""
        if options.thresholds and options.threshold is not None:
            raise BadValue("Give one of threshold and thresholds.")
        if options.thresholds:
            origin = f"the thresholds of {options.thresholds}"
            return Thresholds.read(options.thresholds).of(self.classes), origin
        if options.threshold is not None:
            shared = check_range("--threshold", options.threshold, 0, 1)
            return np.full(len(self.classes), shared), f"threshold {shared:g}"
        # Only the user may go below the config.
        floors = [limit["score_thr"] for limit in self.score_limits]
        shared = max([self.threshold or DEFAULT_THRESHOLD, *floors])
        origin = f"threshold {shared:.3f}, the best in validation"
        if not self.threshold:
            origin = (
                f"threshold {shared:g}, since no validation of these weights is on record beside "
                "the checkpoint. `reot test` on the validation set records one"
            )
        return np.full(len(self.classes), shared), origin

    def before_masks(self, select: Select, lowest: float) -> AbstractContextManager | None:
        """Within it, only the detections that ``select`` returns get masks. None if all do.

        Args:
            lowest: No detection that scores less will be selected.
        """
        return None

    def outputs(
        self, inputs: Any, options: PredictOptions, reporter: Reporter, forward: Any = None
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

    def _whole(self, forward: Callable, batch: list[Prepared]) -> list[Any]:
        for each in batch:
            usual = our_entry(self.meta).get("train_side") or max(each.inputs["inputs"].shape[1:])
            if (side := max(each.pixels.shape[:2])) > FAR_LARGER * usual and not self._has_warned:
                self._has_warned = True
                warn(
                    f"{each.path or 'An image'} is {side:,} pixels long, and the model is used to "
                    f"{usual:,}. If its objects are no larger than those of training, they shrink "
                    f"too much to be found: add --tile {usual}."
                )
        return forward(batch)

    def _over_tiles(self, forward: Callable, photo: Prepared, tile: int | None) -> Iterator[Any]:
        """Each tile with its output, a batch at a time. Without a ``tile``, the photo is one."""
        height, width = photo.pixels.shape[:2]
        tiles = tiles_of(width, height, tile or max(width, height))
        for start in range(0, len(tiles), self.batch_size):
            some = tiles[start : start + self.batch_size]
            parts = (np.ascontiguousarray(photo.pixels[y1:y2, x1:x2]) for x1, y1, x2, y2 in some)
            yield from zip(
                some, forward([self.prepared(x, photo.path) for x in parts]), strict=True
            )

    def _by_tiles(
        self, forward: Callable, tile: int, all_classes: bool, batch: list[Prepared]
    ) -> list[Any]:
        samples = [each.inputs["data_samples"].new() for each in batch]
        for photo, sample in zip(batch, samples, strict=True):
            parts = ((at, x.pred_instances) for at, x in self._over_tiles(forward, photo, tile))
            sample.pred_instances = joined(parts, photo.origin["size"], all_classes)
        return samples

    def _detect(self, batch: list[Prepared], lowest: np.ndarray, all_classes: bool) -> list[Any]:
        def select(found: Any) -> Any:
            if found.scores.isnan().any():
                raise BadValue("The model predicts NaN. It has diverged: lower the learning rate.")
            found = found if all_classes or "second_labels" in found else one_label_each(found)
            needed = lowest[found.labels.long().cpu().numpy()]
            reached = np.flatnonzero(found.scores.double().cpu().numpy() >= needed)
            return found[torch.from_numpy(reached)]

        with ExitStack() as stack:
            floor = 0.999 * float(lowest.min())
            if early := self.before_masks(select, floor):
                stack.enter_context(early)
            # A runner-up scores low, but is not worth a mask as large as the photo.
            if not all_classes and (early or not self.family.predicts_masks(self.cfg)):
                floor = min(floor, RUNNER_UP)
            stack.enter_context(self.keeping_from(floor))
            samples = self.forward(batch, PredictOptions())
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

    def class_scores(self, files: Sequence[ImageFile], reporter: Reporter) -> Iterator[ClassScores]:
        """From below every threshold and limit, since that is where rare classes score."""
        lifts_limits = not self.family.fixed_ap_fault(self.cfg)

        def forward(batch: list[Prepared]) -> list[Any]:
            if lifts_limits:  # and whatever passed the threshold would get a mask
                with (
                    self.keeping_from(NEVER),
                    self.family.collecting(self.model, defaultdict(list)),
                ):
                    return [x.unlimited_instances for x in self.forward(batch, PredictOptions())]
            scales = [each.inputs["data_samples"].scale_factor for each in batch]
            with self.keeping_from(0), self._at_input_size():
                found = [x.pred_instances for x in self.forward(batch, PredictOptions())]
            for each, scale in zip(found, scales, strict=True):
                each.bboxes = each.bboxes / each.bboxes.new_tensor(scale).repeat(2)
            return found

        def best_objects(photo: Prepared) -> ClassScores:
            best, boxes = np.zeros(len(self.classes)), np.zeros((len(self.classes), 4))
            for tile, found in self._over_tiles(forward, photo, self.tile_side(PredictOptions())):
                labels, scores = (
                    found.labels.long().cpu().numpy(),
                    found.scores.float().cpu().numpy(),
                )
                np.maximum.at(best, labels, scores)
                leading = scores == best[labels]
                boxes[labels[leading]] = found.bboxes.float().cpu().numpy()[leading] + tile[:2] * 2
            return ClassScores(photo.path, best, boxes)

        each_photo = self.outputs(
            files, PredictOptions(), reporter, lambda batch: list(map(best_objects, batch))
        )
        return (found for _, found in each_photo)

    def write_drafts(self, files: Sequence[ImageFile], root: Path, out: Path) -> None:
        write_coco_file(
            out, self.predictions(files, PredictOptions(), Reporter()), self.classes, root
        )

    def _at_input_size(self) -> AbstractContextManager:
        """Masks are not enlarged to the photo's size."""
        predict = self.model.predict

        def small(inputs: Any, samples: list[Any]) -> Any:
            for sample in samples:
                sample.set_metainfo({"ori_shape": sample.img_shape, "scale_factor": (1.0, 1.0)})
            return predict(inputs, samples)

        return replaced(self.model, "predict", small)

    @cached_property
    def _visualizer(self) -> Any:
        from mmdet.visualization import DetLocalVisualizer

        return DetLocalVisualizer()

    def drawn(self, rgb: np.ndarray, found: Prediction) -> np.ndarray:
        fields = {"bboxes": found.boxes, "scores": found.scores, "labels": found.labels}
        # By tiles, only boxes: the visualizer would hold each mask at the whole photo's size.
        fields |= {"masks": found.masks} if isinstance(found.masks, np.ndarray) else {}
        instances = InstanceData(**{key: torch.from_numpy(each) for key, each in fields.items()})
        return self._visualizer._draw_instances(rgb, instances, self.drawn_names, "random")

    def write(
        self, source: Path, out: Path, options: PredictOptions, reporter: Reporter
    ) -> Written:
        _, origin = self.lowest_scores(options)
        inputs = self.inputs_of(source, options, reporter)
        found = self.predictions_of(inputs, options, reporter)
        counts = write_coco_file(out, found, self.classes, common_folder(inputs))
        given, unit = (counts, "frames") if isinstance(inputs, Video) else (inputs, "images")
        with_objects = sum(map(bool, counts))
        return Written(len(given), len(counts), "", sum(counts), with_objects, origin, unit)
