"""Keeps one call's global state from the caller, and from the next call."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.logging import MMLogger
from mmengine.utils import ManagerMixin


@contextmanager
def isolated() -> Iterator[None]:
    """mmengine keeps its scope, loggers and visualizers in its classes, and finds them by name.

    A second Runner would otherwise log into the first one's folder.
    """
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level  # importing lvis sets these
    kept = {kind: dict(kind._instance_dict) for kind in _managed(ManagerMixin)}
    for kind in kept:
        kind._instance_dict.clear()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for logger in MMLogger._instance_dict.values():
            for handler in (x for x in logger.handlers if isinstance(x, logging.FileHandler)):
                handler.close()  # Windows cannot delete a log that is open
        for kind in _managed(ManagerMixin):
            kind._instance_dict.clear()
            kind._instance_dict.update(kept.get(kind, {}))
        root.handlers[:] = handlers
        root.setLevel(level)


def _managed(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _managed(child)
