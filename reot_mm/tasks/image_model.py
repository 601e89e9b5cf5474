"""A trained classifier or detector, without a Runner and without its data."""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine import fileio
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope
from rich.console import Console
from rich.progress import track

from reot_mm.data.counts import distinct_counts
from reot_mm.data.decoder import file_bytes, read_picture
from reot_mm.data.image_guard import LoadImage, as_labelled
from reot_mm.data.survey import SPLITS
from reot_mm.data.unlabelled import images_named_by, other_files
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue, FileFault
from reot_mm.runtime.checkpoints import load_weights, our_entry, read_checkpoint
from reot_mm.runtime.configs import in_data_root, with_test_set

if TYPE_CHECKING:
    from .base import Task

REPORTS_IN_A_LOG = 5


def _console() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def scored_dataset(cfg: Config) -> Any:
    """The config of the innermost test set."""
    if not (loader := with_test_set(cfg).get("test_dataloader")):
        raise BadValue("The config has no test pipeline. Add a test_dataloader.")
    return source_datasets(loader.dataset)[0]


def _image_folder_of(cfg: Config, annotations: Path) -> Path | None:
    """Where the config looks for the images of this file, if it is one of its own."""
    loaders = filter(None, (cfg.get(f"{split}_dataloader") for split in SPLITS))
    for dataset in (each for loader in loaders for each in source_datasets(loader.dataset)):
        prefix = dataset.get("data_prefix")
        own = in_data_root(dataset, str(dataset.get("ann_file")))
        if isinstance(prefix, dict) and "img" in prefix and own.resolve() == annotations.resolve():
            return in_data_root(dataset, prefix["img"])
    return None


class ImageModel:
    """``cfg`` is from the family's ``for_new_images``, and ``sizes`` from ``images_named_by``."""

    def __init__(self, cfg: Config, checkpoint: str, sizes: dict[str, Any] | None = None) -> None:
        init_default_scope(cfg.default_scope)
        self.cfg, self._sizes = cfg, sizes or {}
        self.skipped: dict[str, str] = {}  # the images that could not be read, each with why
        stored = read_checkpoint(checkpoint)
        self.meta = stored.get("meta", {})
        self.model: Any = MODELS.build(copy.deepcopy(cfg.model))
        load_weights(self.model, stored, checkpoint)
        self.model = revert_sync_batchnorm(self.model).to(get_device()).eval()
        self._pipeline = Compose(cfg.pipeline[1:])  # we load each image ourselves, to check it
        self.load = LoadImage.like(cfg.pipeline[0])

    @property
    def unread(self) -> int:
        return len(self.skipped)

    def class_names(self, count: int) -> list[str]:
        """The checkpoint's, which are those of training; or else the config's; or else numbers."""
        given = (scored_dataset(self.cfg).get("metainfo") or {}).get("classes")
        trained = (self.meta.get("dataset_meta") or {}).get("classes")
        if len(trained or ()) != count and isinstance(given, str):
            given = fileio.list_from_file(given)
        names: Any = next(
            (each for each in (trained, given) if len(each or ()) == count), range(count)
        )
        return list(map(str, names))

    @cached_property
    def train_counts(self) -> list[int]:
        if counts := our_entry(self.meta).get("train_counts"):
            return counts
        if not self.cfg.get("train_dataloader"):
            raise BadValue("Only the training set can tell the rare classes. Give its config.")
        return distinct_counts(DATASETS.build(self.cfg.train_dataloader.dataset))

    def shown(self, path: str) -> np.ndarray:
        """In RGB, to draw on."""
        picture = as_labelled(read_picture(path), self._sizes.get(path) or ())
        return np.array(picture.rgb(self.load.value_range), order="C")

    def inputs(self, image: Any, path: str | None = None) -> dict[str, Any]:
        """What the model takes, of a file's bytes, a PIL image or an RGB array."""
        pixels = self.load.pixels(image, self._sizes.get(path or "") or (), path)
        sides = {"img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}
        return self._pipeline({"img": pixels, "img_path": path, "img_id": 0} | sides)

    def prepared(self, path: str) -> dict[str, Any] | None:
        """None if it cannot be read; ``skipped`` then says why."""
        try:
            return self.inputs(file_bytes(path), path)
        except FileFault as error:
            self.skipped[path] = str(error)
            return None

    def predictions(self, paths: Sequence[str], batch_size: int) -> Iterator[tuple[str, Any]]:
        """Each image with its data sample. One that cannot be read is reported and skipped."""
        console = _console()
        batches = [paths[start : start + batch_size] for start in range(0, len(paths), batch_size)]
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.map(self.prepared, batches[0])  # the next batch loads during this one
            bar = track(batches, "Predicting", console=console, disable=not console.is_terminal)
            for index, batch in enumerate(bar, 1):
                loaded = dict(zip(batch, ahead, strict=True))
                ahead = pool.map(self.prepared, batches[index] if index < len(batches) else ())
                for path in [path for path in batch if loaded[path] is None]:
                    console.print(f"Skipped: {self.skipped[path]}")
                    del loaded[path]
                yield from zip(loaded, self._predict(list(loaded.values())), strict=True)
                due = index % math.ceil(len(batches) / REPORTS_IN_A_LOG) == 0
                if due and len(batches) > 1 and not console.is_terminal:
                    console.print(f"{index / len(batches):.0%} of {len(paths):,} images")
        if self.skipped.keys() >= set(paths):
            raise FileFault(f"No image could be read: {self.skipped[paths[0]]}")

    @torch.no_grad()
    def _predict(self, inputs: list[Any]) -> list[Any]:
        if len({each["inputs"].shape for each in inputs}) > 1:  # padding would change the scores
            return [sample for each in inputs for sample in self._predict([each])]
        return self.model.test_step(pseudo_collate(inputs)) if inputs else []


def model_and_images(
    task: "Task", cfg: Config, checkpoint: str, source: Path, image_column: str | None
) -> tuple[ImageModel, list[str]]:
    """The images are listed first, so that a wrong path is refused before the model loads."""
    images = images_named_by(source, image_column, _image_folder_of(cfg, source))
    for path in other_files(source):
        _console().print(f"Skipped: {path} is not a known kind of image.")
    return ImageModel(task.for_new_images(cfg), checkpoint, images), list(images)


def picture_path(folder: Path, image: str, root: Path) -> Path:
    """Below ``folder`` as the image is below ``root``, so that no two pictures share a name."""
    inner = Path(os.path.abspath(image)).relative_to(root)
    path = folder / (inner if inner.suffix == ".jpg" else f"{inner}.jpg")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def common_folder(paths: Sequence[str]) -> Path:
    return Path(os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths]))


def as_drawn(names: Sequence[str]) -> list[str]:
    """The toolkits draw with matplotlib, which takes text between dollar signs for maths."""
    return [name.replace("$", r"\$") for name in names]
