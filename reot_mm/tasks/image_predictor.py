"""What the predictors of classifiers and detectors share: reading images, and drawing on them."""

import os
import threading
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby
from pathlib import Path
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
from reot_mm.data.unlabelled import images_named_by, other_files
from reot_mm.data.video import Frame, Video, VideoWriter
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadType, BadValue, FileFault
from reot_mm.files import written_whole
from reot_mm.runtime.config_parts import in_data_root
from reot_mm.runtime.configs import LOADERS, with_test_set

from .image_inputs import ImageFile, Pictures, common_folder, frames_of, opened
from .predictor import Prediction, PredictOptions, Predictor, Reporter

THIN = 30  # times as long as wide
_SCOPE = threading.Lock()


class Prepared(NamedTuple):
    inputs: dict[str, Any]  # as the test pipeline gives them
    pixels: np.ndarray  # as loaded, in BGR
    path: str | None
    frame: int | None = None
    time: float | None = None

    @property
    def origin(self) -> dict[str, Any]:
        """The fields of a ``Prediction`` that tell of its image."""
        size = self.pixels.shape[1::-1]
        return {"path": self.path, "size": size, "frame": self.frame, "time": self.time}


class ClassScores(NamedTuple):
    path: Any
    scores: np.ndarray  # [K]: how likely the image is to hold each class
    boxes: np.ndarray | None = None  # [K, 4]: where, as x1, y1, x2 and y2


def scored_dataset(cfg: Config) -> Any:
    """The config of the innermost test set."""
    if not (loader := with_test_set(cfg).get("test_dataloader")):
        raise BadValue("The config has no test pipeline. Add a test_dataloader.")
    return source_datasets(loader.dataset)[0]


