"""Whether labelling what `--find-rare` lists improves a detector, beside labelling at random.

python -m benchmarks.labels.label_rounds [--seeds 0 1 2]

A seed draws half of each class's training photos of PlantDoc-LT to train on. The rest is the pool,
whose labels stay hidden until a photo is picked. Each of two rounds labels 50 photos, and the namer
is fitted again between them. The detector then trains on from its weights. With bfloat16, about
25 minutes of one core for each seed. Run it again to resume.
"""

import json
from pathlib import Path

import numpy as np

import reot_mm
from benchmarks.detectors import plantdoc_parts as parts
from reot_mm.data.rarity import RARE_UP_TO

PHOTOS = 50  # in a round


def by_find_rare(model: parts.Model, pool: set[int]) -> set[int]:
    listed, picks = model[1].with_suffix(".pool.txt"), model[1].with_suffix(".picks.json")
    if not picks.exists():
        ids = parts.list_photos(listed, pool)
        found = reot_mm.load(*model).find_rare(listed, PHOTOS)
        picks.write_text(json.dumps([ids[each.path] for each in found.picks]))
    return set(json.loads(picks.read_bytes()))


def measured(seed: int, folder: Path) -> dict[str, dict[str, float]]:
    rng, photos = np.random.default_rng(seed), parts.photos_by_class("train")
    start = {name: rng.permutation(own)[len(own) // 2 :].tolist() for name, own in photos.items()}
    rare = [name for name, own in start.items() if len(own) <= RARE_UP_TO]
    known, of_rare = parts.joined(start, start), parts.joined(photos, rare)
    pool = parts.joined(photos, photos) - known
    print(f"{len(rare)} rare classes are on {len(pool & of_rare)} of {len(pool)} photos.")
    first = parts.trained(parts.write_part(folder / "start", known, photos), seed)
    picked = by_find_rare(first, pool)
    second = parts.refitted(parts.write_part(folder / "second", known | picked, photos), first[1])
    picked |= by_find_rare(second, pool - picked)

    def after_training(name: str, added: set[int]) -> dict[str, float]:
        part = parts.write_part(folder / name, known | added, photos)
        aps = parts.class_aps(parts.trained(part, seed, first[1]), photos)
        scores = {"AP": parts.mean_of(aps, photos), "APr": parts.mean_of(aps, rare)}
        return {"photos of rare classes": len(added & of_rare)} | scores

    drawn = after_training("random", set(rng.permutation(sorted(pool))[: 2 * PHOTOS].tolist()))
    found = after_training("find_rare", picked)
    gains = {column: found[column] - drawn[column] for column in found}
    return {"at random": drawn, "by `--find-rare`": found, "its gain": gains}


if __name__ == "__main__":
    parts.run_seeds("label_rounds", "100 photos are picked", __doc__, measured)
