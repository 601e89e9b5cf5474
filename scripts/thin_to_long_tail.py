"""Thins a COCO file to a long tail, by leaving out photos.

python scripts/thin_to_long_tail.py IN.json OUT.json [--most 100] [--fewest 3] [--seed 0]

The classes keep their order by size, and their numbers of photos fall exponentially. A photo is
kept whole, so that no object goes unlabelled. Where photos hold several classes, a class can
therefore end with fewer than its share, though never with more.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any


def thinned(contents: dict[str, Any], most: int, fewest: int, seed: int) -> dict[str, Any]:
    classes_of = defaultdict(set)
    for each in contents["annotations"]:
        classes_of[each["image_id"]].add(each["category_id"])
    sizes = Counter(key for keys in classes_of.values() for key in keys)
    ranked = sorted(sizes, key=lambda key: (-sizes[key], str(key)))
    steps = max(1, len(ranked) - 1)
    room = {key: round(most * (fewest / most) ** (n / steps)) for n, key in enumerate(ranked)}
    photos = sorted(classes_of, key=str)
    random.Random(seed).shuffle(photos)
    # Those of rare classes first, while the common classes on them still have room.
    photos.sort(key=lambda photo: min(sizes[key] for key in classes_of[photo]))
    kept = set()
    for photo in photos:
        if all(room[key] for key in classes_of[photo]):
            kept.add(photo)
            room |= {key: room[key] - 1 for key in classes_of[photo]}
    return contents | {
        "images": [each for each in contents["images"] if each["id"] in kept],
        "annotations": [each for each in contents["annotations"] if each["image_id"] in kept],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--most", type=int, default=100, help="photos of the largest class")
    parser.add_argument("--fewest", type=int, default=3, help="photos of the smallest class")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if not 1 <= given.fewest <= given.most:
        parser.error("--fewest must be from 1 to --most.")
    if given.out.exists():
        parser.error(f"{given.out} exists, and is never overwritten.")
    whole = json.loads(given.source.read_bytes())
    part = thinned(whole, given.most, given.fewest, given.seed)
    given.out.write_text(json.dumps(part))
    print(f"Kept {len(part['images']):,} of {len(whole['images']):,} photos in {given.out}.")


if __name__ == "__main__":
    main()
