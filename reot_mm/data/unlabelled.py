"""The images that a user names for prediction."""

from pathlib import Path
from typing import Any

from reot_mm.checks import some_of
from reot_mm.errors import BadValue

from .annotation_file import AnnotationFile, image_name
from .folders import files_under, is_image
from .formats.image_list import NAMES_IMAGE, path_and_label
from .formats.image_table import read_image_table
from .formats.objects import as_path
from .images import find_image_folder
from .text import numbered_lines
from .video import is_video

# Training leaves these out. Here each is read, or else named with the reason.
FURTHER_SUFFIXES = (".gif", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng")


def is_picture(path: str) -> bool:
    return is_image(path) or is_video(path) or path.lower().endswith(FURTHER_SUFFIXES)


def images_named_by(
    source: Path, image_column: str | None = None, folder: Path | None = None
) -> dict[str, Any]:
    """With films. Of one file, a folder, a list with a path a line, a CSV file, or a COCO file.

    Each has the width and height that a COCO file declares, or None. ``folder`` is where a file's
    images are known to lie.
    """
    source.stat()
    if source.is_dir():
        images = dict.fromkeys(filter(is_picture, files_under(source)))
    elif source.suffix.lower() in (".txt", ".lst", ".csv", ".tsv", ".json"):
        sizes = {as_path(x).as_posix(): size for x, size in _sizes(source, image_column).items()}
        folder = folder or find_image_folder(source, list(sizes))
        if not any((folder / name).is_file() for name in sizes):  # as `find` or `ls` wrote them
            folder = Path()
        images = {str(folder / name): size for name, size in sizes.items()}
    else:
        images = {str(source): None}
    if not images:
        others = f", only {some_of(files)}" if (files := other_files(source)) else ""
        raise BadValue(
            f"{source} has no images of a known kind{others}. Name an image, a folder of them, or "
            "a list."
        )
    return images


def other_files(source: Path) -> list[str]:
    """Those of a folder that are taken for neither images nor films."""
    return [each for each in files_under(source) if not is_picture(each)] if source.is_dir() else []


def _sizes(source: Path, image_column: str | None) -> dict[str, Any]:
    if source.suffix.lower() != ".json":
        return dict.fromkeys(_listed(source, image_column))
    images = AnnotationFile(str(source), keep_masks=False).images.values()
    return {image_name(each): (each.get("width"), each.get("height")) for each in images}


def _listed(source: Path, image_column: str | None) -> list[str]:
    if source.suffix.lower() in (".csv", ".tsv"):
        table, column = read_image_table(source, image_column)
        if faulty := [row for row in table.rows if row.fault]:
            raise BadValue(f"{source}, line {faulty[0].line} {faulty[0].fault}. Fix its quoting.")
        return [row.cells[column] for row in table.rows if row.cells[column]]
    lines = [line for _, line in numbered_lines(source)]
    first = next(
        (index for index, line in enumerate(lines) if NAMES_IMAGE.search(line) or is_picture(line)),
        0,
    )
    return [(path_and_label(line) or [line.strip('"')])[0] for line in lines[first:]]
