"""Whether labelling what `--find-rare` lists improves a detector, beside labelling at random.

python -m benchmarks.labels.label_rounds [--seeds 0 1 2] [--train]

A seed draws half of each class's training photos of PlantDoc-LT to train on. The rest is the pool,
whose labels stay hidden until a photo is picked. Each of two rounds labels 50 photos, and fits the
namer again. That takes about 30 minutes of one core for each seed. With --train, the detector then
trains on from its weights, which takes 20 more. Run it again to resume.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import reot_mm
from benchmarks.detectors import plantdoc_parts as parts
from reot_mm.data.rarity import RARE_UP_TO
from reot_mm.environment import describe_machine

ROUNDS, PHOTOS = 2, 50
Model = tuple[Path, Path]


def by_find_rare(model: Model, pool: set[int]) -> list[int]:
    images = json.loads((parts.DATA / "train.json").read_bytes())["images"]
    ids = {str((parts.DATA / "images" / x["file_name"]).resolve()): x["id"] for x in images}
    listed, picks = model[1].with_suffix(".pool.txt"), model[1].with_suffix(".picks.json")
    if not picks.exists():
        listed.write_text("\n".join(path for path in ids if ids[path] in pool))
        found = reot_mm.load(*model).find_rare(listed, PHOTOS)
        picks.write_text(json.dumps([ids[each.path] for each in found.picks]))
    return json.loads(picks.read_bytes())


def measured(seed: int, folder: Path, train: bool) -> dict[str, float]:
    rng, photos = np.random.default_rng(seed), parts.photos_by_class("train")
    start = {name: rng.permutation(own)[len(own) // 2 :].tolist() for name, own in photos.items()}
    rare = [name for name, own in start.items() if len(own) <= RARE_UP_TO]
    known, of_rare = parts.joined(start, start), parts.joined(photos, rare)
    pool = parts.joined(photos, photos) - known
    print(
        f"{len(rare)} rare classes are on {len(pool & of_rare)} of the pool's {len(pool)} photos."
    )
    first, row = parts.trained(parts.write_part(folder / "start", known, photos), seed), {}

    def record(title: str, model: Model, added: set[int]) -> None:
        aps = parts.class_aps(model, photos)
        row[f"{title}: rare photos added"] = float(len(added & of_rare))
        row[f"{title}: AP"] = parts.mean_of(aps, photos)
        row[f"{title}: APr"] = parts.mean_of(aps, rare)

    def after_rounds(title: str, choose: Callable[[Model, set[int]], list[int]]) -> None:
        model, added = first, set[int]()
        for number in range(1, ROUNDS + 1):
            added |= set(choose(model, pool - added))
            part = parts.write_part(folder / f"{title}{number}", known | added, photos)
            model = parts.refitted(part, model[1])
        record(title, model, added)
        if train:
            part = parts.write_part(folder / f"{title}_trained", known | added, photos)
            record(f"{title}, then trained", parts.trained(part, seed, model[1]), added)

    record("start", first, set())
    after_rounds("random", lambda _, left: rng.permutation(sorted(left))[:PHOTOS].tolist())
    after_rounds("find_rare", by_find_rare)
    # The most that any list could give.
    part = parts.write_part(folder / "every_rare", known | of_rare, photos)
    record("every rare photo", parts.refitted(part, first[1]), pool & of_rare)
    for stage in ["", *[", then trained"] * train]:
        row[f"gain in APr{stage}"] = row[f"find_rare{stage}: APr"] - row[f"random{stage}: APr"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--train", action="store_true")
    arguments, folder = parser.parse_args(), Path("work_dirs/label_rounds")
    torch.set_num_threads(1)
    rows = {x: measured(x, folder / f"seed{x}", arguments.train) for x in arguments.seeds}
    print(describe_machine())
    parts.print_table(rows)


if __name__ == "__main__":
    main()
