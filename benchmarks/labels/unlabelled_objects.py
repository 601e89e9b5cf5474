"""What the default detector gains from unlabelled photos.

python -m benchmarks.labels.unlabelled_objects [--seeds 0 1 2]

A seed draws a fifth of each class's training photos of PlantDoc-LT to train on. The rest is the
pool. The rare classes are those of the whole set. With bfloat16, about 15 minutes of one core for
each seed. Run it again to resume.
"""

from pathlib import Path

import numpy as np

from benchmarks.detectors import plantdoc_parts as parts
from reot_mm.data.rarity import RARE_UP_TO


def measured(seed: int, folder: Path) -> dict[str, dict[str, float]]:
    rng, photos = np.random.default_rng(seed), parts.photos_by_class("train")
    known = {x for own in photos.values() for x in rng.permutation(own)[::5].tolist()}
    rare = [name for name, own in photos.items() if len(own) <= RARE_UP_TO]
    first = parts.trained(parts.write_part(folder / "alone", known, photos), seed)
    parts.list_photos(folder / "pool.txt", parts.joined(photos, photos) - known)
    part = parts.write_part(folder / "pooled", known, photos)
    pooled = parts.refitted(part, first[1], unlabelled=folder / "pool.txt")
    without, with_it = (parts.class_aps(model, photos) for model in (first, pooled))
    gains = {name: with_it[name] - without[name] for name in photos}
    return {
        title: {"AP": parts.mean_of(aps, photos), "APr": parts.mean_of(aps, rare)}
        for title, aps in (("no pool", without), ("with the pool", with_it), ("its gain", gains))
    }


if __name__ == "__main__":
    parts.run_seeds("unlabelled_objects", "PlantDoc-LT, boxes", __doc__, measured)
