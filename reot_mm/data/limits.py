"""Limits on users' input, far above LVIS and iNaturalist, to refuse a wrong file at once."""

from pathlib import Path

from reot_mm.errors import BadValue

MAX_CLASSES = 100_000
MAX_ANNOTATION_BYTES = 8 * 2**30
MAX_TEXT_BYTES = 2**30
MAX_AUDITED, MAX_AUDITED_CLASSES = 500_000, 10_000  # an audit keeps all features in memory
SMALLEST_TILE = 32  # pixels


def check_file_size(path: str | Path, limit: int) -> None:
    """Only local files: an object store's are not measured."""
    if "://" in str(path):
        return
    if Path(path).exists() and not Path(path).is_file():
        raise BadValue(f"{path} is not a regular file. Name a file.")
    if (size := Path(path).stat().st_size) > limit:
        raise BadValue(
            f"{path} has {size / 2**30:.1f} GiB, and the limit is {limit / 2**30:g} GiB. "
            "Check that it is the right file, or split it."
        )


def check_class_count(count: int, source: object) -> int:
    if count > MAX_CLASSES:
        raise BadValue(
            f"{source} has {count:,} classes, and the limit is {MAX_CLASSES:,}. Number the labels "
            "from 0 without gaps, or merge classes."
        )
    return count
