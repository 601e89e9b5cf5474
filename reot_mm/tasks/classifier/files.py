"""A classifier's answers as a CSV file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reot_mm.data.spreadsheet import write_csv
from reot_mm.tasks.image_files import ImageFiles
from reot_mm.tasks.prediction_files import Written
from reot_mm.tasks.predictor import PredictOptions, Reporter


class ClassifierFiles(ImageFiles):
    def write(
        self, source: Path, out: Path, options: PredictOptions, reporter: Reporter
    ) -> Written:
        inputs, predicted = self.inputs_of(source, options, reporter), 0
        when = ("frame", "time") if inputs.films else ()
        flag = ["unknown"] * self.predictor.tells_unknown

        def rows() -> Iterator[list[Any]]:
            nonlocal predicted
            yield ["path", *when, "label", "score", "second_label", "second_score", *flag]
            for found in self.predictions_of(inputs, options, reporter):
                predicted += 1
                best = zip(found.names[:2], found.scores[:2].tolist(), strict=True)
                answers = [x for name, score in best for x in (name, round(score, 6))]
                answers += [""] * (4 - len(answers)) + [str(found.unknown).lower()] * len(flag)
                yield [found.path, *(getattr(found, name) for name in when), *answers]

        write_csv(out, rows())
        return Written(len(inputs), predicted, f"{inputs.unit} have a label")
