"""A trained model without a Runner and without its data: preprocess, forward, postprocess."""

import copy
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from PIL import Image

from reot_mm.checks import Step, check_integer, logged, some_of, warn
from reot_mm.environment import require
from reot_mm.errors import BadValue, FileFault
from reot_mm.runtime.checkpoints import load_weights, read_checkpoint
from reot_mm.runtime.record import ModelRecord

if TYPE_CHECKING:
    from .family import Family

Input = str | os.PathLike | bytes | np.ndarray | Image.Image  # a string is a path, or a SMILES
Inputs = Input | Iterable[Input]
Ready = TypeVar("Ready")  # an input as the model takes it


@dataclass(frozen=True, repr=False)
class Prediction:
    """What a model says of one input, best first.

    A classifier lists every class, and a detector every object that it finds. Of a molecule, each
    task is listed with the probability of its positive label.

    Attributes:
        names: Of the classes.
        scores: ``[N]``, from 0 to 1.
        labels: ``[N]``: the places of those names in the model's ``classes``.
        boxes: A detector's ``[N, 4]``: x1, y1, x2 and y2, in the image's pixels.
        masks: ``[N, H, W]`` booleans, from a detector that outlines. By tiles, each mask is made
            when you index it.
        second_names: Each object's runner-up, or None where it has none.
        second_scores: ``[N]``, of those.
        unknown: Whether the image is like no class; of a detector, ``[N]`` booleans. None from a
            model that cannot tell.
        path: Of the image, if it was a file.
        size: The image's width and height.
        frame: Of a video or a stack of pages, the frame's number from 0.
        time: Of a video, its time, in seconds.
    """

    names: list[str]
    scores: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray | None = None
    masks: np.ndarray | Sequence[np.ndarray] | None = None
    second_names: list[str | None] | None = None
    second_scores: np.ndarray | None = None
    path: str | None = None
    size: tuple[int, int] | None = None
    frame: int | None = None
    time: float | None = None
    unknown: bool | np.ndarray | None = None
    _load: Callable[[], np.ndarray] | None = None  # again, since a result must not hold its pixels

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        best = ", ".join(f"{x['name']!r} {x['score']:.2f}" for x in self.rows[:3])
        more = f" and {len(self) - 3:,} more" * (len(self) > 3)
        return f"<Prediction{f' of {self.path}' if self.path else ''}: {best or 'nothing'}{more}>"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A table, as ``pandas.DataFrame`` takes it: a row for each class, or for each object."""
        columns: dict[str, Any] = {"name": self.names, "score": self.scores.tolist()}
        if self.boxes is not None:
            columns |= zip(("x1", "y1", "x2", "y2"), self.boxes.T.tolist(), strict=True)
        if self.unknown is not None:
            columns["unknown"] = np.broadcast_to(self.unknown, len(self)).tolist()
        own = {x: getattr(self, x) for x in ("path", "frame") if getattr(self, x) is not None}
        rows = zip(*columns.values(), strict=True)
        return [own | dict(zip(columns, row, strict=True)) for row in rows]

    def plot(self) -> Image.Image:
        """The image with this drawn on it. A notebook shows it, and ``.save(PATH)`` writes it."""
        from .drawing import drawn

        if self._load is None:
            raise BadValue("Only a prediction of an image can be plotted.")
        return Image.fromarray(drawn(self._load(), self))


@dataclass(frozen=True)
class PredictOptions:
    """The flags of ``reot predict``."""

    threshold: float | None = None
    thresholds: Path | None = None
    all_classes: bool = False
    show_dir: Path | None = None
    image_column: str | None = None
    smiles_column: str = "smiles"
    batch_size: int | None = None
    tile: int | None = None
    every: int | None = None


class Reporter:
    """Hears how a prediction goes. This one tells only of a long wait, and stops at a bad input."""

    def skipped(self, error: Exception) -> None:
        raise error

    def ignored(self, files: Sequence[str]) -> None:
        """Of a folder: those that are neither images nor films."""
        warn(f"{len(files):,} files are no images, and are left out: {some_of(files)}.")

    def progress(self, inputs: Iterable[Step], total: int) -> Iterable[Step]:
        """Lines and not a bar, which threads could not share."""
        return logged(inputs, total, partial(print, file=sys.stderr))


def _kept(source: object) -> object:
    """A camera may fill the same buffer again while its frame waits."""
    return source.copy() if isinstance(source, np.ndarray) else source


class Predictor(ABC, Generic[Ready]):
    """Args:
    checkpoint: A file, or its contents.
    model: The config's model, if it has been built already. It gets the checkpoint's weights.
    """

    takes: Sequence[str] = ()  # the options that it reads, beside batch_size
    batch_size = 32
    threshold: float | None = None
    classes: list[str]

    def __init__(
        self, family: "Family", cfg: Config, checkpoint: str | dict[str, Any], model: Any = None
    ) -> None:
        require(*family.packages, purpose="Predicting")
        self.family, self.checkpoint = family, checkpoint if isinstance(checkpoint, str) else ""
        self.cfg = self.prepared_config(Config(cfg.to_dict()))
        stored = read_checkpoint(checkpoint) if isinstance(checkpoint, str) else checkpoint
        self.meta, self.record = stored.get("meta", {}), ModelRecord.of(stored)
        with self.scope():
            model = MODELS.build(copy.deepcopy(self.cfg.model)) if model is None else model
        load_weights(model, stored, self.checkpoint)
        self.model: Any = revert_sync_batchnorm(model).to(get_device()).eval()

    def prepared_config(self, cfg: Config) -> Config:
        """With a ``model`` that is whole without a Runner."""
        return cfg

    def scope(self) -> AbstractContextManager:
        return DefaultScope.overwrite_default_scope(self.cfg.get("default_scope"))

    @classmethod
    def refused_option(cls, options: PredictOptions) -> str | None:
        given = (x.name for x in fields(options) if getattr(options, x.name) != x.default)
        return next((name for name in given if name not in (*cls.takes, "batch_size")), None)

    @abstractmethod
    def preprocess(self, source: object) -> Ready:
        """Raises a ``FileFault`` for an input that cannot be read."""

    @abstractmethod
    def forward(self, batch: list[Ready]) -> list[Any]: ...

    @abstractmethod
    def postprocess(self, prepared: Ready, output: Any) -> Prediction: ...

    def outputs(
        self,
        inputs: Iterable[object],
        options: PredictOptions,
        reporter: Reporter,
        forward: Callable[[list[Ready]], list[Any]] | None = None,
    ) -> Iterator[tuple[Ready, Any]]:
        """Each preprocessed input with its output. The next batch loads during this one."""
        usual = 1  # a camera's frames are answered as they come
        if isinstance(inputs, Sized):
            usual, inputs = self.batch_size, reporter.progress(inputs, len(inputs))
        size = usual if options.batch_size is None else options.batch_size
        size, remaining = check_integer("batch_size", size, 1), iter(inputs)
        forward = forward or self.forward
        fault, predicted = None, 0
        with ThreadPoolExecutor(1) as pool:

            def loading() -> list[Future[Ready]]:
                return [
                    pool.submit(self.preprocess, _kept(each)) for each in islice(remaining, size)
                ]

            ahead = loading()
            while ahead:
                batch, waiting, ahead = [], ahead, loading()
                for each in waiting:
                    try:
                        batch.append(each.result())
                    except FileFault as error:
                        reporter.skipped(fault := error)
                with torch.no_grad():
                    outputs = forward(batch) if batch else []
                predicted += len(batch)
                yield from zip(batch, outputs, strict=True)
        if fault and not predicted:
            raise FileFault(f"Nothing could be read: {fault}")

    def predictions(
        self, inputs: Iterable[object], options: PredictOptions, reporter: Reporter
    ) -> Iterator[Prediction]:
        return (self.postprocess(*each) for each in self.outputs(inputs, options, reporter))

    def ranked(self, scores: np.ndarray, **more: Any) -> Prediction:
        """Of a score for each class."""
        labels = np.argsort(-scores, kind="stable")
        return Prediction([self.classes[x] for x in labels], scores[labels], labels, **more)
