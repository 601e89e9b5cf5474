"""Drafted labels as a file to train on, with the page and the list to review them in."""

from pathlib import Path

from reot_mm.data.drafts import LABELLED_BY, MODEL, UNKNOWN
from reot_mm.data.spreadsheet import write_csv
from reot_mm.files import write_json
from reot_mm.workflows.label import Drafts

from .audit import DRAFTS, write_audit

OF_IMAGES, OF_OBJECTS = "labels.csv", "labels.json"
FILES = (OF_IMAGES, OF_OBJECTS, DRAFTS.page, DRAFTS.table)


def write_drafts(drafts: Drafts, folder: Path) -> list[Path]:
    """The labels come first."""
    if drafts.coco:
        write_json(labels := folder / OF_OBJECTS, drafts.coco, indent=None)
    else:
        rows = [(*each[:3], str(each.unknown).lower(), each.labelled_by) for each in drafts.rows]
        header = "path", "label", "score", UNKNOWN, LABELLED_BY
        write_csv(labels := folder / OF_IMAGES, [header, *rows])
    write_audit(drafts.to_review, folder, DRAFTS)
    return [labels, folder / DRAFTS.page, folder / DRAFTS.table]


def describe_drafts(drafts: Drafts) -> str:
    drafted = [each for each in drafts.rows if each.labelled_by == MODEL]
    reviewed = len(drafts.rows) - len(drafted)
    return (
        f"{len(drafted):,} {'objects' if drafts.coco else 'images'} are model-labelled, in "
        f"{len({each.label for each in drafted}):,} of {len(drafts.classes):,} classes. Of those, "
        f"{sum(each.unknown for each in drafted):,} are like no class, and marked as unknown. "
    ) + (f"A reviewer has decided {reviewed:,} more." if reviewed else "Nobody has reviewed them.")
