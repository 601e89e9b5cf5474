"""What the predictors of classifiers and detectors share: reading images, and drawing on them."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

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
from reot_mm.data.video import Frame, Video, VideoWriter, is_video
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadType, BadValue, FileFault
from reot_mm.runtime.checkpoints import our_entry
from reot_mm.runtime.config_parts import in_data_root
from reot_mm.runtime.configs import LOADERS, with_test_set

from .predictor import Prediction, PredictOptions, Predictor, Reporter


class ImageFile(NamedTuple):
    path: str
    declared: Sequence[Any] = ()  # the width and height that its annotations give it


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
        self, files: Sequence[ImageFile], reporter: Reporter
    ) -> Iterator[ClassScores]: ...

    def write_drafts(self, files: Sequence[ImageFile], root: Path, out: Path) -> None:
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
        names = (self.meta.get("dataset_meta") or {}).get("classes")
        if len(names or ()) != self.class_count:
            names = (scored_dataset(self.cfg).get("metainfo") or {}).get("classes")
            names = fileio.list_from_file(names) if isinstance(names, str) else names
        if names and len(names) == self.class_count:
            return list(map(str, names))
        return list(map(str, range(self.class_count)))

    def training_counts(self) -> tuple[list[int], str]:
        """Of each class, by which it is rare; and what is counted."""
        entry, unit = our_entry(self.meta), self.family.recipe.unit
        if "train_photos" in entry or "train_counts" in entry:
            photos = entry.get("train_photos")
            return (photos, "photos") if photos else (entry["train_counts"], unit)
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
            return self.inputs_of(Path(inputs), options, None)
        _refuse_every(options)
        single = isinstance(inputs, np.ndarray | Image.Image | bytes) and not is_batch
        return [inputs] if single else list(inputs)

    def inputs_of(self, source: Path, options: PredictOptions, reporter: Reporter | None) -> Any:
        """A video's frames, or image files."""
        if is_video(source):
            return Video(source, 1 if options.every is None else options.every)
        _refuse_every(options)
        return self.files_named_by(source, options.image_column, reporter)

    def files_named_by(
        self, source: Path, image_column: str | None, reporter: Reporter | None
    ) -> list[ImageFile]:
        """Of an image, a folder, a list, a CSV file or a COCO file."""
        sizes = images_named_by(source, image_column, self._image_folder_of(source))
        for path in other_files(source):
            if reporter:
                reporter.skipped(FileFault(f"{path} is not a known kind of image."))
        return [ImageFile(path, size or ()) for path, size in sizes.items()]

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
        self.pipeline  # noqa: B018  (built here, since a scope is not safe to set in a thread)
        return super().outputs(*arguments, **named)

    def preprocess(self, source: Any) -> Prepared:
        if isinstance(source, Frame):
            prepared = self.prepared(self.load.pixels(source.rgb), source.path)
            return prepared._replace(frame=source.number, time=source.time)
        source = ImageFile(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
        path, declared = source if isinstance(source, ImageFile) else (None, ())
        if not isinstance(source, ImageFile | np.ndarray | Image.Image | bytes):
            raise BadType(
                f"An image is a path, an RGB array or a PIL image, got {type(source).__name__}."
            )
        pixels = self.load.pixels(source if path is None else file_bytes(path), declared, path)
        return self.prepared(pixels, path)

    def prepared(self, pixels: np.ndarray, path: str | None) -> Prepared:
        given = np.ascontiguousarray(pixels[..., ::-1]) if self.wants_rgb else pixels
        sides = {"img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}
        inputs = self.pipeline({"img": given, "img_path": path, "img_id": 0} | sides)
        return Prepared(inputs, pixels, path)

    def forward(self, batch: list[Prepared], options: PredictOptions) -> list[Any]:
        return self.by_shape(batch, self.model.test_step)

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
        elif isinstance(inputs, Video):
            with closing(VideoWriter(folder / f"{inputs.path.stem}.mp4", inputs.rate)) as video:
                for found, picture in self._with_pictures(inputs, options, reporter):
                    video.add(picture)
                    yield found
        else:
            root = common_folder(inputs)
            for found, picture in self._with_pictures(inputs, options, reporter):
                inner = Path(os.path.abspath(str(found.path))).relative_to(root)
                path = folder / (inner if inner.suffix == ".jpg" else f"{inner}.jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(picture).save(path, quality=95)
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


def _refuse_every(options: PredictOptions) -> None:
    if options.every is not None:
        raise BadValue("--every is for a video file. Leave it out.")


def common_folder(inputs: Any) -> Path:
    """Of image files, or of a video."""
    files = [inputs] if isinstance(inputs, Video) else inputs
    return Path(os.path.commonpath([os.path.dirname(os.path.abspath(x.path)) for x in files]))
