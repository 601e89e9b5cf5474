"""A run's config keeps meaning what it meant, since the run keeps a copy of its label files.

The saved config still names the user's files. Its first line lists their digests, and
``labels/DIGEST.SUFFIX`` beside it stands in for one that has changed or gone.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reot_mm.checks import warn
from reot_mm.errors import BadValue
from reot_mm.files import write_text, written_whole

from .config_parts import in_data_root, parts_of
from .config_source import config_source

HEADING = "# Label files of this run, format 1: "
LARGEST_COPY = 256 * 2**20  # bytes; LVIS's training file would cost a gigabyte for each run


def write_run_config(path: Path, settings: dict[str, Any]) -> None:
    files = {str(file): file for _, _, file in _label_files(settings) if file.is_file()}
    digests = {name: file_digest(file)[:16] for name, file in files.items()}
    for name, file in files.items():
        copy = _copy_of(file, digests[name], path)
        if file.stat().st_size <= LARGEST_COPY and not copy.exists():
            with written_whole(copy) as partial:
                shutil.copyfile(file, partial)
    listed = json.dumps(list(digests.items())).replace("{", "\\u007b")  # mmengine fills in braces
    write_text(path, f"{HEADING}{listed}\n{config_source(settings)}")


def restore_labels(settings: Any, path: Path) -> None:
    """Points a config that a run has saved at its copies of the files that have since changed."""
    with path.open(encoding="utf-8") as source:
        first = source.readline()
    if not first.startswith(HEADING):
        return
    places = list(_label_files(settings))
    for name, digest in json.loads(first.removeprefix(HEADING)):
        file, copy = Path(name), _copy_of(Path(name), digest, path)
        named = [(part, key) for part, key, each in places if each == file]
        if not named or (file.is_file() and file_digest(file).startswith(digest)):
            continue
        if copy.is_file():
            for part, key in named:
                part[key] = str(copy.resolve())
        if file.is_file() and copy.is_file():
            warn(f"{file} has changed since this run, so its copy {copy} is read in its place.")
        elif file.is_file():
            raise BadValue(
                f"{file} has changed since the run of {path}, and {copy} is not there. Restore "
                "either; or, to use the new labels, give a config that you wrote for them."
            )


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _copy_of(file: Path, digest: str, config: Path) -> Path:
    return config.parent / "labels" / f"{digest}{file.suffix}"


def _label_files(settings: Any) -> Iterator[tuple[dict[str, Any], str, Path]]:
    """Each with the part of the config and the key that name it."""
    for part in parts_of([settings[key] for key in settings]):
        if isinstance(name := part.get("ann_file"), str) and name:
            yield part, "ann_file", in_data_root(part, name)
        if isinstance(name := part.get("classes"), str):
            yield part, "classes", Path(name)
