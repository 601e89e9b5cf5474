"""The AP that a simulated reviewer wins back, when 15% of PlantDoc-LT's training labels are wrong.

python -m benchmarks.labels.review DETECTOR_RUN [--seeds 0]

DETECTOR_RUN is a default detector of data/plantdoc_lt. It stays as it is, and only its namer is
fitted to the changed labels. The reviewer knows the truth, and decides as many labels as were
changed: the audit's first, or any. A seed draws the changes. Run it again to resume.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

import reot_mm
from benchmarks.detectors import plantdoc_parts as parts
from benchmarks.labels.audit import changed_at_random
from benchmarks.tables import mean_and_sd
from reot_mm.data.decisions import label_id
from reot_mm.data.manifest import file_digest
from reot_mm.data.samples import corners_of
from reot_mm.data.spreadsheet import write_csv

SHARE = 0.15


def scores(folder: Path, train: Path, detector: Path, decisions: Path | None) -> dict[str, float]:
    if not (stored := folder / "scores.json").exists():
        val: Any = {"val": parts.DATA / "val.json", "val_images": parts.DATA / "images"}
        config = parts.init(train, out=folder / "config.py", decisions=decisions, **val)
        if not (folder / "named").exists():
            reot_mm.fit_namer(config, detector, out=folder / "named")
        stored.write_text(json.dumps(reot_mm.test(folder / "named").metrics))
    metrics = json.loads(stored.read_bytes())
    # No APr: the changed labels give the rare classes more photos, so that none is rare.
    return {x: 100 * metrics[f"coco/bbox_{x}"] for x in ("AP", "macro_F1")}


def measured(seed: int, folder: Path, detector: Path) -> dict[str, float]:
    contents = json.loads((parts.DATA / "train.json").read_bytes())
    categories, objects = contents["categories"], contents["annotations"]
    places = {each["id"]: place for place, each in enumerate(categories)}
    true = np.array([places[each["category_id"]] for each in objects])
    labels, rows = changed_at_random(true, len(categories), SHARE, seed), {}
    files = {x["id"]: str(parts.DATA / "images" / x["file_name"]) for x in contents["images"]}
    for each, label, right in zip(objects, labels, true, strict=True):
        each["category_id"] = categories[label]["id"]
        key = label_id(file_digest(path := files[each["image_id"]]), corners_of(*each["bbox"]))
        rows[key] = path, categories[label]["name"], key, categories[right]["name"]
    folder.mkdir(parents=True, exist_ok=True)
    (train := folder / "changed.json").write_text(json.dumps(contents))
    count, found = round(SHARE * len(true)), {}
    audit = reot_mm.audit(train, images=parts.DATA / "images", about="a plant leaf")
    lists = {
        "unreviewed": [],
        "random": np.random.default_rng(seed + 1000).choice(list(rows), count, False).tolist(),
        "audit": [each.id for each in audit.suspects[:count]],
    }
    for title, ids in lists.items():
        header, file = ("path", "label", "id", "new_label"), folder / f"{title}.csv"
        write_csv(file, [header, *map(rows.__getitem__, ids)])
        found[f"{title}: labels corrected"] = float(sum(rows[x][1] != rows[x][3] for x in ids))
        own = scores(folder / title, train, detector, file if ids else None)
        found |= {f"{title}: {name}": value for name, value in own.items()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments, folder = parser.parse_args(), Path("work_dirs/review")
    torch.set_num_threads(1)
    rows = [measured(x, folder / f"seed{x}", arguments.detector) for x in arguments.seeds]
    for title in rows[0]:
        print(f"{title}: {mean_and_sd([row[title] for row in rows])}")


if __name__ == "__main__":
    main()
