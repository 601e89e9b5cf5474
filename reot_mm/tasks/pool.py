"""The unlabelled images that a fit may learn from."""

import os
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from reot_mm.checks import tell, warn
from reot_mm.data.folders import is_image
from reot_mm.data.limits import MAX_AUDITED
from reot_mm.data.scan import UNREADABLE, first_copies
from reot_mm.data.unlabelled import images_named_by
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import parts_of
from reot_mm.runtime.configs import LOADERS

SETTING = "unlabelled"  # of the hook that fits the prototypes
NEEDS_PROTOTYPES = (
    "Only the default classifier and a detector's namer learn from unlabelled images. Leave them "
    "out; or leave out --base, --adapt, --fine-tune and --no-namer."
)


def pool_folder(cfg: Config) -> Path | None:
    hooks = parts_of([cfg.get("default_hooks"), cfg.get("custom_hooks")])
    return next((Path(hook[SETTING]) for hook in hooks if hook.get(SETTING)), None)


def pool_files(folder: Path) -> list[str]:
    if not (paths := list(filter(is_image, images_named_by(folder)))):
        raise BadValue(f"{folder} has no still images. Save the frames of its videos as images.")
    if len(paths) > MAX_AUDITED:
        raise BadValue(f"{folder} has {len(paths):,} images. Give up to {MAX_AUDITED:,}.")
    return paths


def images_of(dataset: Any) -> list[str]:
    """Those that are on this machine; for tiles, their photos."""
    infos = (x.get_data_info(index) for x in source_datasets(dataset) for index in range(len(x)))
    paths = dict.fromkeys(x.get("tile_of") or x.get("img_path") or "" for x in infos)
    return list(filter(os.path.isfile, paths))


def usable_pool(cfg: Config) -> list[str]:
    """Without copies of scored images, which would flatter the scores, nor any other copies."""
    if not (folder := pool_folder(cfg)):
        return []
    paths, loaders = pool_files(folder), filter(None, map(cfg.get, LOADERS))
    labelled = list({x: 0 for each in loaders for x in images_of(DATASETS.build(each["dataset"]))})
    firsts = first_copies([*labelled, *paths], True, None)[len(labelled) :]
    fresh = [x for place, x in enumerate(paths) if firsts[place] == len(labelled) + place]
    if broken := [x for x, first in zip(paths, firsts, strict=True) if first == UNREADABLE]:
        warn(f"{len(broken):,} unlabelled images cannot be read, such as {broken[0]}.")
    tell(
        f"{folder} has {len(fresh):,} unlabelled images. Left out as copies of labelled ones, or "
        f"of each other: {len(paths) - len(fresh) - len(broken):,}."
    )
    return fresh
