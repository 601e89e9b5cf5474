"""How many rare images `reot predict --find-rare` finds, beside a random pick.

python -m benchmarks.find_rare work_dirs/plankton

It reads a comparison of classifiers on data that `reot init` has split. The held-out images are the
pool; their labels are read only to count the picks.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from reot_mm.data.survey import RARE_UP_TO
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.tasks.base import Wanted
from reot_mm.workflows.find_rare import find_rare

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
            if counts[x["gt_label"]] <= RARE_UP_TO["images"]
        }
        listed.write_text("\n".join(sorted(each["img_path"] for each in pool)))
        checkpoint = str(latest_checkpoint(folder / run["folder"]))
        picks, summary = find_rare(cfg, checkpoint, listed, Wanted(find_rare=max(SIZES)))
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
