"""Users' text files: UTF-8, with or without a byte-order mark, and with any line ends."""

import io
import re
import unicodedata
from pathlib import Path

from mmengine import fileio

from reot_mm.errors import BadValue

from .limits import MAX_TEXT_BYTES, check_file_size


def read_lines(path: str | Path) -> list[str]:
    """With their line ends."""
    check_file_size(path, MAX_TEXT_BYTES)
    try:
        text = fileio.get(str(path)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadValue(f"{path}, line {line}: a NUL character. Save the file as UTF-8 text.")
    return io.StringIO(text, newline="").readlines()


def not_utf8(path: str | Path, error: UnicodeDecodeError) -> ValueError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return BadValue(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.")


def numbered_lines(path: str | Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers from 1."""
    stripped = (line.strip() for line in read_lines(path))
    return [(number, line) for number, line in enumerate(stripped, start=1) if line]


def class_name(name: object) -> str:
    """macOS spells an accent as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", str(name))


def loosely(name: str) -> str:
    """The same for names that differ only in letter case or width, spaces or underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def start_of(path: Path) -> bytes:
    """Enough of a file to tell its kind."""
    with path.open("rb") as file:
        return file.read(100_000)
