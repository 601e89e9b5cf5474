"""Reads the parts of a config."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any


def type_name(part: Any) -> str:
    """The class that a config's dict names, without its module or scope."""
    kind = (part or {}).get("type", "")
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def as_list(parts: Any) -> list[Any]:
    """For the settings that take one part or several, such as evaluators and a cascade's heads."""
    return list(parts) if isinstance(parts, list | tuple) else [parts] if parts else []


def parts_of(node: Any) -> Iterator[Any]:
    """Every dict in a config's value, from the outside in."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from parts_of(child)


def in_data_root(dataset: dict[str, Any], path: str) -> Path:
    """Where a dataset's config looks for ``path``; an absolute one stays as it is."""
    return Path(dataset.get("data_root") or "", path)
