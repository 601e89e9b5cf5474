"""Splits a COCO file of TACO into train.json and val.json, keeping neighbouring photos together.

python -m benchmarks.taco_split ANNOTATIONS.json OUT_FOLDER
"""

import json
import sys
from pathlib import Path

BLOCK = 5  # neighbouring photos often show one scene, so they stay together
PARTS = 4


def main(source: Path, out: Path) -> None:
    whole = json.loads(source.read_bytes())
    blocks = sorted({image["id"] // BLOCK for image in whole["images"]})
    held_out = set(blocks[::PARTS])
    out.mkdir(parents=True, exist_ok=True)
    for name, wanted in (("train", False), ("val", True)):
        part = {
            section: [each for each in whole[section] if (each[key] // BLOCK in held_out) == wanted]
            for section, key in (("images", "id"), ("annotations", "image_id"))
        }
        (out / f"{name}.json").write_text(json.dumps(whole | part))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
