"""Loads a sample's image so that its boxes fit it, or says why not."""

import copy
from typing import Any

import cv2
from PIL import ExifTags, Image, UnidentifiedImageError

from reot_mm.checks import warn
from reot_mm.errors import FileFault

from .wrappers import loading_steps

SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def guard_loading(dataset: Any) -> None:
    """Wrap the step that loads the image, in a built dataset of any kind."""
    for _, steps in loading_steps(dataset):
        for index, step in enumerate(steps):
            if type(step).__name__ == "LoadImageFromFile" and not step.ignore_empty:
                steps[index] = _CheckedLoad(step)


class _CheckedLoad:
    def __init__(self, load: Any) -> None:
        self.load, self.as_stored = load, copy.copy(load)
        self.as_stored.color_type = f"{load.color_type}_ignore_orientation"
        self.warnings_left = 5

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path = results["img_path"]
        try:
            results = self.load(results)
        except (AssertionError, cv2.error, UnidentifiedImageError):  # none of them names the file
            raise FileFault(f"{path} is not a whole image. Replace or remove it.") from None
        if "instances" not in results or None in (results.get("height"), results.get("width")):
            return results
        declared, shown = (results["width"], results["height"]), results["img"].shape[1::-1]
        turned = orientation(path) if self.load.color_type in ("color", "grayscale") else 1
        if labelled_as_stored(turned, declared, shown):
            return self.as_stored(results)
        if (fault := size_fault(turned, declared, shown)) and self.warnings_left:
            self.warnings_left -= 1
            warn(f"{path} {fault}. `reot inspect` lists all such images.")
        return results


def orientation(path: str) -> int:
    """How EXIF says to turn or mirror a photo; 1 for not at all. The toolkits' loader obeys it."""
    try:
        with Image.open(path, formats=["JPEG", "TIFF", "WEBP"]) as image:
            return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (OSError, Image.DecompressionBombError):  # another format, or on an object store
        return 1


def labelled_as_stored(turned: int, declared: tuple[Any, Any], shown: tuple[int, ...]) -> bool:
    """Whether the declared size proves that the labelling tool did not turn the photo."""
    return turned in SIDEWAYS and declared != shown and declared == shown[::-1]


def size_fault(turned: int, declared: tuple[Any, Any], shown: tuple[int, ...]) -> str | None:
    if declared != shown and not labelled_as_stored(turned, declared, shown):
        return f"has width and height {shown}, but its annotations say {declared}"
    if turned in (2, 3, 4) or (turned in SIDEWAYS and shown[0] == shown[1]):
        return (
            f"has EXIF orientation {turned}, and its size cannot tell whether the boxes follow it. "
            "They are taken to; if your labelling tool ignores EXIF, remove the tag"
        )
    return None
