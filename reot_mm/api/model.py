"""``load``, and the model that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from reot_mm.checks import check_choice, check_integer
from reot_mm.choices import CHOICES
from reot_mm.errors import BadValue, ExistingFile
from reot_mm.files import refuse_existing
from reot_mm.reports.contact_sheet import write_picks
from reot_mm.tasks import family_of
from reot_mm.tasks.prediction_files import PredictionFiles, Written
from reot_mm.tasks.predictor import Inputs, Prediction, PredictOptions, Predictor, Reporter
from reot_mm.workflows.export import Export, export
from reot_mm.workflows.find_rare import RareImages, Search, find_rare
from reot_mm.workflows.progress import TerminalReporter
from reot_mm.workflows.work_folder import trained_model

from .calls import Device, PathLike, as_path, call, several


class Model:
    """A trained model, from ``load``. Threads may share it to ``predict`` and ``stream``.

    Attributes:
        classes: Their names, in the order of the labels. For molecules, the tasks.
        threshold: A detector's best score threshold in validation; None if none is on record.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._files = predictor, predictor.family.files_of(predictor)
        self.classes: list[str] = list(predictor.classes)
        self.threshold: float | None = predictor.threshold

    def __repr__(self) -> str:
        return f"<Model: {self._predictor.family.title}, with {len(self.classes)} classes>"

    def predict(
        self,
        inputs: Inputs,
        *,
        threshold: float | None = None,
        thresholds: PathLike | None = None,
        all_classes: bool = False,
        batch_size: int | None = None,
        tile: int | None = None,
        every: int | None = None,
    ) -> list[Prediction]:
        """One prediction for each input, in their order. An input that cannot be read is an error.

        A video gives one for each frame, and a TIFF stack for each page.

        Args:
            inputs: A list of paths, RGB arrays or PIL images; for molecules, of SMILES. One input
                will do, as will a folder, a file that lists images, or a video.
            threshold: Detectors: the lowest score to keep; ``self.threshold`` by default, or 0.3.
            thresholds: Or a file with one for each class, from ``score``.
            all_classes: Detectors: report an object under every class that passes, not only its
                best.
            batch_size: Images of the same size are predicted together, up to this many.
            tile: Detectors: predict a large photo by overlapping tiles of this many pixels.
            every: Of a video, take only each Nth frame.
        """
        options = {"threshold": threshold, "thresholds": thresholds, "all_classes": all_classes}
        return list(self.stream(inputs, batch_size=batch_size, tile=tile, every=every, **options))

    def stream(self, inputs: Inputs, **options: Any) -> Iterator[Prediction]:
        """As ``predict``, but it yields each when ready, so that masks do not fill the memory.

        It reads an iterator, such as a camera's frames, only one input ahead.
        """
        listed = self._files.listed(inputs, checked := self._checked(options))
        return self._predictor.predictions(listed, checked, Reporter())

    def predict_to_file(self, path: PathLike, out: PathLike, **options: Any) -> Written:
        """Write what ``reot predict`` writes. An input that cannot be read is named and skipped.

        It takes the options of ``predict``, and ``show_dir``, ``image_column``, ``smiles_column``.
        """
        checked = self._checked(options)
        refuse_existing(Path(out))
        if (shown := checked.show_dir) and shown.is_dir() and any(shown.iterdir()):
            raise ExistingFile(f"{shown} holds files already. Give a new --show-dir.")
        with call():
            return self._files.write(Path(path), Path(out), checked, TerminalReporter())

    def find_rare(
        self,
        path: PathLike,
        count: int,
        *,
        look_for: str | Sequence[str] = (),
        unknown: bool = False,
        out: PathLike | None = None,
        image_column: str | None = None,
        copies: Literal["similar", "identical", "keep"] = "similar",
        tile: int | None = None,
    ) -> RareImages:
        """The ``count`` images that most likely hold rare classes, as ``picks``.

        What it has read is stored, so another search of the same images takes seconds.

        Args:
            look_for: The classes to look for, in the place of the rare ones.
            unknown: Look for what is like no class.
            out: A CSV file to list them in. Beside it go a sheet of pictures and, of a detector,
                their predictions as a COCO file. ``files`` names what was written.
            copies: Which copies of training images, or of each other, are skipped.
            tile: As in ``predict``.
        """
        options = self._checked({"image_column": image_column, "tile": tile})
        check_choice("--copies", copies, CHOICES["copies"])
        search = Search(check_integer("count", count, 1), copies, several(look_for), unknown)
        files = _rare_files(Path(out), self._files) if out else []
        drafts = files[2] if len(files) > 2 else None
        with call():
            found = find_rare(
                self._predictor, Path(path), search, options, drafts, TerminalReporter()
            )
            if files:
                write_picks(found.picks, *files[:2])
        return replace(found, files=list(filter(Path.exists, files)))

    def export(
        self,
        out: PathLike,
        *,
        onnx: bool = False,
        onnx_only: bool = False,
        thresholds: PathLike | None = None,
    ) -> Export:
        """Write a new folder that runs without this package, and check that it predicts the same.

        Args:
            onnx: Also write ``model.onnx``, and a ``predict.py`` that needs no torch.
            onnx_only: Write only those, with each weight once, and in 16 bits if that changes no
                answer on the test images.
            thresholds: Detectors: a file with one for each class, which the export then obeys.
        """
        options = self._checked({"thresholds": thresholds})
        with call("cpu"):
            return export(self._predictor, Path(out), options, onnx, onnx_only)

    @property
    def file_suffix(self) -> str:
        """Of the file that ``predict_to_file`` writes."""
        return self._files.suffix

    def _checked(self, given: dict[str, Any]) -> PredictOptions:
        given = given | {key: as_path(given.get(key)) for key in ("thresholds", "show_dir")}
        options = PredictOptions(**given)
        if name := self._predictor.refused_option(options):
            self._predictor.family.refuse(f"--{name.replace('_', '-')}")
        return options


def _rare_files(out: Path, files: PredictionFiles) -> list[Path]:
    suffixes = filter(None, (".png", files.drafts_suffix))
    beside = list(map(out.with_suffix, suffixes))
    if out.with_suffix(out.suffix.lower()) in beside:
        raise BadValue(f"--out names the list, which the sheet goes beside. Give {out.stem}.csv.")
    for path in (out, *beside):
        refuse_existing(path)
    return [out, *beside]


def load(
    config: PathLike,
    checkpoint: PathLike | None = None,
    *,
    loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: Device = "auto",
) -> Model:
    """Load a trained model. It needs neither the network nor the training data.

    Args:
        config: The config that trained it; or the folder of a run or an export.
        checkpoint: Its weights. For a folder, the last ones there by default.
        loss, cfg_options: Those that it was trained with, if the config does not hold them.
        device: ``"cpu"`` uses the CPU even if there is a GPU.
    """
    with call(device):
        return Model(load_predictor(config, checkpoint, loss, cfg_options))


def load_predictor(
    config: PathLike,
    checkpoint: PathLike | None = None,
    loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Predictor:
    cfg, weights = trained_model(config, checkpoint, loss, cfg_options)
    family = family_of(cfg)
    return (family.predictor or family.refuse("Predicting"))(family, cfg, weights)
