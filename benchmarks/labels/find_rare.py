"""How many rare images `reot predict --find-rare` finds, beside a random pick.

python -m benchmarks.labels.find_rare work_dirs/plankton

It reads a comparison of classifiers on data that `reot init` has split. The held-out images are the
pool; their labels are read only to count the picks.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import reot_mm
from reot_mm.data.rarity import rare_limit
from reot_mm.reports.predictions import describe_rare
from reot_mm.runtime.configs import load_config

SIZES = (50, 100, 200)


def main(folder: Path, listed: Path) -> None:
    for run in json.loads((folder / "comparison.json").read_bytes())["runs"]:
        cfg = load_config(folder / run["folder"] / "config.py")
        train, pool = (
            json.loads(Path(loader.dataset.ann_file).read_bytes())["data_list"]
            for loader in (cfg.train_dataloader, cfg.val_dataloader)
        )
        counts = Counter(each["gt_label"] for each in train)
        rare = {
            x["img_path"]: x["gt_label"]
            for x in pool
            if counts[x["gt_label"]] <= rare_limit("images")
        }
        listed.write_text("\n".join(sorted(each["img_path"] for each in pool)))
        ranked = reot_mm.load(folder / run["folder"]).find_rare(listed, max(SIZES))
        picks, summary = ranked.picks, describe_rare(ranked)
        print(f"{run['arm']}, seed {run['seed']}: {summary} The pool has {len(rare)} of them.")
        for size in SIZES:  # a shorter list is the start of a longer one
            found = [rare[each.path] for each in picks[:size] if each.path in rare]
            chance = size * len(rare) / len(pool)
            print(
                f"  of {size}: {len(found)} rare images of {len(set(found))} classes; "
                f"{len(found) / chance:.0f} times the {chance:.2f} of a random pick"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch, "pool.txt"))
