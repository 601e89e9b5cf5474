"""The one way from an image to pixels. Exports get a copy, so it needs only numpy and Pillow.

Colour with 16 bits a channel also needs OpenCV, since Pillow keeps only the upper 8; and in a TIFF
that holds one band after another, tifffile.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from reot_mm.errors import BadValue, FileFault

FULL_RANGE = (0, 2**16 - 1)
ORIENTATION_TAG = 274
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
GROUNDS = (255, 0, 128)  # for transparent pixels: the first that keeps the picture
LEAST_CONTRAST = 100  # of a pixel that stands out from its ground
MAY_BLEND_IN = 0.25  # the share of a picture that need not


class BrokenImage(FileFault, ValueError): ...


class Picture(NamedTuple):
    """An upright image, with the values that its file holds."""

    values: np.ndarray  # [H, W], or [H, W, 3] in RGB
    opacity: np.ndarray | None = None  # [H, W], from 0 to 1
    orientation: int = 1  # the EXIF tag that has been obeyed
    format: str | None = None
    pages: int = 1  # of its file

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    def rgb(self, value_range: Sequence[int] | None = None) -> np.ndarray:
        """``[H, W, 3]`` bytes. ``value_range`` is what becomes 0 to 255, in a deep image."""
        pixels = self.values
        if self.is_deep:
            low, high = value_range or FULL_RANGE
            pixels = (pixels.clip(low, high).astype(np.int64) - low) * 256 // (high - low + 1)
            pixels = pixels.astype(np.uint8)
        if pixels.ndim == 2:
            pixels = np.stack([pixels] * 3, axis=2)
        return pixels if self.opacity is None else _on_ground(pixels, self.opacity)


def decode(source: Any, value_range: Sequence[int] | None = None) -> np.ndarray:
    """A path, a file's bytes, a PIL image or an RGB array, as upright ``[H, W, 3]`` RGB bytes."""
    return read_picture(source).rgb(value_range)


def read_picture(source: Any, name: object = None) -> Picture:
    """``name`` stands for bytes in messages."""
    if isinstance(source, np.ndarray):
        return _of_array(source)
    if isinstance(source, Image.Image):
        with _faults_named("The image"):
            return _of_image(source, None)
    if not isinstance(source, bytes):
        source, name = file_bytes(source), source
    with _faults_named(name or "The image"):
        if source[4:11] == b"ftyphei" and ".heic" not in Image.registered_extensions():
            raise BadValue("is an iPhone's HEIC photo, which Pillow cannot read. Save it as JPEG.")
        return _of_image(Image.open(io.BytesIO(source)), source)


def read_page(image: Any, page: int, name: str) -> Any:
    """Of an open stack, as a PIL image of its own."""
    with _faults_named(name):
        image.seek(page)
        if _has_deep_colour(image):
            raise BadValue("has several pages of 16-bit colour. Save each as a file of its own.")
        return image.copy()


def file_bytes(path: str | Path) -> bytes:
    with _faults_named(file := Path(path)):
        return file.read_bytes()


