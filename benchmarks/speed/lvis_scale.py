"""Inspecting and counting at the size of LVIS v1 train.

python -m benchmarks.speed.lvis_scale FILE

FILE lists LVIS v1's categories with their `instance_count`. The annotations are synthetic, with
those counts, and polygons of a real one's usual length.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from mmengine.registry import DATASETS, init_default_scope

from reot_mm.data.counts import count_labels
from reot_mm.environment import describe_machine

IMAGES, POLYGON_POINTS, OBJECTS_A_RUN = 100_170, 50, 3


def write_annotations(categories: list[dict], share: float, path: Path) -> int:
    rng = np.random.default_rng(0)
    sizes = [max(1, round(share * each["instance_count"])) for each in categories]
    ids = np.repeat([each["id"] for each in categories], sizes)
    image_ids = range(round(share * IMAGES))
    # In runs, since an image tends to hold several objects of a class.
    places = rng.integers(len(image_ids), size=len(ids)).repeat(OBJECTS_A_RUN)[: len(ids)]
    polygon = json.dumps([rng.uniform(10, 400, 2 * POLYGON_POINTS).round(2).tolist()])
    verified: dict = {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    images = [
        {"id": i, "coco_url": f"train2017/{i}.jpg", "width": 640, "height": 480} | verified
        for i in image_ids
    ]
    with path.open("w") as file:
        file.write(
            json.dumps({"categories": categories, "images": images})[:-1] + ', "annotations": ['
        )
        for index, (category, image) in enumerate(zip(ids.tolist(), places.tolist(), strict=True)):
            file.write(
                f'{"," * (index > 0)}{{"id": {index + 1}, "image_id": {image}, '
                f'"category_id": {category}, '
                f'"area": 900.5, "bbox": [10.5, 10.5, 390.5, 390.5], "segmentation": {polygon}}}'
            )
        file.write("]}")
    return len(ids)


def inspect(path: Path, objects: int) -> None:
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", "reot_mm", "inspect", path, "--json"])
    seconds = time.perf_counter() - started
    if sum(json.loads(output)["counts"].values()) != objects:
        raise RuntimeError("inspect did not count every object.")
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"  reot inspect: {seconds:.1f} s, {gigabytes:.1f} GB")


def count(path: Path) -> None:
    init_default_scope("mmdet")
    stock = {"type": "LVISV1Dataset", "ann_file": str(path), "data_prefix": {"img": ""}}
    dataset = DATASETS.build(
        {"type": "ClassBalancedDataset", "oversample_thr": 1e-3, "dataset": stock}
    )
    started = time.perf_counter()
    objects = count_labels(dataset).total()
    seconds = time.perf_counter() - started
    print(f"  counting {objects:,} objects of {len(dataset):,} draws: {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("categories", type=Path)
    parser.add_argument("--shares", nargs="+", type=float, default=[0.1, 1])
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        paths = {share: Path(folder, f"{share}.json") for share in sorted(arguments.shares)}
        for share, file_path in paths.items():  # first, since a child inherits this process's peak
            total = write_annotations(
                json.loads(arguments.categories.read_bytes()), share, file_path
            )
            print(f"{total:,} objects, {file_path.stat().st_size / 2**20:.0f} MB")
            inspect(file_path, total)
        for file_path in paths.values():
            count(file_path)
