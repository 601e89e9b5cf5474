"""Images in class folders, or named by a list file."""

import re
from pathlib import Path
from typing import Any

import mmcv
from mmpretrain.datasets import BaseDataset
from mmpretrain.datasets.categories import IMAGENET_CATEGORIES

from reot_mm.engine.text import numbered_lines

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}


def _is_stray(path: Path) -> bool:
    """What file managers and notebooks leave behind."""
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _images_under(folder: Path) -> list[str]:
    return [
        str(path)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in IMAGE_SUFFIXES and not _is_stray(path.relative_to(folder))
    ]


class UnlabelledImages(BaseDataset):
    """Every image under ``data_root``."""

    def load_data_list(self) -> list[dict[str, Any]]:
        if not (paths := _images_under(Path(self.data_root))):
            raise FileNotFoundError(f"{self.data_root} is not a folder with images. Name one.")
        return [{"img_path": path} for path in paths]


class ClassFolders(BaseDataset):
    """``data_root/data_prefix/CLASS/**/IMAGE``.

    Labels follow the sorted folder names. With ``classes`` they follow that list instead, so a
    split may lack a class without shifting the others.

    Args:
        in_memory: Decode every image once, as ``LoadImageFromFile`` would (BGR). For small
            images; leave ``LoadImageFromFile`` out of the pipeline.
    """

    def __init__(self, data_root: str = "", in_memory: bool = False, **common: Any) -> None:
        self.in_memory = in_memory
        super().__init__(ann_file="", data_root=data_root, **common)

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.img_prefix)
        folders = sorted(
            p.name for p in root.iterdir() if p.is_dir() and not _is_stray(Path(p.name))
        )
        classes = self._metainfo.setdefault("classes", tuple(folders))
        labels = {str(name): label for label, name in enumerate(classes)}
        if unknown := [name for name in folders if name not in labels]:
            raise ValueError(f"{root / unknown[0]} is not in `classes`. Add it there, or move it.")
        samples: list[dict[str, Any]] = [
            {"img_path": path, "gt_label": labels[name]}
            for name in folders
            for path in _images_under(root / name)
        ]
        if not samples:
            raise ValueError(f"{root} has no images in class folders, such as {root}/cat/1.jpg.")
        for sample in samples if self.in_memory else ():
            encoded = Path(sample["img_path"]).read_bytes()
            sample["img"] = mmcv.imfrombytes(encoded) if encoded else None
            if sample["img"] is None:
                raise ValueError(
                    f"{sample['img_path']} is not a whole image. Replace or remove it."
                )
        return samples


class ImageList(BaseDataset):
    """``ann_file`` has a line ``PATH LABEL`` an image, from ``data_root/data_prefix``."""

    def load_data_list(self) -> list[dict[str, Any]]:
        limit = len(self.CLASSES) if self.CLASSES else float("inf")
        prefix = self.img_prefix.rstrip("/") + "/" if self.img_prefix else ""
        samples: list[dict[str, Any]] = []
        for number, line in numbered_lines(self.ann_file):
            fields = re.fullmatch(r"(.*\S)\s+([0-9]+)", line)
            if fields is None or int(fields[2]) >= limit:
                labels = f"from 0 to {limit - 1}" if self.CLASSES else "from 0"
                raise ValueError(
                    f"{self.ann_file}, line {number}: expected a path, a space and a label "
                    f"{labels}; got {line[:200]!r}."
                )
            path = fields[1] if fields[1].startswith("/") else prefix + fields[1]
            samples.append({"img_path": path, "gt_label": int(fields[2])})
        if not samples:
            raise ValueError(f"{self.ann_file} lists no images. Write a line PATH LABEL for each.")
        return samples


class ImageNetLT(ImageList):
    """The lists of Liu et al. 2019. ``data_root`` holds train/ and val/, with class folders."""

    METAINFO = {"classes": IMAGENET_CATEGORIES}  # noqa: RUF012


class INaturalist2018(ImageList):
    """The lists of Kang et al. 2020. ``data_root`` holds train_val2018/."""

    METAINFO = {"classes": tuple(map(str, range(8142)))}  # noqa: RUF012
