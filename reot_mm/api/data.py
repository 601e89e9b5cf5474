"""``inspect``, ``audit`` and ``init``."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from reot_mm.checks import check_integer
from reot_mm.data.formats import survey_data
from reot_mm.data.limits import SMALLEST_TILE
from reot_mm.data.scan import check_images
from reot_mm.data.survey import Source, Survey
from reot_mm.errors import BadValue, ExistingFile
from reot_mm.files import written_whole
from reot_mm.reports.audit import AUDIT, write_audit
from reot_mm.reports.survey import draw_counts
from reot_mm.tasks.recipe import RecipeOptions
from reot_mm.workflows.audit import Audit, audit_labels, describe
from reot_mm.workflows.init import ConfigWriter, with_weights
from reot_mm.workflows.progress import with_bar

from .calls import Device, PathLike, as_text, call, several


@dataclass(frozen=True, repr=False)
class DataReport:
    """What ``inspect`` has found.

    Attributes:
        counts: The training objects, images or molecules of each class.
        kind: The format, such as ``"coco"``.
        unit: What is labelled: ``"objects"``, ``"images"`` or ``"molecules"``.
        imbalance: The largest class over the smallest.
        rare: The names of the rare classes.
        missing: For each split, the classes that it lacks.
        splits: For each split, its ``path`` and its ``counts``.
        faults: What cannot be used, each with its place and its cause.
        notes: What is left out or changed on purpose.
        unused: The images and label files that are in no split.
        copies: For each scored image that has any, its copies in training.
    """

    counts: dict[str, int]
    kind: str
    unit: str
    imbalance: float | None
    rare: list[str]
    missing: dict[str, list[str]]
    splits: dict[str, dict[str, Any]]
    faults: list[str]
    notes: list[str]
    unused: list[str]
    copies: dict[str, list[str]]

    def __repr__(self) -> str:
        return (
            f"<DataReport: {sum(self.counts.values()):,} training {self.unit} of "
            f"{len(self.counts):,} classes, {len(self.rare):,} rare; {len(self.faults):,} faults>"
        )

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A table, as ``pandas.DataFrame`` takes it: each class with its count in each split."""
        rare, splits = set(self.rare), self.splits
        return [
            {"name": name, "rare": name in rare} | {x: splits[x]["counts"][name] for x in splits}
            for name in self.counts
        ]


class NewConfig(type(Path())):  # type: ignore[misc]
    """The path of the config that ``init`` has written.

    Attributes:
        files: All that was written: the config, and any labels beside it.
        notes: What ``init`` has decided or left out.
        data: What it found in the data.
        finder: With ``weights``, the checkpoint to give ``fit_namer`` in place of training.
    """

    files: list[Path]
    notes: list[str]
    data: DataReport
    finder: str | None


def inspect(
    path: PathLike,
    *,
    plot: PathLike | None = None,
    **data: Any,
) -> DataReport:
    """Count a dataset's classes, and list the problems in its files. Nothing is changed.

    Args:
        path: The data or its folder: COCO, YOLO, VOC, CVAT, LabelMe, class folders or a CSV file.
        plot: Draw the counts into this image file.

    ``data`` are these keywords:
        val: The validation data, if it is not found by its name.
        images: The folder of the images, if it is not found.
        val_images: That of the validation images, if it is another one.
        decode: Read every image, to find corrupt ones and those that only look alike.
        copies: Which images count as copies of each other.
        group_by: What keeps images on one side of every split: a field of COCO's images, a
            CSV's column, ``"folder"`` or ``"none"``. By default ``seq_id``, where there is one.
        decisions: The CSV file of an audit, filled in. The data is read as it corrects it.
        format: What a folder holds, where that is not clear.
        subset: The split of a subset with another name, such as ``"Eval=val"``.
        class_level: Of folders inside class folders, which name the classes.
        yolo_lines: What YOLO's longer lines are.
        single_label: Take a label such as ``scab|rust`` for one class.
        image_column: Of a CSV file: the column of image files.
        label: The column of labels; for molecules, one for each task.
        smiles_column: The column of molecules.
        split_column: The column that holds train, val or test.
        classes: How a file of molecules spells the negative and the positive label.
    """
    with call():
        found = surveyed(path, data).to_dict()
        if plot:
            draw_counts(found, Path(plot))
    return DataReport(**found)


