"""Trains and scores the default detector on parts of PlantDoc-LT, which has one class a photo.

Each step keeps its files, so a benchmark that was stopped resumes.
"""

import argparse
import io
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import fileio
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import reot_mm
from benchmarks.tables import keep_seed
from reot_mm.workflows.evaluate import score_checkpoint
from reot_mm.workflows.runners import run_config

DATA = Path("data/plantdoc_lt")
init = partial(reot_mm.init, images=DATA / "images", about="a plant leaf", force=True)
Model = tuple[Path, Path]  # a config and a checkpoint


def photos_by_class(split: str) -> dict[str, list[int]]:
    whole = json.loads((DATA / f"{split}.json").read_bytes())
    names, photos = {x["id"]: x["name"] for x in whole["categories"]}, defaultdict(set)
    for each in whole["annotations"]:
        photos[names[each["category_id"]]].add(each["image_id"])
    return {name: sorted(photos[name]) for name in names.values()}


def joined(photos: Mapping[str, Sequence[int]], names: Iterable[str]) -> set[int]:
    return {photo for name in names for photo in photos[name]}


def write_part(folder: Path, train: Collection[int], classes: Collection[str]) -> Path:
    """Those training photos, and every validation photo of ``classes``."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, photos in (("train", train), ("val", joined(photos_by_class("val"), classes))):
        part = json.loads((DATA / f"{split}.json").read_bytes())
        part["images"] = [x for x in part["images"] if x["id"] in photos]
        part["annotations"] = [x for x in part["annotations"] if x["image_id"] in photos]
        part["categories"] = [x for x in part["categories"] if x["name"] in classes]
        (folder / f"{split}.json").write_text(json.dumps(part))
    return folder


def list_photos(path: Path, photos: Collection[int]) -> dict[str, int]:
    """Writes a line for each of those training photos, and returns the lines' ids."""
    images = json.loads((DATA / "train.json").read_bytes())["images"]
    ids = {str((DATA / "images" / x["file_name"]).resolve()): x["id"] for x in images}
    ids = {line: photo for line, photo in ids.items() if photo in photos}
    path.write_text("\n".join(ids), encoding="utf-8")
    return ids


def trained(part: Path, seed: int, weights: Path | None = None) -> Model:
    """From the start, or from ``weights``."""
    config, done = part.with_name(f"{part.name}_config.py"), part.with_name(f"{part.name}.pth")
    if not done.exists():
        init(part, out=config, weights=weights)
        options = {"randomness.seed": seed}
        work = part.with_name(f"{part.name}_run")
        run = reot_mm.train(config, work_dir=work, cfg_options=options, resume=True, validate=False)
        Path(str(run.checkpoint)).rename(done)
    return config, done


def refitted(part: Path, checkpoint: Path, **flags: Any) -> Model:
    """`reot init --weights`, and then the `reot namer` that it offers."""
    out = part.with_name(f"{part.name}_named")
    if not (out / "config.py").exists():
        config = part.with_name(f"{part.name}_config.py")
        written = init(part, out=config, weights=checkpoint, **flags)
        reot_mm.fit_namer(written, str(written.finder), out=out)
    return out / "config.py", out / "named.pth"


def class_aps(model: Model, on: Collection[str]) -> dict[str, float]:
    """Box AP in percent, by pycocotools, on the validation photos of the classes ``on``."""
    config, checkpoint = model
    dump = checkpoint.with_suffix(".pkl")
    cfg = run_config(config, None, None, checkpoint.with_suffix(".test"), "none")
    if not dump.exists():
        score_checkpoint(cfg, str(checkpoint), str(dump), verbose=False)
    with redirect_stdout(io.StringIO()):
        truth, names = COCO(DATA / "val.json"), cfg.test_dataloader.dataset.metainfo.classes
        ids = {each["name"]: each["id"] for each in truth.cats.values()}
        found = [
            {
                "image_id": photo["img_id"],
                "category_id": ids[names[label]],
                "score": score,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for photo in fileio.load(dump)
            for (x1, y1, x2, y2), label, score in zip(
                *(photo["pred_instances"][key].tolist() for key in ("bboxes", "labels", "scores")),
                strict=True,
            )
        ]
        truth.dataset.setdefault("info", {})  # which loadRes copies
        scoring = COCOeval(truth, truth.loadRes(found), "bbox")
        scoring.params.imgIds = sorted(joined(photos_by_class("val"), on))
        scoring.params.catIds = order = sorted(ids[name] for name in on)
        scoring.evaluate()
        scoring.accumulate()
    aps = 100 * scoring.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    return {name: float(aps[order.index(ids[name])]) for name in on}


def run_seeds(name: str, title: str, doc: str | None, measured: Callable[[int, Path], Any]) -> None:
    """A benchmark's ``main``. ``measured`` gives a seed's figures, by row and column."""
    parser = argparse.ArgumentParser(description=doc)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    torch.set_num_threads(1)
    for seed in parser.parse_args().seeds:
        keep_seed(name, title, seed, measured(seed, Path(f"work_dirs/{name}/seed{seed}")))


def mean_of(aps: Mapping[str, float], names: Iterable[str]) -> float:
    return float(np.mean([aps[name] for name in names]))
