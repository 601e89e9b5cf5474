"""Three classes of PlantDoc-LT are held back, and then added by `reot namer`: with five photos
each, and by their names alone.

python -m benchmarks.detectors.new_classes [--seeds 0 1 2]

A seed draws the classes and their photos. The peer trains from the start on the same data. About
90 minutes of one core for each seed, with the set in data/plantdoc_lt. Run it again to resume.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.detectors import plantdoc_parts as parts
from reot_mm.environment import describe_machine

CLASSES, PHOTOS = 3, 5


def measured(seed: int, folder: Path) -> dict[str, float]:
    rng, photos = np.random.default_rng(seed), parts.photos_by_class("train")
    enough = [name for name, own in photos.items() if len(own) >= PHOTOS]
    new = rng.choice(enough, CLASSES, replace=False).tolist()
    old, every = [name for name in photos if name not in new], list(photos)
    added = {x for name in new for x in rng.choice(photos[name], PHOTOS, replace=False).tolist()}
    kept = parts.joined(photos, old)
    print(f"Seed {seed} holds back {', '.join(new)}.", flush=True)

    first = parts.trained(parts.write_part(folder / "old", kept, old), seed)
    before = parts.class_aps(first, old)
    started = time.process_time()
    grown = parts.refitted(parts.write_part(folder / "grown", kept | added, every), first[1])
    if not (timed := folder / "seconds.json").exists():
        timed.write_text(json.dumps(time.process_time() - started))
    same_photos, after = parts.class_aps(grown, old), parts.class_aps(grown, every)
    named = parts.refitted(parts.write_part(folder / "names", kept, every), first[1], new)
    peer = parts.trained(parts.write_part(folder / "all", kept | added, every), seed)
    anew = parts.class_aps(peer, every)
    return {
        "seconds to add them": json.loads(timed.read_bytes()),
        "old classes on their photos, before": parts.mean_of(before, old),
        "old classes on their photos, after": parts.mean_of(same_photos, old),
        "old classes on their photos, from the start": parts.mean_of(
            parts.class_aps(peer, old), old
        ),
        "old classes on all photos, after": parts.mean_of(after, old),
        "old classes on all photos, from the start": parts.mean_of(anew, old),
        "new classes, after": parts.mean_of(after, new),
        "new classes, by name alone": parts.mean_of(parts.class_aps(named, every), new),
        "old classes on their photos, beside those": parts.mean_of(
            parts.class_aps(named, old), old
        ),
        "new classes, from the start": parts.mean_of(anew, new),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    torch.set_num_threads(1)
    seeds = parser.parse_args().seeds
    rows = {seed: measured(seed, Path(f"work_dirs/new_classes/seed{seed}")) for seed in seeds}
    print(describe_machine())
    parts.print_table(rows)


if __name__ == "__main__":
    main()
