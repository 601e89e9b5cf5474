"""Three classes of PlantDoc-LT are held back, and then added by `reot namer`: by their names alone,
with five photos each, and with all their photos.

python -m benchmarks.detectors.new_classes [--seeds 0 1 2]

A seed draws the classes and their photos. With bfloat16, about 15 minutes of one core for each
seed, with the set in data/plantdoc_lt. Run it again to resume.
"""

from pathlib import Path

import numpy as np

from benchmarks.detectors import plantdoc_parts as parts

CLASSES, PHOTOS = 3, 5


def measured(seed: int, folder: Path) -> dict[str, dict[str, float]]:
    rng, photos = np.random.default_rng(seed), parts.photos_by_class("train")
    enough = [name for name, own in photos.items() if len(own) >= PHOTOS]
    new = rng.choice(enough, CLASSES, replace=False).tolist()
    old, every = [name for name in photos if name not in new], list(photos)
    few = {x for name in new for x in rng.choice(photos[name], PHOTOS, replace=False).tolist()}
    kept = parts.joined(photos, old)
    print(f"Seed {seed} holds back {', '.join(new)}.", flush=True)
    first = parts.trained(parts.write_part(folder / "old", kept, old), seed)

    def of_old(model: parts.Model) -> dict[str, float]:
        return {"the old classes": parts.mean_of(parts.class_aps(model, old), old)}

    rows = {"not yet": of_old(first)}
    for title, name, added, by_name in (
        ("by their names alone", "names", set(), new),
        ("with five photos each", "few", few, []),
        ("with all their photos", "all", parts.joined(photos, new), []),
    ):
        part = parts.write_part(folder / name, kept | added, every)
        model = parts.refitted(part, first[1], add_class=by_name)
        rows[title] = of_old(model) | {"the new": parts.mean_of(parts.class_aps(model, every), new)}
    return rows


if __name__ == "__main__":
    parts.run_seeds("new_classes", "three classes are added", __doc__, measured)
