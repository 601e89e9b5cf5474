"""An audit as one self-contained page, and its suspects as a table."""

from functools import cache
from pathlib import Path

from reot_mm.data.spreadsheet import BOX, write_csv
from reot_mm.workflows.audit import EXAMPLES, Audit

from .figures import as_jpeg_url, thumbnail
from .templates import write_html

PAGE, TABLE = "audit.html", "suspects.csv"
SIDE = 96  # pixels of a picture
EXAMPLES_A_PAGE = 3700  # which keeps the page near 12 MB
SHOWN = {"suspects": 200, "alike": 30, "copies": 50, "faults": 20}


def write_audit(audit: Audit, folder: Path) -> None:
    has_boxes = any(each.box for row in audit.classes for each in row.typical)
    header = ("path", "label", "suggested", "score", "split", *BOX * has_boxes)
    write_csv(folder / TABLE, [header, *((*each[:5], *each.box) for each in audit.suspects)])

    @cache
    def picture(path: str, box: tuple = (), size: tuple = ()) -> str:
        if (image := thumbnail(path, box, size)) is None:
            return ""
        image.thumbnail((SIDE, SIDE))
        return as_jpeg_url(image)

    write_html(
        folder / PAGE,
        "audit.html",
        audit=audit,
        picture=picture,
        shown=SHOWN,
        examples=min(EXAMPLES, max(1, EXAMPLES_A_PAGE // len(audit.classes))),
        places={row.name: place for place, row in enumerate(audit.classes)},
    )


def describe_audit(audit: Audit) -> str:
    differing = sum(each.differ for each in audit.copies)
    return (
        f"Of {audit.samples:,} labels, another class fits {len(audit.suspects):,} better. "
        f"Pairs of classes that look like one: {len(audit.alike):,}. Groups of copies: "
        f"{len(audit.copies):,}, of which {differing:,} with different labels."
    )