class ImagePredictor(Predictor):
    wants_rgb = False  # whether the pipeline was given RGB arrays, where files are loaded as BGR
    drafts_suffix: str | None = None

    @property
    @abstractmethod
    def steps(self) -> list[Any]:
        """The config of its pipeline, which starts by loading a file."""

    @property
    @abstractmethod
    def class_count(self) -> int: ...

    @abstractmethod
    def drawn(self, rgb: np.ndarray, found: Prediction) -> np.ndarray: ...

    @abstractmethod
    def class_scores(
        self, files: Sequence[ImageFile], options: PredictOptions, reporter: Reporter
    ) -> Iterator[ClassScores]: ...

    def write_drafts(
        self, files: Sequence[ImageFile], options: PredictOptions, root: Path, out: Path
    ) -> None:
        """Write their predictions for a labelling tool, if ``drafts_suffix`` says that it can."""
        raise NotImplementedError

    def training_images(self) -> list[str]:
        """Those that are on this machine."""
        try:
            with self.scope():
                sources = source_datasets(DATASETS.build(self.cfg["train_dataloader"]["dataset"]))
        except (KeyError, TypeError, OSError):  # an export, or a model away from its data
            return []
        infos = (each.get_data_info(index) for each in sources for index in range(len(each)))
        paths = dict.fromkeys(x.get("tile_of") or x.get("img_path") or "" for x in infos)
        return list(filter(os.path.isfile, paths))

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
        unit = self.family.recipe.unit
        if photos := self.record.train_photos:
            return photos, "photos"
        if counts := self.record.train_counts:
            return counts, unit
        if not self.cfg.get("train_dataloader"):
            raise BadValue("Only the training set can tell the rare classes. Give its config.")
        with self.scope():
            dataset = DATASETS.build(self.cfg.train_dataloader.dataset)
        if unit == "objects":
            return photo_counts(dataset), "photos"
        return distinct_counts(dataset), unit

    @cached_property
    def load(self) -> LoadImage:
        return LoadImage.like(self.steps[0])

    @cached_property
    def pipeline(self) -> Compose:
        with self.scope():
            return Compose(self.steps[1:])

    def listed(self, inputs: Any, options: PredictOptions) -> Any:
        is_batch = isinstance(inputs, np.ndarray) and inputs.ndim == 4
        if isinstance(inputs, str | os.PathLike):
            return self.inputs_of(Path(inputs), options, Reporter())
        if isinstance(inputs, np.ndarray | Image.Image | bytes) and not is_batch:
            inputs = [inputs]
        if isinstance(inputs, Collection):
            return Pictures(inputs, options.every, Reporter())
        return (frame for each in inputs for frame in frames_of(opened(each, options.every)))

    def inputs_of(self, source: Path, options: PredictOptions, reporter: Reporter) -> Pictures:
        files = self.files_named_by(source, options.image_column, reporter)
        return Pictures(files, options.every, reporter)

    def files_named_by(
        self, source: Path, image_column: str | None, reporter: Reporter
    ) -> list[ImageFile]:
        """Of an image, a film, a folder, a list, a CSV file or a COCO file."""
        sizes = images_named_by(source, image_column, self._image_folder_of(source))
        if others := other_files(source):
            reporter.ignored(others)
        return [ImageFile(path, size or ()) for path, size in sizes.items()]

    def still_images(
        self, source: Path, image_column: str | None, reporter: Reporter
    ) -> list[ImageFile]:
        """For a command that reads one picture of each file."""
        files = [opened(each, None) for each in self.files_named_by(source, image_column, reporter)]
        for film in (each for each in files if not isinstance(each, ImageFile)):
            reporter.skipped(FileFault(f"{film.path} has several frames. Save each as an image."))
        return [each for each in files if isinstance(each, ImageFile)]

    def _image_folder_of(self, annotations: Path) -> Path | None:
        """Where the config looks for the images of this file, if it is one of its own."""
        loaders = filter(None, map(self.cfg.get, LOADERS))
        for dataset in (each for loader in loaders for each in source_datasets(loader.dataset)):
            prefix, own = dataset.get("data_prefix"), str(dataset.get("ann_file"))
            is_own = in_data_root(dataset, own).resolve() == annotations.resolve()
            if is_own and isinstance(prefix, dict) and "img" in prefix:
                return in_data_root(dataset, prefix["img"])
        return None

    def outputs(self, *arguments: Any, **named: Any) -> Iterator[tuple[Prepared, Any]]:
        with _SCOPE:  # mmengine has one for all threads
            self.pipeline  # noqa: B018
        return super().outputs(*arguments, **named)

    def preprocess(self, source: Any) -> Prepared:
        if isinstance(source, Frame):
            prepared = self.prepared(
                self.load.pixels(source.rgb, (), source.path, True), source.path
            )
            return prepared._replace(frame=source.number, time=source.time)
        source = ImageFile(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        path, declared = source if isinstance(source, ImageFile) else (None, ())
        if not isinstance(source, ImageFile | np.ndarray | Image.Image | bytes):
            raise BadType(
                f"An image is a path, an RGB array or a PIL image, got {type(source).__name__}."
            )
        contents = source if path is None else file_bytes(path)
        return self.prepared(self.load.pixels(contents, declared, path, strict=True), path)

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

    def predictions_of(
        self, inputs: Any, options: PredictOptions, reporter: Reporter
    ) -> Iterator[Prediction]:
        """With ``show_dir``, each is drawn below it as its image lies below the others' folder."""
        if not (folder := options.show_dir):
            yield from self.predictions(inputs, options, reporter)
            return
        root, videos = (
            common_folder(inputs.sources),
            [x for x in inputs.films if isinstance(x, Video)],
        )
        stems = Counter(os.path.splitext(each.path)[0] for each in videos)
        pictures = self._with_pictures(inputs, options, reporter)
        for path, own in groupby(pictures, lambda each: str(each[0].path)):
            inner = folder / Path(os.path.abspath(path)).relative_to(root)
            if not (video := next((each for each in videos if each.path == path), None)):
                for found, picture in own:
                    _save_picture(picture, inner, found.frame)
                    yield found
                continue
            has_namesake = stems[os.path.splitext(path)[0]] > 1
            film = Path(f"{inner}.mp4") if has_namesake else inner.with_suffix(".mp4")
            with closing(VideoWriter(film, video.rate)) as writer:
                for found, picture in own:
                    writer.add(picture, found.time)
                    yield found

    def _with_pictures(
        self, inputs: Any, options: PredictOptions, reporter: Reporter
    ) -> Iterator[tuple[Prediction, np.ndarray]]:
        for prepared, output in self.outputs(inputs, options, reporter):
            found, bgr = self.postprocess(prepared, output), prepared.pixels
            rgb = bgr[..., 2::-1] if bgr.ndim == 3 else np.dstack([bgr] * 3)
            yield found, self.drawn(np.ascontiguousarray(rgb, np.uint8), found)

    @property
    def drawn_names(self) -> list[str]:
        """The toolkits draw with matplotlib, which takes text between dollar signs for maths."""
        return [name.replace("$", r"\$") for name in self.classes]


def _save_picture(rgb: np.ndarray, named: Path, page: int | None) -> None:
    named = named if page is None else Path(f"{named}.{page}")
    with written_whole(named if named.suffix == ".jpg" else Path(f"{named}.jpg"), False) as partial:
        Image.fromarray(rgb).save(partial, "JPEG", quality=95)
