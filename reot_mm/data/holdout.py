"""Holds out a part of data that came without a validation split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path

import numpy as np

from .annotation_file import AnnotationFile, image_name, is_trained_on
from .survey import Split

SHARE = 0.2


def identical_groups(paths: Collection[str]) -> list[list[str]]:
    """Files with the same bytes form a group. Groups are in the order of their names."""
    sizes = {path: Path(path).stat().st_size for path in paths if Path(path).is_file()}
    of_size, groups = Counter(sizes.values()), defaultdict(list)
    for path in sorted(paths):
        may_have_copy = path in sizes and of_size[sizes[path]] > 1  # most photos need no reading
        key = hashlib.sha256(Path(path).read_bytes()).digest() if may_have_copy else path
        groups[key].append(path)
    return list(groups.values())


def held_out_images(labels: Mapping[str, Collection[Hashable]], seed: int = 0) -> set[str]:
    """About a fifth of the images, given the classes on each. Identical images stay together."""
    groups = identical_groups(labels)
    # Unlike Generator, RandomState gives the same draw in every version of numpy.
    groups = [groups[index] for index in np.random.RandomState(seed).permutation(len(groups))]
    members = defaultdict(list)
    for index, group in enumerate(groups):
        for label in sorted({each for path in group for each in labels[path]}, key=str) or [None]:
            members[label].append(index)
    rarest_first = sorted(members.values(), key=len)
    held: dict[int, bool] = {}
    # First each class gets a place on each side, while there is still a choice.
    for indices in rarest_first:
        for side in (False, True):
            free = [index for index in indices if index not in held]
            if free and side not in map(held.get, indices):
                held[free[0]] = side
    for indices in rarest_first:
        wanted = round(SHARE * len(indices)) - sum(held.get(index, False) for index in indices)
        for rank, index in enumerate([index for index in indices if index not in held]):
            held[index] = rank < wanted
    return {path for index, group in enumerate(groups) if held[index] for path in group}


def split_objects(whole: Split) -> tuple[Split, Split]:
    """Of a detection set: the training part, and the held-out one."""
    listed, folder = whole.dataset["ann_file"], Path(whole.dataset["data_prefix"]["img"])
    file = AnnotationFile(str(whole.path), contents=listed if isinstance(listed, dict) else None)
    paths = {key: str(folder / image_name(image)) for key, image in file.images.items()}
    names, sound = file.category_names(), [a for a in file.annotations if not file.fault_of(a)]
    labels: dict[str, list[str]] = {path: [] for path in paths.values()}
    for each in filter(is_trained_on, sound):
        labels[paths[each["image_id"]]].append(names[each["category_id"]])
    held = held_out_images(labels)

    def part(side: bool) -> Split:
        own = {key: path for key, path in paths.items() if (path in held) == side}
        contents = {
            "images": [file.images[key] for key in own],
            "categories": file.categories,
            "annotations": [each for each in sound if each["image_id"] in own],
        }
        images = {path: whole.images[path] for path in own.values()}
        counts = Counter(name for path in images for name in labels[path])
        return Split(whole.path, counts, whole.dataset | {"ann_file": contents}, images)

    return part(False), part(True)
