"""What the predictors of classifiers and detectors share: reading images."""

import os
import threading
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmengine import fileio
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DATASETS
from PIL import Image

from reot_mm.data.counts import distinct_counts, photo_counts
from reot_mm.data.decoder import file_bytes
from reot_mm.data.image_loading import LoadImage
from reot_mm.data.video import Frame
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadType, BadValue, FileFault
from reot_mm.runtime.configs import with_test_set

from .image_inputs import ImageFile, frames_of, opened
from .pool import images_of
from .predictor import PredictOptions, Predictor, Reporter

THIN = 30  # times as long as wide
_SCOPE = threading.Lock()


class Prepared(NamedTuple):
    inputs: dict[str, Any]  # as the test pipeline gives them
    pixels: np.ndarray  # as loaded, in BGR
    path: str | None
    frame: int | None = None
    time: float | None = None
    load: Callable[[], np.ndarray] | None = None  # gives those pixels again

    @property
    def origin(self) -> dict[str, Any]:
        """The fields of a ``Prediction`` that tell of its image."""
        size = self.pixels.shape[1::-1]
        when = {"frame": self.frame, "time": self.time}
        return {"path": self.path, "size": size, "_load": self.load} | when


class ClassScores(NamedTuple):
    path: str
    scores: np.ndarray  # [K + 1]: how likely the image is to hold each class, and what is of none
    boxes: np.ndarray | None = None  # [K + 1, 4]: where, as x1, y1, x2 and y2


def _pixels(
    load: LoadImage, source: object, path: str | None, declared: Sequence[int]
) -> np.ndarray:
    return load.pixels(source if path is None else file_bytes(path), declared, path, strict=True)


def _frame_pixels(load: LoadImage, path: str, number: int) -> np.ndarray:
    frames = frames_of(opened(path, None))
    frame = next(x for x in frames if isinstance(x, Frame) and x.number == number)
    return load.pixels(frame.rgb, (), path, True)


def scored_dataset(cfg: Config) -> Any:
    """The config of the innermost test set."""
    if not (loader := with_test_set(cfg).get("test_dataloader")):
        raise BadValue("The config has no test pipeline. Add a test_dataloader.")
    return source_datasets(loader.dataset)[0]


class ImagePredictor(Predictor[Prepared]):
    unit = "images"  # what it classifies
    wants_rgb = False  # whether the pipeline was given RGB arrays, where files are loaded as BGR

    @property
    @abstractmethod
    def steps(self) -> list[Any]:
        """The config of its pipeline, which starts by loading a file."""

    @property
    @abstractmethod
    def class_count(self) -> int: ...

    @abstractmethod
    def class_scores(
        self, files: Sequence[ImageFile], options: PredictOptions, reporter: Reporter
    ) -> Iterator[ClassScores]: ...

    def training_images(self) -> list[str]:
        """Those that are on this machine."""
        try:
            with self.scope():
                return images_of(DATASETS.build(self.cfg["train_dataloader"]["dataset"]))
        except (KeyError, TypeError, OSError):  # an export, or a model away from its data
            return []

    @property
    def tells_unknown(self) -> bool:
        return any(getattr(part, "tells_unknown", False) for part in self.model.modules())

    @contextmanager
    def storing_vectors(self) -> Iterator["ImagePredictor"]:
        """A twin whose encoder, if it has one, uses the store that audits and fits share."""
        yield self

    @cached_property
    def classes(self) -> list[str]:  # type: ignore[override]
        """The checkpoint's, which are those of training; or else the config's; or else numbers."""
        names: Any = self.record.classes
        if len(names or ()) != self.class_count:
            names = (scored_dataset(self.cfg).get("metainfo") or {}).get("classes")
            names = fileio.list_from_file(names) if isinstance(names, str) else names
        if names and len(names) == self.class_count:
            return list(map(str, names))
        return list(map(str, range(self.class_count)))

    def training_counts(self) -> tuple[list[int], str]:
        """Of each class, by which it is rare; and what is counted."""
        if photos := self.record.train_photos:
            return photos, "photos"
        if counts := self.record.train_counts:
            return counts, self.unit
        if not self.cfg.get("train_dataloader"):
            raise BadValue("Only the training set can tell the rare classes. Give its config.")
        with self.scope():
            dataset = DATASETS.build(self.cfg.train_dataloader.dataset)
        if self.unit == "objects":
            return photo_counts(dataset), "photos"
        return distinct_counts(dataset), self.unit

    @cached_property
    def load(self) -> LoadImage:
        return LoadImage.like(self.steps[0])

    @cached_property
    def pipeline(self) -> Compose:
        with self.scope():
            return Compose(self.steps[1:])

    def outputs(self, *arguments: Any, **named: Any) -> Iterator[tuple[Prepared, Any]]:
        with _SCOPE:  # mmengine has one for all threads
            self.pipeline  # noqa: B018
        return super().outputs(*arguments, **named)

    def preprocess(self, source: object) -> Prepared:
        if isinstance(source, Frame):
            prepared = self.prepared(
                self.load.pixels(source.rgb, (), source.path, True), source.path
            )
            again = partial(_frame_pixels, self.load, source.path, source.number)
            return prepared._replace(frame=source.number, time=source.time, load=again)
        source = ImageFile(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        path, declared = source if isinstance(source, ImageFile) else (None, ())
        if not isinstance(source, ImageFile | np.ndarray | Image.Image | bytes):
            raise BadType(
                f"An image is a path, an RGB array or a PIL image, got {type(source).__name__}."
            )
        load = partial(_pixels, self.load, source, path, declared)
        return self.prepared(load(), path)._replace(load=load)

    def prepared(self, pixels: np.ndarray, path: str | None) -> Prepared:
        given = np.ascontiguousarray(pixels[..., ::-1]) if self.wants_rgb else pixels
        sides = {"img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}
        try:
            inputs = self.pipeline({"img": given, "img_path": path, "img_id": 0} | sides)
        except (cv2.error, ValueError):
            if max(height := len(pixels), width := pixels.shape[1]) < THIN * min(height, width):
                raise
            raise FileFault(
                f"{path or 'An image'} is too thin to resize: {width} by {height}."
            ) from None
        return Prepared(inputs, pixels, path)

    def forward(self, batch: list[Prepared], model: Any = None) -> list[Any]:
        """``model`` is a ``variant`` of its own."""
        return self.by_shape(batch, (model or self.model).test_step)

    @staticmethod
    def by_shape(batch: list[Prepared], step: Callable[[Any], Any]) -> list[Any]:
        """Images of one shape go together: padding would change their scores."""
        alike, outputs = defaultdict(list), dict[int, Any]()
        for index, each in enumerate(batch):
            alike[each.inputs["inputs"].shape].append(index)
        for indices in alike.values():
            samples = step(pseudo_collate([batch[index].inputs for index in indices]))
            outputs.update(zip(indices, samples, strict=True))
        return [outputs[index] for index in range(len(batch))]
