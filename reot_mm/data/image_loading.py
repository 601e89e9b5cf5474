"""Loads a sample's image with our decoder, turned so that its boxes fit it."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmengine import fileio
from mmengine.registry import TRANSFORMS

from reot_mm.checks import check_choice, check_flag, check_integer, warn
from reot_mm.errors import BadValue, FileFault

from .decoder import SIDEWAYS, Picture, read_picture, turned
from .wrappers import loading_steps

STOCK_STEP = "LoadImageFromFile"
LOADING_STEPS = (STOCK_STEP, "LoadImage")
SETTINGS = ("value_range", "to_float32", "color_type", "backend_args")
AS_STORED = "_ignore_orientation"
COLOUR_TYPES = ("color", f"color{AS_STORED}", "grayscale", f"grayscale{AS_STORED}", "unchanged")
DARK_BELOW = 2**13  # in the full 16-bit range, such an image gets under 32 grey levels
STRAY_BEYOND = 2  # times the range of the values that have neighbours like them
NOTABLY_CLIPPED, MOSTLY_CLIPPED = 0.02, 0.5  # shares of an image


@TRANSFORMS.register_module()
class LoadImage:
    """``LoadImageFromFile`` with our decoder. It gives BGR, and takes that step's place in a run.

    It obeys EXIF in every format, and lays transparent pixels on a ground that keeps the picture.

    Args:
        value_range: The values that become 0 and 255 in an image of more than 8 bits. By default,
            0 and 65535.
    """

    def __init__(
        self,
        value_range: Sequence[int] | None = None,
        to_float32: bool = False,
        color_type: str = "color",
        backend_args: dict | None = None,
    ) -> None:
        if value_range is not None:
            if not (isinstance(value_range, list | tuple) and len(value_range) == 2):
                raise BadValue(f"value_range must be two whole numbers, got {value_range!r}.")
            low = check_integer("The start of value_range", value_range[0], -(2**31))
            check_integer("The end of value_range", value_range[1], low + 1)
        self.value_range, self.to_float32 = value_range, check_flag("to_float32", to_float32)
        self.color_type = check_choice("color_type", color_type, COLOUR_TYPES)
        self.backend_args, self.warnings_left = backend_args, 5

    @classmethod
    def like(cls, step: Mapping[str, Any]) -> "LoadImage":
        """From the config of either loading step."""
        return cls(**{key: step[key] for key in SETTINGS if key in step})

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if "img_path" not in results:  # MMPreTrain's inferencer has decoded the file its own way
            if self.value_range:
                raise BadValue("This model needs its own decoder. Use `reot predict` or `export`.")
            return results
        path = results["img_path"]
        size = (results.get("width"), results.get("height")) if "instances" in results else ()
        pixels = self.pixels(fileio.get(path, backend_args=self.backend_args), size, path)
        results.update(img=pixels, img_shape=pixels.shape[:2], ori_shape=pixels.shape[:2])
        return results

    def pixels(
        self, source: Any, declared: Sequence[Any] = (), name: object = None, strict: bool = False
    ) -> np.ndarray:
        """Of what the decoder takes.

        Args:
            declared: The width and height in its annotations.
            strict: Refuse an image of which ``value_range`` would leave little.
        """
        picture, name = read_picture(source, name), name or "An image"
        if (clipped := share_beyond(picture, self.value_range)) > NOTABLY_CLIPPED:
            fault = f"has {clipped:.0%} of its values outside the model's range, {self.value_range}"
            if strict and clipped > MOSTLY_CLIPPED:
                raise FileFault(
                    f"{name} {fault}. Save it with as many bits as the training images."
                )
            self._warn(name, fault)
        if self.color_type == "unchanged" and isinstance(source, bytes):
            pixels = _by_opencv(source, cv2.IMREAD_UNCHANGED)
        else:
            if AS_STORED in self.color_type:
                picture = as_stored(picture)
            elif declared and None not in declared:
                self._warn(name, size_fault(picture.orientation, tuple(declared), picture.size))
                picture = as_labelled(picture, declared)
            pixels = self._colours(picture, source, name)
        return pixels.astype(np.float32) if self.to_float32 else pixels

    def _colours(self, picture: Picture, source: Any, name: object) -> np.ndarray:
        if picture.is_deep and not self.value_range and (top := picture.values.max()) < DARK_BELOW:
            self._warn(name, f"has 16 bits but no value above {top}, so it is nearly black")
        if not self.color_type.startswith("grayscale"):
            return cv2.cvtColor(picture.rgb(self.value_range), cv2.COLOR_RGB2BGR)
        if isinstance(source, bytes) and is_ordinary(picture) and picture.orientation == 1:
            # Each format has its own grey, which stock models were trained on.
            return _by_opencv(source, cv2.IMREAD_GRAYSCALE)
        return cv2.cvtColor(picture.rgb(self.value_range), cv2.COLOR_RGB2GRAY)

    def _warn(self, name: object, fault: str | None) -> None:
        if fault and self.warnings_left:
            self.warnings_left -= 1
            warn(f"{name} {fault}. `reot inspect` tells more.")


def _by_opencv(encoded: bytes, flag: int) -> Any:
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), flag)


def guard_loading(dataset: Any) -> None:
    """Put ``LoadImage`` in the stock step's place, in a built dataset of any kind."""
    for _, steps in loading_steps(dataset):
        for index, step in enumerate(steps):
            if (
                type(step).__name__ == STOCK_STEP
                and not (step.ignore_empty or step.file_client_args)
                and step.imdecode_backend != "tifffile"  # which keeps any number of channels
            ):
                steps[index] = LoadImage.like(vars(step))


