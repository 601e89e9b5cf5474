"""What a config of ``reot init`` was written from, in ``NAME.source.json`` beside it."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reot_mm.errors import BadValue
from reot_mm.files import read_stored

from .folders import SIGNATURE, files_under, is_image
from .survey import Places

FORMAT = 1


def origin_file(config: Path) -> Path:
    return config.with_suffix(".source.json")


def origin_text(labels_in: Places, settings: dict[str, Any]) -> str:
    """Args:
    labels_in: Where the labels lie that the config reads from copies.
    settings: What ``init`` has chosen, to tell it from a user's later edits.
    """
    labels = {path: [kinds, _digest(Path(path), kinds)] for path, kinds in labels_in.items()}
    contents = {"description": SIGNATURE, "format": FORMAT, "labels": labels, "input": settings}
    return json.dumps(contents, indent=1)


def _digest(path: Path, suffixes: Sequence[str]) -> str:
    """Of a file, or of a folder's files of those kinds. An image counts by its name alone."""
    digest = hashlib.sha256()
    for file in files_under(path) if path.is_dir() else [str(path)]:
        if not path.is_dir() or file.lower().endswith(tuple(suffixes)):
            digest.update(os.fsencode(os.path.relpath(file, path)))
            digest.update(b"" if is_image(file) else Path(file).read_bytes())
    return digest.hexdigest()[:16]


def read_origin(config: Path) -> dict[str, Any]:
    fix = "Delete it, or run `reot init` again."
    return read_stored(origin_file(config), "labels", FORMAT, fix) or {}


def check_unchanged(config: Path) -> None:
    """Labels that are not on this machine cannot have changed."""
    for path, (suffixes, digest) in read_origin(config).get("labels", {}).items():
        if Path(path).exists() and _digest(Path(path), suffixes) != digest:
            raise BadValue(
                f"{path} has changed since `reot init` copied its labels for {config}, so training "
                f"would miss that. Run the same `reot init` again with --force; or, to train on "
                f"the old labels, delete {origin_file(config)}."
            )
