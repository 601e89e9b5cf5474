"""What the functions of the API share."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

from reot_mm.checks import check_choice
from reot_mm.patches import cpu_only
from reot_mm.runtime.isolation import isolated

PathLike = str | os.PathLike[str]
Device = Literal["auto", "cpu"]


@contextmanager
def call(device: Device = "auto") -> Iterator[None]:
    """Leaves the caller's logging, mmengine's scope and the choice of device as they were."""
    with ExitStack() as stack:
        stack.enter_context(isolated())
        if check_choice("device", device, ("auto", "cpu")) == "cpu":
            stack.enter_context(cpu_only())
        yield


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def as_text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def several(values: Any) -> list[Any]:
    """Where a list is wanted, one name, path or number will do."""
    return [values] if isinstance(values, str | os.PathLike | int) else list(values)
