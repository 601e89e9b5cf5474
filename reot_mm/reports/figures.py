"""Figures in which users' names stay text."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageOps

from reot_mm.data.decoder import read_picture
from reot_mm.data.image_loading import as_labelled, usable_range
from reot_mm.errors import FileFault

THUMBNAIL_SIDE = 160
STYLE = {
    "text.parse_math": False,  # a class may have $ in its name
    "svg.fonttype": "none",  # the browser has fonts for every script
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def plain_figure(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        yield Figure(figsize=(width, height), layout="constrained")


def as_data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def can_draw(text: str) -> bool:
    """Whether the font has every character. A picture has no browser to find another."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return all(font.get_char_index(ord(each)) for each in text)


def whole_photo(path: str, size: Sequence[int] = (), side: int | None = None) -> Image.Image | None:
    """No larger than ``side``; None if the image is not here.

    ``size`` is the width and height that the annotations give the image. An image of more than 8
    bits is shown in its own range, since a report outlives the config.
    """
    try:
        picture = as_labelled(read_picture(path), size)
    except FileFault:
        return None
    image = Image.fromarray(picture.rgb(usable_range(picture)))
    image.thumbnail((side, side) if side else image.size)
    return image


def thumbnail(path: str, box: Sequence[float] = (), size: Sequence[int] = ()) -> Image.Image | None:
    image = whole_photo(path, size)
    return thumbnail_of(image, box) if image else None


def thumbnail_of(image: Image.Image, box: Sequence[float]) -> Image.Image:
    """Of the whole image, or of a box with its surroundings."""
    if not box:
        return ImageOps.contain(image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    left, top, width, height = box
    side = 1.5 * max(width, height, 24)
    x, y = left + (width - side) / 2, top + (height - side) / 2
    image = image.crop((x, y, x + side, y + side)).resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    corners = (left - x, top - y, left + width - x, top + height - y)
    ImageDraw.Draw(image).rectangle(
        [each * THUMBNAIL_SIDE / side for each in corners], None, "red", 2
    )
    return image


def as_jpeg_url(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "jpeg", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
