"""Writes files of `synonyms` that give a COCO file's classes shuffled names, or numbers.

python -m benchmarks.detectors.wrong_names ANNOTATIONS.json OUT_FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np

from reot_mm.files import write_json


def wrong_names(classes: list[str]) -> dict[str, dict[str, list[str]]]:
    order = np.random.RandomState(0).permutation(len(classes))
    return {
        "shuffled": {name: [classes[other]] for name, other in zip(classes, order, strict=True)},
        "numbers": {name: [str(number)] for number, name in enumerate(classes)},
    }


def main(source: Path, out: Path) -> None:
    classes = [each["name"] for each in json.loads(source.read_bytes())["categories"]]
    for title, phrases in wrong_names(classes).items():
        listed = [{"id": classes.index(x), "name": x, "synonyms": phrases[x]} for x in classes]
        write_json(out / f"{title}.json", {"images": [], "categories": listed})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
