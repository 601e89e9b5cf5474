"""Writes configs as Python source, in which users' text stays text."""

import math
from itertools import groupby
from keyword import iskeyword
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.files import write_text

WIDTH = 100


class Code(str):
    """An expression of ours, to be written as it is."""


def write_config(path: Path, cfg: Config) -> None:
    write_text(path, config_source(cfg.to_dict()))


def config_source(settings: dict[str, Any]) -> str:
    lines = []
    # A validation and a test setting are often equal, and then one statement serves both.
    for value, group in groupby(settings.items(), key=lambda item: item[1]):
        names = [name for name, _ in group]
        for target in [" = ".join(names)] if isinstance(value, dict) else names:
            lines.append(f"{target} = {source(value, taken=len(target) + 3)}\n")
    return "".join(lines)


def changes(base: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """What a config must say to inherit ``base`` and end up as ``wanted``."""
    said: dict[str, Any] = {}
    for key, value in wanted.items():
        if key not in base or not isinstance(value, dict):
            said |= {} if key in base and base[key] == value else {key: value}
        elif not isinstance(base[key], dict) or base[key].keys() - value.keys():
            said[key] = {"_delete_": True} | value
        elif inner := changes(base[key], value):
            said[key] = inner
    return said


def source(value: Any, indent: int = 0, taken: int = 0) -> str:
    """On one line where that fits beside the ``taken`` columns."""
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        # mmengine fills in {{...}} anywhere in a config's text, inside strings too.
        return repr(str(value)).replace("{", "\\x7b")
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if not isinstance(value, dict | list | tuple):
        return repr(value)
    inner = indent + 4
    if isinstance(value, dict) and not all(map(_is_name, value)):
        start, end = "{", "}"
        items = [f"{source(key)}: {source(each, inner, inner)}" for key, each in value.items()]
    elif isinstance(value, dict):
        start, end = "dict(", ")"
        items = [
            f"{key}={source(each, inner, inner + len(key) + 2)}" for key, each in value.items()
        ]
    else:
        start, end = (
            ("[", "]") if isinstance(value, list) else ("(", ")" if len(value) != 1 else ",)")
        )
        items = [source(each, inner, inner + 1) for each in value]
    line = start + ", ".join(items) + end
    if "\n" not in line and taken + len(line) <= WIDTH:
        return line
    rows = [""]
    packed = not isinstance(value, dict) and all(isinstance(each, str) for each in value)
    for item in items:
        if rows[-1] and not (packed and inner + len(rows[-1]) + len(item) < WIDTH):
            rows.append("")
        rows[-1] += f"{item}, "
    body = "".join(f"{' ' * inner}{row.rstrip()}\n" for row in rows)
    return f"{start}\n{body}{' ' * indent}{end.lstrip(',')}"


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key)
