"""The images that a user names for prediction."""

from pathlib import Path

from reot_mm.errors import BadValue

from .annotation_file import AnnotationFile, image_name
from .folders import files_under, is_image
from .formats.image_list import NAMES_IMAGE, path_and_label
from .formats.image_table import read_image_table
from .formats.objects import as_path
from .images import find_image_folder
from .text import numbered_lines


def images_named_by(source: Path, image_column: str | None = None) -> list[str]:
    """Of an image, a folder, a list with a path a line, a CSV file, or a COCO file."""
    source.stat()
    if source.is_dir():
        paths = list(filter(is_image, files_under(source)))
    elif source.suffix.lower() in (".txt", ".lst", ".csv", ".tsv", ".json"):
        names = [as_path(name).as_posix() for name in _listed(source, image_column)]
        folder = find_image_folder(source, names, None)
        if not any((folder / name).is_file() for name in names):  # as `find` or `ls` wrote them
            folder = Path()
        paths = list(dict.fromkeys(str(folder / name) for name in names))
    else:
        paths = [str(source)]
    if not paths:
        raise BadValue(f"{source} has no images. Name an image, a folder of them, or a list.")
    return paths


def _listed(source: Path, image_column: str | None) -> list[str]:
    if source.suffix.lower() == ".json":
        return list(map(image_name, AnnotationFile(str(source), keep_masks=False).images.values()))
    if source.suffix.lower() in (".csv", ".tsv"):
        table, column = read_image_table(source, image_column)
        if faulty := [row for row in table.rows if row.fault]:
            raise BadValue(f"{source}, line {faulty[0].line} {faulty[0].fault}. Fix its quoting.")
        return [row.cells[column] for row in table.rows if row.cells[column]]
    lines = [line for _, line in numbered_lines(source)]
    first = next((index for index, line in enumerate(lines) if NAMES_IMAGE.search(line)), 0)
    return [(path_and_label(line) or [line.strip('"')])[0] for line in lines[first:]]
