"""Writes files whole or not at all."""

import json
import math
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import BadValue, ExistingFile


def refuse_existing(path: Path, flag: str = "--out", as_folder: bool = False) -> None:
    """With ``as_folder``, one will do that is empty, or holds only what a killed writer left."""
    is_free = as_folder and path.is_dir() and all(x.suffix == ".partial" for x in path.iterdir())
    if path.exists() and not is_free:
        raise ExistingFile(f"{path} exists, and is never overwritten. Give another {flag}.")


@contextmanager
def written_whole(path: Path, durable: bool = True) -> Iterator[Path]:
    """Gives a path to write, which takes the place of ``path`` once the block has ended well.

    ``durable`` waits for the disk, or a power cut could leave the name without the bytes.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")  # writers may race
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:  # so that it names the file that the user knows
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def written_folder(path: Path) -> Iterator[Path]:
    """As ``written_whole``, for a new folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, suffix=".partial") as scratch:
        (folder := Path(scratch, "model").absolute()).mkdir()
        yield folder
        if path.is_dir():
            remove_abandoned(path)
            path.rmdir()
        folder.replace(path)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with written_whole(path) as partial:
        partial.write_bytes(text.encode(encoding))


def write_json(path: Path, contents: Any, indent: int | None = 1) -> None:
    """With null for NaN, which JSON lacks."""
    write_text(path, json.dumps(_without_nan(contents), indent=indent) + "\n")


def read_stored(path: Path, section: str, version: int, fix: str) -> dict[str, Any] | None:
    """A JSON file of ours, which must have ``section``; None if it does not exist."""
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadValue(f"{path} is damaged, or has a typo ({error}). {fix}") from None
    if isinstance(stored, dict) and stored.get("format", version) != version:
        raise BadValue(
            f"{path} has format {stored['format']!r}, and this release reads {version}. "
            "Upgrade reot-mm."
        )
    if not (isinstance(stored, dict) and isinstance(stored.get(section), dict)):
        raise BadValue(f"{path} is damaged. {fix}")
    return stored


def _without_nan(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _without_nan(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_without_nan(value) for value in node]
    return None if isinstance(node, float) and not math.isfinite(node) else node


def remove_abandoned(folder: Path, older_than: float = 0) -> None:
    """The partial files of killed writers. ``older_than`` seconds spares those of living ones."""
    for partial in folder.glob("*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - partial.stat().st_mtime >= older_than:
                partial.unlink()


def write_figure(path: Path, figure: Any, dpi: int) -> None:
    with written_whole(path) as partial:
        figure.savefig(partial, dpi=dpi, format=path.suffix[1:] or "png")
