"""Splits a COCO file into train.json and val.json, with a quarter of the photos held out.

python -m benchmarks.detectors.tuning_split ANNOTATIONS.json OUT_FOLDER [BLOCK]

BLOCK consecutive photos stay together. The default of 5 is for TACO, whose neighbouring photos
often show one scene. PlantDoc-LT is sorted by class, and needs 1.
"""

import json
import sys
from pathlib import Path

PARTS = 4


def main(source: Path, out: Path, block: int = 5) -> None:
    whole = json.loads(source.read_bytes())
    blocks = sorted({image["id"] // block for image in whole["images"]})
    held_out = set(blocks[::PARTS])
    out.mkdir(parents=True, exist_ok=True)
    for name, wanted in (("train", False), ("val", True)):
        part = {
            section: [each for each in whole[section] if (each[key] // block in held_out) == wanted]
            for section, key in (("images", "id"), ("annotations", "image_id"))
        }
        (out / f"{name}.json").write_text(json.dumps(whole | part))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
