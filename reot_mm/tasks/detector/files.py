"""A detector's answers as a COCO file."""

from collections.abc import Sequence
from pathlib import Path

from reot_mm.tasks.image_files import ImageFiles
from reot_mm.tasks.image_inputs import ImageFile
from reot_mm.tasks.prediction_files import Written
from reot_mm.tasks.predictor import PredictOptions, Reporter

from .coco_file import write_coco_file
from .predictor import DetectorPredictor


class DetectorFiles(ImageFiles):
    predictor: DetectorPredictor
    suffix = drafts_suffix = ".json"

    def write_drafts(
        self,
        files: Sequence[ImageFile],
        options: PredictOptions,
        root: Path,
        out: Path,
        reporter: Reporter | None = None,
    ) -> None:
        write_coco_file(
            out,
            self.predictor.predictions(files, options, reporter or Reporter()),
            self.predictor.classes,
            root,
        )

    def write(
        self, source: Path, out: Path, options: PredictOptions, reporter: Reporter
    ) -> Written:
        _, origin = self.predictor.lowest_scores(options)
        inputs = self.inputs_of(source, options, reporter)
        found = self.predictions_of(inputs, options, reporter)
        counts = write_coco_file(out, found, self.predictor.classes, inputs.folder)
        with_objects = sum(map(bool, counts))
        return Written(len(inputs), len(counts), "", sum(counts), with_objects, origin, inputs.unit)
