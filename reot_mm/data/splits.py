"""Decides which images of a survey are trained on and which are scored, for ``reot init``."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Set
from pathlib import Path
from typing import Any

from reot_mm.checks import some_of
from reot_mm.errors import BadValue

from .annotation_file import IMAGE_FOLDER
from .drafts import LABELLED_BY, MODEL, UNREVIEWED
from .folders import SIGNATURE
from .holdout import earlier_sides, held_out_images, sides_file, sides_text
from .image_loading import LoadImage
from .manifest import DIGEST_LETTERS
from .parts import part_of, with_field
from .spreadsheet import csv_text
from .survey import GROUP, SEQUENCE, Review, Scan, Survey
from .training_tiles import tiled


class Splits:
    """It edits the survey's splits. ``files`` are the labels that must be written for them.

    Args:
        out: The config that they are for.
        seen: The digests of the images that the starting weights were trained on.
    """

    def __init__(self, survey: Survey, scan: Scan, out: Path, seen: Set[str]) -> None:
        self.survey, self.scan, self.out = survey, scan, out
        self.seen = {path for path, own in scan.digests.items() if own[:DIGEST_LETTERS] in seen}
        self.files: dict[Path, str | bytes] = {}
        self.notes: list[str] = []
        self._held: dict[str, bool] = {}  # by a hold-out, now or earlier

    def datasets(self, tile: int | None, by_name: Collection[str]) -> dict[str, dict[str, Any]]:
        """Their configs. ``by_name`` are the classes that need no training samples."""
        survey = self.survey
        self._leave_out_unusable()
        if len(survey.splits) == 1:
            self._hold_out()
        else:
            self._keep_apart()
        if untrained := [x for x in survey.missing()["train"] if x not in by_name]:
            self.notes.append(f"No training samples, so never learnt: {some_of(untrained)}.")
        if survey.groups:
            self._add_field(GROUP, survey.groups)
            field = survey.source.group_by or SEQUENCE
            self.notes.append(f"Images with the same {field} stay on one side of every split.")
        if survey.drafts and survey.unit == "images":  # an object says so itself
            self._add_field(UNREVIEWED, dict.fromkeys(survey.drafts, 1))
        if survey.review:
            self._tell_of_decisions(survey.review)
        if tile:
            self._cut_into_tiles(tile)
        found = {name: dict(split.dataset) for name, split in self.survey.splits.items()}
        for name, dataset in found.items():
            if isinstance(contents := dataset.get("ann_file"), dict):
                path = self._beside(f".{name}.json")
                info = {"description": SIGNATURE}
                if survey.review and survey.unit == "objects":  # so that it reads as data too
                    info[IMAGE_FOLDER] = dataset["data_prefix"]["img"]
                self.files[path] = json.dumps({"info": info} | contents)
                dataset["ann_file"] = str(path)
        if self.files:
            self.notes.append(
                "The config reads a copy of your labels. After editing them, run this again."
            )
        if "val" not in found:
            self.notes.append("Found no validation set, so the test set is scored in its place.")
        scored = found.get("val") or found["test"]
        return {"train": found["train"], "val": scored, "test": found.get("test", scored)}

    def _add_field(self, field: str, values: Mapping[str, Any]) -> None:
        splits, classes = self.survey.splits, self.survey.classes
        splits |= {name: with_field(x, field, values, classes) for name, x in splits.items()}

    def _tell_of_decisions(self, review: Review) -> None:
        splits = self.survey.splits
        counts = Counter({"train": 0, "val": 0})
        for (split, path), count in review.changed.items():
            counts["val" if split == "train" and self._held.get(path) else split] += count
        self.notes.append(
            f"The decisions change {counts['train']:,} labels in training and {counts['val']:,} in "
            f"validation{f', and {x:,} in the test set' if (x := counts['test']) else ''}."
            + " Scores do not compare with those on the old labels."
            * bool(counts["val"] or counts["test"])
        )
        if self.survey.unit == "images":  # objects are written as COCO files anyway
            rows = [(x, own.labels[x], name) for name, own in splits.items() for x in own.labels]
            self.files[self._beside(".labels.csv")] = csv_text(self._with_origin(rows))

    def _beside(self, suffix: str) -> Path:
        path = self.out.resolve().with_suffix(suffix)
        if any(path == split.path.resolve() for split in self.survey.splits.values()):
            raise BadValue(f"{self.out} would be written over {path}. Give another --out.")
        return path

    def _with_origin(self, rows: list[tuple[str, str, str]]) -> list[tuple[str, ...]]:
        """With a header, and with each image's group and labeller, where those are known."""
        groups, drafts = self.survey.groups, self.survey.drafts
        more = {SEQUENCE: groups, LABELLED_BY: dict.fromkeys(drafts, MODEL)}
        more = {name: values for name, values in more.items() if values}
        filled = [(*row, *(values.get(row[0], "") for values in more.values())) for row in rows]
        return [("path", "label", "split", *more), *filled]

    def _cut_into_tiles(self, side: int) -> None:
        """After the split, so that all tiles of a photo are on one side."""
        folder, load = self.out.resolve().with_suffix(".tiles"), LoadImage(self.scan.value_range)
        splits = self.survey.splits
        splits |= {name: tiled(split, side, folder, load) for name, split in splits.items()}
        count = sum(len(split.dataset["ann_file"]["images"]) for split in splits.values())
        self.notes.append(f"Cut the photos into {count:,} tiles, in {folder.name}.")

    def _leave_out(self, name: str, images: set[str], why: str) -> None:
        split = self.survey.splits[name]
        self.survey.splits[name] = part_of(split, split.images.keys() - images, self.survey.classes)
        if not self.survey.splits[name].counts:
            raise BadValue(f"No labels are left in the {name} split, since its images {why}")
        self.notes.append(f"Left out of {name}: {len(images):,} images that {why}")

    def _leave_out_unusable(self) -> None:
        for name, split in self.survey.splits.items():
            if unusable := split.images.keys() & self.scan.unusable:
                self._leave_out(name, unusable, f"cannot be read, such as {min(unusable)}.")
        for name, split in self.survey.splits.items():
            if unboxed := split.images.keys() & self.survey.unboxed:
                why = "show an object without a box, which would count as background"
                self._leave_out(name, unboxed, f"{why}, such as {min(unboxed)}.")

    def _keep_apart(self) -> None:
        """Where the user has made the splits."""
        survey = self.survey
        copies = {path for paths in survey.copies.values() for path in paths}
        if survey.source.copies != "keep" and (
            copies := copies & survey.splits["train"].images.keys()
        ):
            why = f"are copies of scored images, such as {min(copies)}. --copies decides that."
            self._leave_out("train", copies, why)
        trained, *others = survey.splits.values()
        scored = {survey.groups[x] for each in others for x in each.images if x in survey.groups}
        if shared := {path for path in trained.images if survey.groups.get(path) in scored}:
            why = f"are in a group with scored images, such as {min(shared)}"
            self._leave_out("train", shared, f"{why}. --group-by none keeps them.")
        for name, split in list(survey.splits.items())[1:]:
            if survey.source.copies != "keep" and (seen := split.images.keys() & self.seen):
                why = f"the weights were trained on, such as {min(seen)}. --copies decides that."
                self._leave_out(name, seen, why)

    def _hold_out(self) -> None:
        whole, config = self.survey.splits["train"], self.out.resolve()
        if not whole.images:
            raise BadValue("Every molecule is in training. Give --split-column some val rows.")
        earlier = earlier_sides(config, whole)
        earlier |= {self.scan.digests[path]: False for path in self.seen}
        held = held_out_images(whole, self.scan, earlier, self.survey.groups)
        self._held = earlier | {path: path in held for path in whole.images}
        train, val = (
            part_of(whole, side, self.survey.classes) for side in (whole.images.keys() - held, held)
        )
        if not (train.counts and val.counts):
            raise BadValue(self._why_no_hold_out(bool(earlier)))
        self.files[sides_file(config)] = sides_text(earlier, whole, self.scan, held)
        self.survey.splits = {"train": train, "val": val}
        self.notes.append(
            f"Found no validation set, so {len(val.images):,} of "
            f"{len(val.images) + len(train.images):,} images are held out."
        )
        if unscored := [name for name in self.survey.missing()["val"] if train.counts[name]]:
            self.notes.append(
                f"On too few images, so trained on and not scored: {some_of(unscored)}."
            )

    def _why_no_hold_out(self, has_earlier: bool) -> str:
        images = self.survey.splits["train"].images
        if has_earlier:
            return (
                "Each image keeps the side that it had before, for this config or for its weights, "
                "which leaves one side without labels. Add images, or give another --out or --val."
            )
        if self.survey.groups:
            return (
                "No group can be held out, since each is the only one of some class, which "
                "training would lose. Give a finer --group-by, or --val."
            )
        pictures = len({self.scan.groups[path] for path in images})
        copies = (
            f" Without their copies, the {len(images):,} images are {pictures:,}: see --copies."
        )
        return (
            "No image can be held out, since each is the only one of some class, which training "
            f"would lose. Add images, or give --val.{copies * (pictures < len(images))}"
        )