def upright_size(path: str | Path) -> tuple[int, int]:
    """The width and height that ``decode`` gives, from the file's header where that tells."""
    with _faults_named(path), Image.open(path) as image:
        if image.format == "PNG" and b"eXIf" in Path(path).read_bytes():
            image.load()  # the tag may follow the pixels
        swapped = image.format != "TIFF" and _orientation(image) in SIDEWAYS
        return image.size[::-1] if swapped else image.size


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """From as stored to upright."""
    if orientation in SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    down, across = (-1 if orientation in each else 1 for each in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return pixels[::down, ::across]


@contextmanager
def _faults_named(name: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileFault(f"{name} is missing.") from None
    except (PermissionError, IsADirectoryError) as error:
        raise FileFault(f"{name} cannot be read: {error.strerror}.") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise FileFault(f"{name} is too large: the limit is {limit:,} pixels. Shrink it.") from None
    except BadValue as error:
        raise FileFault(f"{name} {error}") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error):
        raise BrokenImage(f"{name} is not a whole image. Replace or remove it.") from None


def _orientation(image: Any) -> int:
    """Of EXIF alone. Pillow's ``getexif`` would add XMP's, which viewers and OpenCV ignore."""
    tags = getattr(image, "tag_v2", None) or {}
    if image.info.get("exif"):
        try:
            (exif := Image.Exif()).load(image.info["exif"])
            tags = {ORIENTATION_TAG: exif.get(ORIENTATION_TAG)}
        except (SyntaxError, ValueError, OSError, struct.error):
            return 1
    return int(tags[ORIENTATION_TAG]) if tags.get(ORIENTATION_TAG) in range(1, 9) else 1


def _has_deep_colour(image: Any) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(258, ())
    layout = image.tile[0][3] if image.format in ("PNG", "PPM") else ""
    return layout[-1:] == (FULL_RANGE[1],) or ";16" in layout


def _of_image(image: Any, encoded: bytes | None) -> Picture:
    is_tiff = image.format == "TIFF"  # both libraries turn these by themselves
    orientation = _orientation(image) if is_tiff else 1
    deep_colour = encoded is not None and _has_deep_colour(image)
    pages = len(pages_of(image)) if encoded else 1
    if not (deep_colour and is_tiff):
        image.load()
    if image.mode == "F":
        raise BadValue("has floating-point pixels. Save it with 8 or 16 bits.")
    if encoded and deep_colour:
        values = _deep_colour(image, encoded, orientation)
    elif image.mode.startswith("I"):
        values = np.asarray(image).astype(np.int32)
    else:
        has_alpha = image.mode[-1] in "Aa" or "transparency" in image.info
        mode = "RGBA" if has_alpha else "L" if image.mode == "L" else "RGB"
        values = np.asarray(image if image.mode == mode else image.convert(mode))
    if not is_tiff and (orientation := _orientation(image)) != 1:
        values = turned(values, orientation)
    return Picture(*_colour_and_opacity(values), orientation, image.format, pages)


def pages_of(image: Any) -> list[int]:
    """Those of a TIFF stack or a GIF, without a pyramid's smaller copies."""
    if image.format not in ("TIFF", "GIF") or not image.is_animated:
        return [0]
    pages = []
    for page in range(image.n_frames):
        image.seek(page)
        if not (page and getattr(image, "tag_v2", {}).get(254, 0) & 0b101):  # reduced, or a mask
            pages.append(page)
    image.seek(0)
    return pages


def _deep_colour(image: Any, encoded: bytes, orientation: int) -> np.ndarray:
    tags = getattr(image, "tag_v2", {})
    has_alpha = image.format != "TIFF" or tags.get(338, (0,))[0] != 0  # or else a band of data
    try:
        if tags.get(284) == 2:  # band after band, which OpenCV garbles
            import tifffile

            values = turned(
                np.moveaxis(tifffile.imread(io.BytesIO(encoded), key=0), 0, 2), orientation
            )
        else:
            import cv2

            bgr: Any = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED)
            values = np.concatenate([bgr[..., 2::-1], bgr[..., 3:]], axis=2)
    except ImportError as error:
        package = {"cv2": "opencv-python-headless"}.get(error.name or "", error.name)
        raise BadValue(f"has 16-bit colour. To read it: pip install {package}") from None
    except ValueError as error:  # tifffile names the package that a compression needs
        raise BadValue(f"cannot be read: {error}. Save it with interleaved bands.") from None
    return values[..., : 3 + has_alpha]


def _of_array(values: np.ndarray) -> Picture:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    shaped = values.size and (values.ndim == 2 or values.shape[2:] in ((3,), (4,)))
    if not shaped or values.dtype not in (np.uint8, np.uint16):
        raise BadValue(
            "An image array must be uint8 or uint16, of shape [H, W], [H, W, 3] (RGB) or "
            f"[H, W, 4]; got {values.dtype} of shape {list(values.shape)}."
        )
    return Picture(*_colour_and_opacity(values))


def _colour_and_opacity(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if values.shape[2:] != (4,):
        return values, None
    alpha, opaque = values[..., 3], np.iinfo(values.dtype).max
    # Some programs fill an unused fourth channel with zeros.
    unused = alpha.min() == opaque or alpha.max() == 0
    return values[..., :3], None if unused else alpha.astype(np.float32) / opaque


def _on_ground(pixels: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    def hidden_share(ground: int) -> float:
        blends_in = np.abs(pixels.astype(np.int16) - ground).max(axis=2) < LEAST_CONTRAST
        return max(MAY_BLEND_IN, float(opacity[blends_in].sum() / opacity.sum()))

    ground, weight = min(GROUNDS, key=hidden_share), opacity[..., None]
    return (pixels * weight + ground * (1 - weight)).round().astype(np.uint8)
