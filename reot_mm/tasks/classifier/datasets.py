"""Images in class folders, or named by a list file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmpretrain.datasets import BaseDataset
from mmpretrain.datasets.categories import IMAGENET_CATEGORIES

from reot_mm.data.folders import class_folders, files_under, is_image
from reot_mm.data.formats.image_list import read_image_list
from reot_mm.data.image_loading import LoadImage, guard_loading
from reot_mm.data.limits import MAX_CLASSES
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue


def _images_under(folder: Path) -> list[str]:
    return list(filter(is_image, files_under(folder))) if folder.is_dir() else []


class _Images(BaseDataset):
    """With our decoder, also under a toolkit's own training script."""

    def __init__(self, *arguments: Any, **common: Any) -> None:
        super().__init__(*arguments, **common)
        guard_loading(self)


class ClassFolders(_Images):
    """``data_root/data_prefix/CLASS/**/IMAGE``.

    Labels follow the sorted folder names. With ``classes`` they follow that list instead, so a
    split may lack a class without shifting the others.

    Args:
        in_memory: Decode every image once, as ``LoadImage`` would (BGR). For small images; leave
            the loading step out of the pipeline.
        value_range: As in ``LoadImage``, for ``in_memory``.
    """

    def __init__(
        self,
        data_root: str = "",
        in_memory: bool = False,
        value_range: Sequence[int] | None = None,
        **common: Any,
    ) -> None:
        if value_range and not in_memory:
            raise BadValue("value_range is for in_memory. Give it to the pipeline's LoadImage.")
        self.in_memory, self._load = in_memory, LoadImage(value_range)
        super().__init__(ann_file="", data_root=data_root, **common)

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.img_prefix)
        folders = class_folders(root)
        classes = self._metainfo.setdefault("classes", tuple(folders))
        labels = {class_name(name): label for label, name in enumerate(classes)}
        if unknown := [name for name in folders if name not in labels]:
            raise BadValue(f"{root / unknown[0]} is not in `classes`. Add it there, or move it.")
        samples: list[dict[str, Any]] = [
            {"img_path": path, "gt_label": labels[name]}
            for name, folder in folders.items()
            for path in _images_under(folder)
        ]
        if not samples:
            raise BadValue(f"{root} has no images in class folders, such as {root}/cat/1.jpg.")
        for sample in samples if self.in_memory else ():
            sample["img"] = self._load.pixels(sample["img_path"], name=sample["img_path"])
        return samples


class ImageList(_Images):
    """``ann_file`` has a line ``PATH LABEL`` an image, from ``data_root/data_prefix``."""

    def load_data_list(self) -> list[dict[str, Any]]:
        samples, faults = read_image_list(self.ann_file, len(self.CLASSES or ()) or MAX_CLASSES)
        if faults:
            raise BadValue(faults[0])
        prefix = self.img_prefix.rstrip("/") + "/" if self.img_prefix else ""
        return [
            {"img_path": path if path.startswith("/") else prefix + path, "gt_label": label}
            for path, label in samples
        ]


class ImageNetLT(ImageList):
    """The lists of Liu et al. 2019. ``data_root`` holds train/ and val/, with class folders."""

    METAINFO = {"classes": IMAGENET_CATEGORIES}  # noqa: RUF012


class INaturalist2018(ImageList):
    """The lists of Kang et al. 2020. ``data_root`` holds train_val2018/."""

    METAINFO = {"classes": tuple(map(str, range(8142)))}  # noqa: RUF012