def audit(
    path: PathLike,
    *,
    out: PathLike | None = None,
    force: bool = False,
    backbone: str | None = None,
    encoder: PathLike | None = None,
    about: str | None = None,
    image_size: int | None = None,
    device: Device = "auto",
    **data: Any,
) -> Audit:
    """Look for wrong labels, classes that look like one, and copies. No label is changed.

    ``path`` and ``data`` are as in ``inspect``.

    Args:
        out: A folder to write ``audit.html`` and ``suspects.csv`` into.
        force: Overwrite those.
        backbone: The pretrained timm model that looks at the images.
        encoder, about: As in ``init``.
        image_size: The side of an image, or of an object's crop, for that model.
        device: ``"cpu"`` uses the CPU even if there is a GPU.
    """
    if image_size is not None:
        check_integer("image_size", image_size, 32)
    refuse_overwriting([Path(out, name) for name in AUDIT[:2]] if out else [], force)
    with call(device):
        survey = surveyed(path, data)
        options = RecipeOptions(
            backbone=backbone, image_size=image_size, encoder=as_text(encoder), about=about
        )
        found = audit_labels(survey, describe(survey, options))
        if out:
            write_audit(found, Path(out))
    return found


def init(
    path: PathLike,
    *,
    out: PathLike | None = None,
    force: bool = False,
    base: PathLike | None = None,
    family: Literal["rcnn", "dense"] | None = None,
    backbone: str | None = None,
    freeze: bool = False,
    fine_tune: bool = False,
    adapt: bool = False,
    encoder: PathLike | None = None,
    about: str | None = None,
    add_class: str | Sequence[str] = (),
    unlabelled: PathLike | None = None,
    namer: bool = True,
    weights: PathLike | None = None,
    epochs: int | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    **data: Any,
) -> NewConfig:
    """Write a config that trains on a dataset, and return its path.

    ``path`` and ``data`` are as in ``inspect``.

    Args:
        out: The config to write; ``NAME_reot.py`` by default.
        force: Overwrite it, and the labels beside it.
        base: Start from this config: a file, a shipped name, or ``mmdet::PATH.py``.
        family: Which of our light detectors.
        backbone: A pretrained timm model.
        freeze: Do not train the backbone. That is the default, except with ``base``.
        fine_tune: Train the backbone too, which wants a GPU.
        adapt: Classifiers: train the head, and then low-rank adapters in the backbone.
        encoder: The vision-language model that reads pictures and names: a name on Hugging Face, a
            folder, or ``"none"``. By default SigLIP 2, unless ``backbone`` is given.
        about: What all the classes are, such as ``"a plant leaf"``.
        add_class: Classes without photos, which are to be known by their names alone.
        unlabelled: A folder of further images. Training learns from them if that helps.
        namer: Give the default R-CNN the stage that classifies each object again from its crop.
        weights: Start from a trained model: a run's folder, a file, a URL, or ``"published"``.
            Its classes are matched by name, and its image size and other settings are kept.
        epochs: Passes over the training data.
        image_size: A classifier's square side, or a detector's shorter side.
        tile: Detectors: cut large photos into tiles of this many pixels, beside the config.
    """
    config = NewConfig(out or f"{Path(path).resolve().stem}_reot.py")
    if config.suffix != ".py":
        raise BadValue(f"--out must end in .py, got {config}.")
    for name, value in {"epochs": epochs, "image_size": image_size, "tile": tile}.items():
        if value is not None:
            check_integer(name, value, SMALLEST_TILE if name == "tile" else 1)
    refuse_overwriting([config], force)  # before the slow survey
    options = RecipeOptions(
        base=as_text(base),
        family=family,
        backbone=backbone,
        freeze=freeze,
        fine_tune=fine_tune,
        adapt=adapt,
        encoder=as_text(encoder),
        about=about,
        add_class=tuple(map(str, several(add_class))),
        unlabelled=as_text(unlabelled),
        no_namer=not namer,
        weights=as_text(weights),
        epochs=epochs,
        image_size=image_size,
        tile=tile,
    )
    with call():
        options = with_weights(options)
        config.data = DataReport(**(survey := surveyed(path, data)).to_dict())
        writer = ConfigWriter(survey, options, Path(config))
    config.files, config.notes, config.finder = list(writer.files), writer.notes, writer.finder
    refuse_overwriting(config.files, force)
    for file, contents in writer.files.items():
        with written_whole(file) as partial:
            partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return config


def surveyed(path: PathLike, data: dict[str, Any]) -> Survey:
    with redirect_stdout(sys.stderr):  # libraries print as they load
        survey = survey_data(source := Source.of(path, **data))
        check_images(survey, source.decode, with_bar)
    return survey


def refuse_overwriting(paths: Sequence[Path], force: bool) -> None:
    for path in (each for each in paths if each.exists() and not force):
        raise ExistingFile(f"{path} exists. Give another --out, or --force to overwrite it.")
