"""Lists the images that a user has named for a predictor, and has its answers drawn."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from reot_mm.data.unlabelled import images_named_by, other_files
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import FileFault
from reot_mm.runtime.config_parts import in_data_root
from reot_mm.runtime.configs import LOADERS

from .drawing import saved_drawings
from .image_inputs import Film, ImageFile, Pictures, Still, frames_of, opened
from .image_predictor import ImagePredictor
from .prediction_files import PredictionFiles
from .predictor import Input, Inputs, Prediction, PredictOptions, Reporter


class ImageFiles(PredictionFiles):
    predictor: ImagePredictor

    def listed(self, inputs: Inputs, options: PredictOptions) -> Iterable[Still]:
        if isinstance(inputs, str | os.PathLike):
            return self.inputs_of(Path(inputs), options, Reporter())
        is_one = inputs.ndim != 4 if isinstance(inputs, np.ndarray) else isinstance(inputs, Input)
        several = cast(Iterable[Input], [inputs] if is_one else inputs)
        if isinstance(several, Collection):
            return Pictures(several, options.every, Reporter())
        return (frame for each in several for frame in frames_of(opened(each, options.every)))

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
        for film in (each for each in files if isinstance(each, Film)):
            reporter.skipped(FileFault(f"{film.path} has several frames. Save each as an image."))
        return [each for each in files if isinstance(each, ImageFile)]

    def _image_folder_of(self, annotations: Path) -> Path | None:
        """Where the config looks for the images of this file, if it is one of its own."""
        loaders = filter(None, map(self.predictor.cfg.get, LOADERS))
        for dataset in (each for loader in loaders for each in source_datasets(loader.dataset)):
            prefix, own = dataset.get("data_prefix"), str(dataset.get("ann_file"))
            is_own = in_data_root(dataset, own).resolve() == annotations.resolve()
            if is_own and isinstance(prefix, dict) and "img" in prefix:
                return in_data_root(dataset, prefix["img"])
        return None

    def predictions_of(
        self, inputs: Pictures, options: PredictOptions, reporter: Reporter
    ) -> Iterator[Prediction]:
        """With ``show_dir``, each is drawn too."""
        if not options.show_dir:
            return self.predictor.predictions(inputs, options, reporter)
        outputs = self.predictor.outputs(inputs, options, reporter)
        results = ((self.predictor.postprocess(*each), each[0].pixels) for each in outputs)
        return saved_drawings(results, inputs, options.show_dir)

    def write_drafts(
        self,
        files: Sequence[ImageFile],
        options: PredictOptions,
        root: Path,
        out: Path,
        reporter: Reporter | None = None,
    ) -> None:
        """Write their predictions for a labelling tool, if ``drafts_suffix`` says that it can."""
        raise NotImplementedError


def image_files(predictor: ImagePredictor) -> ImageFiles:
    return cast(ImageFiles, predictor.family.files_of(predictor))