def usable_range(picture: Picture) -> tuple[int, int] | None:
    """Of a deep image's values, without those of single pixels that lie far from all others."""
    if not picture.is_deep:
        return None
    values = picture.values
    smooth = cv2.medianBlur(np.ascontiguousarray(values, np.float32), 3)
    low, high = smooth.min(), smooth.max()
    reach = STRAY_BEYOND * (high - low)
    kept = values[(values >= low - reach) & (values <= high + reach)]
    return int(kept.min()), int(kept.max())


def share_beyond(picture: Picture, value_range: Sequence[int] | None) -> float:
    """Of its values, those that lie well outside the range, and so become black or white."""
    if not (picture.is_deep and value_range):
        return 0
    low, high = value_range
    margin = (high - low) / 10
    return float(np.mean((picture.values < low - margin) | (picture.values > high + margin)))


def is_ordinary(picture: Picture) -> bool:
    """Whether the stock step gives the same pixels."""
    turned_by_us_alone = picture.orientation != 1 and picture.format == "WEBP"
    return not (
        picture.format == "GIF"
        or picture.is_deep
        or picture.opacity is not None
        or turned_by_us_alone
    )


def as_stored(picture: Picture) -> Picture:
    back = {6: 8, 8: 6}.get(picture.orientation, picture.orientation)
    opacity = None if picture.opacity is None else turned(picture.opacity, back)
    return picture._replace(values=turned(picture.values, back), opacity=opacity)


def as_labelled(picture: Picture, declared: Sequence[Any]) -> Picture:
    stored = _labelled_as_stored(picture.orientation, tuple(declared), picture.size)
    return as_stored(picture) if stored else picture


def _labelled_as_stored(orientation: int, declared: tuple, shown: tuple[int, int]) -> bool:
    """Whether the declared size proves that the labelling tool did not turn the photo."""
    return orientation in SIDEWAYS and declared != shown and declared == shown[::-1]


def size_fault(orientation: int, declared: tuple, shown: tuple[int, int]) -> str | None:
    if declared != shown and not _labelled_as_stored(orientation, declared, shown):
        return f"has width and height {shown}, but its annotations say {declared}"
    if orientation in (2, 3, 4) or (orientation in SIDEWAYS and shown[0] == shown[1]):
        return (
            f"has EXIF orientation {orientation}, and its size cannot tell whether the boxes "
            "follow it. They are taken to; if your labelling tool ignores EXIF, remove the tag"
        )
    return None
