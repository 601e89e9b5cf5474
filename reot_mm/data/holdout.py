"""Holds out a part of data that came without a validation split."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reot_mm.files import read_stored

from .annotation_file import image_name, read_json
from .copies import joined_groups
from .folders import SIGNATURE, is_leftover
from .survey import Scan, Split

SHARE = 0.2
FORMAT = 1
Sides = dict[str, bool]  # whether an image is held out, by its digest and by its path


class Group(NamedTuple):
    """An image with its copies, and the rest of its burst or other group."""

    digest: str
    classes: Collection[Hashable]
    was_held: bool | None = None  # in an earlier split


def are_held(groups: Sequence[Group]) -> list[bool]:
    """About a fifth, each drawn by its own digest, so that no other image and no name matters.

    A new group changes sides only so that a class trains on half of its images, and is scored.
    """
    draws = [int(hashlib.sha256(x.digest.encode()).hexdigest()[:8], 16) / 2**32 for x in groups]
    held = [
        draw < SHARE if group.was_held is None else group.was_held
        for group, draw in zip(groups, draws, strict=True)
    ]
    members = defaultdict(list)
    for index in sorted(range(len(groups)), key=draws.__getitem__):
        for name in groups[index].classes:
            members[name].append(index)
    trained = {name: sum(not held[index] for index in own) for name, own in members.items()}

    def move(index: int) -> None:
        held[index] = not held[index]
        for name in groups[index].classes:
            trained[name] += -1 if held[index] else 1

    rarest_first = sorted(members, key=lambda x: (len(members[x]), [draws[i] for i in members[x]]))
    free = {name: [i for i in members[name] if groups[i].was_held is None] for name in rarest_first}
    for name, indices in free.items():
        for index in reversed(indices):
            if held[index] and 2 * trained[name] < len(members[name]):
                move(index)
    for name, indices in free.items():
        for index in indices:
            unscored = trained[name] == len(members[name])
            if unscored and all(trained[each] > 1 for each in groups[index].classes):
                move(index)
    return held


def held_out_images(
    whole: Split, scan: Scan, earlier: Mapping[str, bool], named: Mapping[str, str]
) -> set[str]:
    """``named`` has the group of each image that has one."""
    copies, images = defaultdict(list), list(whole.images)
    joined = joined_groups([scan.groups[path] for path in images], list(map(named.get, images)))
    for path, group in zip(images, joined, strict=True):
        copies[group].append(path)
    groups = []
    for paths in copies.values():
        digests = [scan.digests[path] for path in paths]
        # A photo that was renamed keeps its digest, and one that was saved again its path.
        sides = [earlier[key] for key in digests if key in earlier]
        sides = sides or [earlier[key] for key in paths if key in earlier]
        classes = {name for path in paths for name in whole.classes_on(path)}
        groups.append(Group(min(digests), classes, all(sides) if sides else None))
    sided = zip(copies.values(), are_held(groups), strict=True)
    return {path for paths, held in sided if held for path in paths}


def sides_file(config: Path) -> Path:
    return config.with_suffix(".split.json")


def earlier_sides(config: Path, whole: Split) -> Sides:
    """Of the hold-outs that were made for this config before."""
    fix = "Delete it, and the hold-out is drawn again."
    if stored := read_stored(sides_file(config), "held_out", FORMAT, fix):
        return stored["held_out"]
    # Release 0.2.0 left only the two lists.
    lists = {side: config.with_suffix(f".{x}.json") for side, x in enumerate(("train", "val"))}
    if not all(each.is_file() and is_leftover(each.parent, each.name) for each in lists.values()):
        return {}
    folder = Path(whole.dataset["data_prefix"]["img"] if whole.objects else "")
    sides: Sides = {}
    for side, path in reversed(lists.items()):
        contents: dict[str, Any] = read_json(str(path))
        names = [x["img_path"] for x in contents.get("data_list", ())]
        names += map(image_name, contents.get("images", ()))
        sides |= {str(folder / name): bool(side) for name in names}
    return sides


def sides_text(earlier: Sides, whole: Split, scan: Scan, held: Collection[str]) -> str:
    """With the images that have gone, since they may come back."""
    now = {key: path in held for path in whole.images for key in (path, scan.digests[path])}
    contents = {"description": SIGNATURE, "format": FORMAT, "held_out": earlier | now}
    return json.dumps(contents, sort_keys=True, indent=0)
