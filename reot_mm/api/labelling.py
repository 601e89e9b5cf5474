"""``label``."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reot_mm.checks import check_integer
from reot_mm.data.decisions import read_decisions
from reot_mm.data.text import class_name
from reot_mm.data.to_label import read_to_label
from reot_mm.errors import BadValue
from reot_mm.reports.drafts import FILES, write_drafts
from reot_mm.runtime.run_folder import free_place
from reot_mm.tasks.recipe import RecipeOptions
from reot_mm.workflows.label import Drafts, draft_labels, found_by
from reot_mm.workflows.progress import with_bar

from .calls import Device, PathLike, as_path, as_text, call, several
from .data import refuse_overwriting, surveyed
from .model import load_predictor


def label(
    path: PathLike,
    *,
    names: str | Sequence[str] = (),
    examples: PathLike | None = None,
    weights: PathLike | None = None,
    decisions: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    about: str | None = None,
    images: PathLike | None = None,
    backbone: str | None = None,
    encoder: PathLike | None = None,
    image_size: int | None = None,
    device: Device = "auto",
) -> Drafts:
    """Draft a class for each unlabelled image or object. The labels are model-labelled.

    Args:
        path: A folder or a list of images; or a COCO file, whose objects are then named.
        names: Of the classes.
        examples: Labelled data, as ``inspect`` takes it. Its classes count beside ``names``.
        weights: The run of a detector, which finds the objects in the images. Without ``names`` and
            ``examples``, it names them too.
        decisions: What a reviewer has decided of an earlier draft. The rest learns from that.
        out: A folder for ``labels.csv`` or, of objects, ``labels.json``; and for ``review.html``
            and ``review.csv``.
        force: Overwrite those. With ``decisions``, they are moved to ``earlier`` there instead.
        images: The folder of a file's images, if it is not found.
        about, backbone, encoder, image_size, device: As in ``audit``.
    """
    listed = list(dict.fromkeys(class_name(name).strip() for name in several(names)))
    if not (listed or examples or weights) or "" in listed:
        raise BadValue("Say what the classes are: give --names, --examples, or both.")
    if image_size is not None:
        check_integer("image_size", image_size, 32)
    earlier = [file for name in FILES if out and (file := Path(out, name)).exists()]
    refuse_overwriting(earlier, force or bool(decisions))
    options = RecipeOptions(
        backbone=backbone, image_size=image_size, encoder=as_text(encoder), about=about
    )
    with call(device):
        decided = read_decisions(Path(decisions)) if decisions else []
        taught = surveyed(examples, {}) if examples else None
        if weights:
            data = found_by(load_predictor(weights), Path(path))
        else:
            data = read_to_label(Path(path), as_path(images), with_bar)
        drafts = draft_labels(data, listed, taught, decided, options)
        if not out:
            return drafts
        if decisions and earlier:
            (place := free_place(Path(out))).mkdir(parents=True)
            for file in (each for each in earlier if each.suffix != ".html"):
                shutil.copy(file, place)
        return replace(drafts, files=write_drafts(drafts, Path(out)))
