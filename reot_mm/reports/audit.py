"""Labels to review: as one self-contained page that takes decisions, and as a table."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from reot_mm.data.decisions import COLUMNS
from reot_mm.data.spreadsheet import BOX, write_csv
from reot_mm.workflows.audit import EXAMPLES, Audit, Suspect

from .figures import as_jpeg_url, thumbnail_of, whole_photo
from .templates import write_html


class Files(NamedTuple):
    page: str
    table: str
    of_drafts: bool


AUDIT, DRAFTS = Files("audit.html", "suspects.csv", False), Files("review.html", "review.csv", True)
SIDE = 96  # pixels of an example
# These keep the page under 60 MB.
EXAMPLES_A_PAGE, PHOTO_PIXELS, LARGEST_PHOTO = 3700, 2.4e8, 900
SHOWN = {"suspects": 3000, "alike": 30, "copies": 50, "faults": 20}


def write_audit(audit: Audit, folder: Path, files: Files = AUDIT) -> None:
    write_csv(folder / files.table, _table(audit))
    examples = min(EXAMPLES, max(1, EXAMPLES_A_PAGE // len(audit.classes)))
    shown = audit.suspects[: SHOWN["suspects"]]
    pictures = _Pictures(audit, shown, examples)
    script = resources.files("reot_mm.reports").joinpath("review.js").read_text("utf-8")
    review, names = audit.review, [row.name for row in audit.classes]
    state = {
        "classes": review.classes if review else {name: name for name in names},
        "names": names,
        "decided": [row._asdict() for row in review.rows] if review else [],
        "items": [pictures.item(each) for each in shown],
        "photos": pictures.photos,
        "order": audit.order,
        "labels": hashlib.sha256(repr(audit.classes).encode()).hexdigest()[:16],
        "stop": None if files.of_drafts else audit.stop,
    }
    # A browser keeps the work under this name, which the same data has in each audit.
    known_by = repr([folder.resolve(), sorted(state["classes"].items()), state["decided"]])  # type: ignore[union-attr]
    write_html(
        folder / files.page,
        "audit.html",
        audit=audit,
        files=files,
        summary=[] if files.of_drafts else describe_audit(audit),
        picture=pictures.example,
        shown=SHOWN,
        examples=examples,
        places={name: place for place, name in enumerate(names)},
        state=state | {"key": hashlib.sha256(known_by.encode()).hexdigest()[:16]},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _table(audit: Audit) -> Iterator[Sequence[object]]:
    """The earlier decisions are in it too, so that one file holds them all."""
    box = BOX * any(each.box for row in audit.classes for each in row.typical)
    yield "path", "label", "suggested", "score", "split", *box, *COLUMNS
    yield from ((*each[:5], *each.box, each.id, "", "") for each in audit.suspects)
    empty, review = [""] * (2 + len(box)), audit.review
    for old, new in audit.order.items():
        yield "", old, new, *empty, "", "", ""
    if not review:
        return
    changed = [("", old, "", new) for old, new in review.classes.items() if new != old]
    given = dict.fromkeys(row.new_label for row in review.rows)
    known = {None, *review.classes, *review.classes.values()}
    declared = [("", name, "", name) for name in given if name not in known]
    for path, label, key, last in (*changed, *declared, *(row[:4] for row in review.rows)):
        yield path, label, "", *empty, key, last or "", "" if last else "x"


class _Pictures:
    """Each photo is decoded once. The more of them there are, the smaller they become."""

    def __init__(self, audit: Audit, suspects: Sequence[Suspect], examples: int) -> None:
        pairs = {name for pair in audit.alike[: SHOWN["alike"]] for name in pair[:2]}
        wanted: dict[tuple, set[tuple]] = defaultdict(set)
        for row in audit.classes:
            for each in row.typical[: max(examples, 4 * (row.name in pairs))]:
                wanted[each.path, each.size].add((each.box, True))
        for suspect in suspects:
            wanted[suspect.path, suspect.size].add((suspect.box, False))
        for group in audit.copies[: SHOWN["copies"]]:
            for path in list(group.images)[:EXAMPLES]:
                wanted[path, ()].add(((), True))
        in_full = {(each.path, each.size) for each in suspects}
        side = int(min(LARGEST_PHOTO, math.sqrt(PHOTO_PIXELS / max(len(in_full), 1))))
        self.photos: list[str] = []
        self._crops: dict[tuple, str] = {}
        self._places: dict[tuple, int] = {}
        for key, parts in wanted.items():
            if not (image := whole_photo(*key)):
                continue
            for box, is_example in (x for x in parts if any(x)):
                crop = thumbnail_of(image, box)
                self._crops[key, box, is_example] = _url(crop, SIDE if is_example else side)
            if key in in_full:
                self._places[key] = len(self.photos)
                self.photos.append(_url(image, side))

    def example(self, path: str, box: tuple = (), size: tuple = ()) -> str:
        return self._crops.get(((path, size), box, True), "")

    def item(self, suspect: Suspect) -> dict[str, Any]:
        key = suspect.path, suspect.size
        crop = self._crops.get((key, suspect.box, False))
        return suspect._asdict() | {"photo": self._places.get(key), "crop": crop}


def _url(image: Image.Image, side: int) -> str:
    image.thumbnail((side, side))
    return as_jpeg_url(image)


def describe_audit(audit: Audit) -> list[str]:
    differing = sum(each.differ for each in audit.copies)
    lines = [
        f"Of {audit.samples:,} labels, about {audit.wrong:,} look plainly wrong. Review the "
        f"first {audit.stop:,} of the {len(audit.suspects):,} suspects, and go on only while you "
        "still find mistakes."
        if audit.suspects
        else f"Of {audit.samples:,} labels, none is left that looks wrong.",
        f"Pairs of classes that look like one: {len(audit.alike):,}. Groups of copies: "
        f"{len(audit.copies):,}, of which {differing:,} with different labels.",
    ]
    return lines + [f"Warning: {each}" for each in audit.warnings]
